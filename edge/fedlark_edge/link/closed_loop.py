"""Runs controllers over links whose every outcome is drawn beforehand, so that all meet the same luck."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedlark_core.arrays import Bools, Floats, Ints
from fedlark_core.config.mcs_tables import McsTable
from fedlark_edge.link.controller import Choice, LinkController
from fedlark_edge.link.logs import ERROR, MCS
from fedlark_edge.link.olla import Olla

OLLA_STEPS_DB = (0.05, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0)


@dataclass(frozen=True, eq=False)
class Link:
    """A simulated link, frame by frame."""

    table: McsTable
    """Its true rates, and the thresholds that OLLA goes by."""
    chances: Floats
    """(frames, MCS of the table): of an error, at the true SINR."""
    draws: Floats
    """A frame fails if its draw is below its chance."""
    columns: Mapping[str, Floats]
    """What a controller is told before each frame."""
    reports_db: Floats
    """The report among those, as OLLA takes it. NaN if there is none."""
    known_at: Ints
    """The frame before which each outcome arrives; -1 if it is lost."""

    def errors(self, sent: Ints) -> Bools:
        return np.asarray(
            self.draws < self.chances[np.arange(len(sent)), np.searchsorted(self.table.mcs, sent)]
        )

    def log(self, sent: Ints) -> dict[str, Floats]:
        """What a controller that sent these MCS would have written."""
        errors = np.where(self.known_at < 0, np.nan, self.errors(sent))
        return {**self.columns, MCS: sent.astype(float), ERROR: errors}

    def arrivals(self, sent: Sequence[int]) -> Iterator[list[tuple[int, bool]]]:
        """Before each frame, the earlier frames whose outcome arrives. `sent` grows meanwhile."""
        due, places = defaultdict(list), {mcs: place for place, mcs in enumerate(self.table.mcs)}
        for frame, known_at in enumerate(self.known_at.tolist()):
            due[known_at].append(frame)
        fails = self.draws[:, None] < self.chances
        for now in range(len(self.draws)):
            yield [(frame, fails.item(frame, places[sent[frame]])) for frame in due.get(now, ())]


class Carried(NamedTuple):
    throughput: float
    """A frame, in the unit of the table's rates."""
    error_rate: float


def run_controller(link: Link, controller: LinkController) -> Ints:
    """The MCS that it sends."""
    columns = {name: cells.tolist() for name, cells in link.columns.items()}
    sent: list[int] = []
    waiting: dict[int, Choice] = {}
    for now, outcomes in enumerate(link.arrivals(sent)):
        for frame, error in outcomes:
            controller.observe(waiting.pop(frame), error)
        waiting[now] = choice = controller.choose({name: cells[now] for name, cells in columns.items()})
        sent.append(choice.mcs)
    return np.array(sent)


def run_olla(link: Link, target: float, step_db: float) -> Ints:
    olla, thresholds_db = Olla(step_db), link.table.thresholds_db
    report_db, sent = thresholds_db[len(thresholds_db) // 2], list[int]()
    for outcomes, fresh_db in zip(link.arrivals(sent), link.reports_db.tolist(), strict=True):
        for _, error in outcomes:
            olla.observe(target, error)
        report_db = report_db if np.isnan(fresh_db) else fresh_db
        sent.append(link.table.mcs[olla.place(thresholds_db, report_db)])
    return np.array(sent)


def run_bound(link: Link) -> Ints:
    """The MCS with the highest expected rate at the true SINR. No controller can expect to carry more."""
    return np.asarray(np.take(link.table.mcs, ((1 - link.chances) * link.table.rates).argmax(1)))


def carried(links: Sequence[Link], sent: Sequence[Ints], frames: slice = slice(None)) -> Carried:
    """Means over these frames of all the links."""
    delivered, failed = [], []
    for link, own in zip(links, sent, strict=True):
        errors = link.errors(own)
        delivered.append((np.take(link.table.rates, np.searchsorted(link.table.mcs, own)) * ~errors)[frames])
        failed.append(errors[frames])
    return Carried(float(np.concatenate(delivered).mean()), float(np.concatenate(failed).mean()))
