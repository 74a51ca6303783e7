"""A node's side of the survey. A noisy answer is stored, and sent again if the run repeats the question."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from fedlark_core import codec
from fedlark_core.arrays import Float32s, Floats
from fedlark_core.encoding import as_text, commonest, name_counts
from fedlark_core.messages import Reply
from fedlark_core.rows import Rows
from fedlark_core.secure_random import SecureStream
from fedlark_core.tasks.survey import (
    MOST_NAMES,
    PUBLIC_CLASSES,
    Counted,
    CountNames,
    CountValues,
    Header,
    Names,
    ReadHeader,
)
from fedlark_edge.privacy.accountant import Cost, gaussian
from fedlark_edge.privacy.counts import frequent_names, noisy
from fedlark_edge.work import Node, Work, handles


@handles(ReadHeader)
def read_header(work: Work[ReadHeader]) -> Iterator[Reply]:
    def answer(node: Node) -> Reply:
        rows = node.rows.train
        digits = np.array([name.isdigit() for name in rows.classes], bool)
        header = Header(
            columns=rows.columns,
            text=tuple(sorted(rows.categories)),
            text_label=2 * digits[rows.labels].sum() < len(rows),
            bounds=rows.bounds,
            units=dict(rows.units),
        )
        return node.reply(facts=header)

    return work.each(answer)


@handles(CountNames)
def count_names(work: Work[CountNames]) -> Iterator[Reply]:
    counted_columns = len(work.task.columns) + 1
    noise = _noise(work, counted_columns)
    failure, reach = work.allowance.naming_failure, work.allowance.reach

    def count(rows: Rows, stream: SecureStream | None) -> bytes:
        def shown(counts: dict[str, float]) -> dict[str, float]:
            if stream:
                counts = frequent_names(counts, noise, failure / counted_columns, reach, stream)
            return {name: counts[name] for name in commonest(counts, MOST_NAMES - len(PUBLIC_CLASSES))}

        classes = name_counts(rows.labels, rows.classes)
        public = np.array([classes.pop(name, 0.0) for name in PUBLIC_CLASSES])
        public = noisy(public, noise, stream) if stream else public
        categories = {
            name: shown(name_counts(*as_text(rows.cells(name), rows.categories.get(name))))
            for name in work.task.columns
        }
        classes = shown(classes) | dict(zip(PUBLIC_CLASSES, public.tolist(), strict=True))
        return Names(noise=noise, classes=classes, categories=categories).model_dump_json().encode()

    def answer(node: Node) -> Reply:
        sent, epsilon = _counted(work, node, count, failure)
        return node.reply(facts=Names.model_validate_json(sent), epsilon=epsilon)

    return work.each(answer)


@handles(CountValues)
def count_values(work: Work[CountValues]) -> Iterator[Reply]:
    columns = work.task.columns
    edges = np.split(work.tensors["edges"], np.cumsum(work.tensors["lengths"])[:-1])
    noise = _noise(work, len(columns))

    def count(rows: Rows, stream: SecureStream | None) -> bytes:
        counts = np.concatenate(
            [
                _bin(rows.cells(name, work.task.units.get(name)), cuts)
                for name, cuts in zip(columns, edges, strict=True)
            ]
        )
        return codec.encode(
            {"counts": (noisy(counts, noise, stream) if stream else counts).astype(np.float32)}
        )

    def answer(node: Node) -> Reply:
        sent, epsilon = _counted(work, node, count)
        return replace(node.reply(facts=Counted(noise=noise), epsilon=epsilon), payload=sent)

    return work.each(answer)


def _bin(cells: Float32s, edges: Floats) -> Floats:
    """Each cell counts at most once, whatever the edges are."""
    missing = np.isnan(cells)
    between = np.bincount(np.searchsorted(edges, cells[~missing], "right"), minlength=len(edges) + 1)[1:-1]
    return np.append(between, float(missing.sum()))


def _noise(work: Work[Any], counted_columns: int) -> float:
    """A row counts once in each column, so the sensitivity grows with the root of their number."""
    if (share := work.task.budget_share) is None:
        return 0.0
    allowance = work.allowance
    return allowance.survey_noise * allowance.count_sensitivity * float(np.sqrt(counted_columns / share))


def _counted(
    work: Work[Any], node: Node, count: Callable[[Rows, SecureStream | None], bytes], failure: float = 0.0
) -> tuple[bytes, float | None]:
    """What to send, and if it is private, the epsilon that is set aside for the whole survey."""
    task, rows, order = work.task, node.rows.train, work.order
    if task.budget_share is None:
        return count(rows, None), None
    asked = hashlib.sha256(f"{order.task_kind} {order.task_json}".encode() + order.payload).hexdigest()
    series = work.series(f"survey/{asked}")
    sent = node.state.released(series)
    if sent is None:
        cost = gaussian(work.allowance.survey_noise) * task.budget_share + Cost(failure=failure)
        sent = node.state.release(series, cost, count(rows, work.secure_stream(node, asked)))
    return sent, work.epsilon(node)
