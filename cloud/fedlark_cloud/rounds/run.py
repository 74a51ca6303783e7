"""One execution of a run: its services, its status, and patience with whatever is down."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

import numpy as np

from fedlark_cloud.rounds.fleet import Fleet, Roster
from fedlark_cloud.rounds.patience import Patience
from fedlark_cloud.storage.run_store import RunRecord, RunStore, bucket
from fedlark_cloud.storage.store import Writes
from fedlark_core.arrays import Ints
from fedlark_core.config.link import LINK_METHOD
from fedlark_core.config.run import RunConfig
from fedlark_core.errors import UnavailableError
from fedlark_core.radio.devices import Devices
from fedlark_core.radio.planning import Planner
from fedlark_core.results import Cost, NodeSummary, RoundRecord
from fedlark_core.seeds import seed_for
from fedlark_core.wire.messages import Absence, Reading

T = TypeVar("T")
RETRY_S = 0.5
_PROGRESS_INTERVAL_S = 0.2


class StoppedError(Exception):
    """The run was told to stop. Its checkpoints stay."""


class Observer:
    """Follows runs. It is called on the engine's thread, so it must be quick."""

    def status_changed(self, record: RunRecord) -> None:
        """The record is a copy that the observer may keep."""

    def round_finished(self, run_id: str, record: RoundRecord) -> None:
        """The round is in the store. One that an earlier method ran and this one shares has `wall_s` 0."""

    def method_closed(self, run_id: str, method: str, scoring: Cost) -> None:
        """What the method spent after its last round has been added to that round's record."""

    def nodes_enrolled(self, run_id: str, skipped: dict[str, str]) -> None:
        """The run's nodes are fixed. These take no part at all, for these reasons."""

    def node_left_out(self, run_id: str, node: str, absence: Absence, reason: str) -> None:
        """A node gave no usable reply to one task."""


@dataclass(frozen=True)
class Services:
    runs: RunStore
    fleet: Fleet
    planner: Planner
    observers: Sequence[Observer] = ()
    device: str = "cpu"
    """Where a method trains on the cloud."""
    fixed_data: bool = False
    """Refuse to resume on rows that have changed. A live fleet's logs may grow, so it does not."""
    serves: bool = False
    """Whether the nodes live on after a run, and so are offered its model to serve."""


@dataclass
class Run:
    services: Services
    record: RunRecord
    stop: threading.Event
    roster: Roster = field(init=False)
    summaries: dict[str, NodeSummary] = field(init=False, default_factory=dict)
    """The nodes that take part, in node order."""
    devices: Devices = field(init=False)
    _published_at_s: float = 0.0

    config: RunConfig = field(init=False)
    """The run's settings, with those that the edges' operators gave for their data."""

    def __post_init__(self) -> None:
        config = self.config = self.record.config
        self.patience = Patience(config.faults.round_timeout_s)
        self.initial_seed = seed_for(config.seed, "initial")
        self.outage_snr = 10 ** (config.radio.outage_snr_db / 10)
        self.counts_whole_device = config.devices.profile != "published"
        """Or else only radiated and dynamic CPU energy, in rounds."""
        self.counts_flops = self.counts_whole_device and config.planning.count_flops

    @cached_property
    def nodes(self) -> list[str]:
        """Arrays over the run's nodes are in this order."""
        return list(self.summaries)

    @cached_property
    def row_counts(self) -> Ints:
        """(nodes, 3): for training, validation and testing."""
        return np.array(
            [(own.train_rows, own.validation_rows, own.test_rows) for own in self.summaries.values()]
        )

    @cached_property
    def _place(self) -> dict[str, int]:
        return {node: place for place, node in enumerate(self.summaries)}

    def places(self, nodes: Iterable[str]) -> Ints:
        return np.fromiter(map(self._place.__getitem__, nodes), np.int64)

    def wanted_nodes(self, participation: float, of: int) -> int:
        """As many as take part in a round, and fit in the total band."""
        radio = self.config.radio
        fitting = (
            int(radio.total_bandwidth_hz / radio.bandwidth_hz + 1e-9) if radio.total_bandwidth_hz else of
        )
        return max(min(round(participation * of), fitting), 1)

    def equal_band_hz(self, nodes: int) -> float:
        radio = self.config.radio
        return min(radio.bandwidth_hz, (radio.total_bandwidth_hz or np.inf) / max(nodes, 1))

    @cached_property
    def reading(self) -> Reading:
        config = self.record.config
        link = (config.model_extra or {}).get(LINK_METHOD, {}) if LINK_METHOD in config.methods else None
        return Reading(data=config.data, seed=config.seed, link=link)

    @cached_property
    def reading_json(self) -> str:
        return self.reading.text

    def check(self) -> None:
        if self.stop.is_set():
            raise StoppedError

    def say(self, activity: str, asked: int = 0) -> None:
        self.check()
        record = self.record
        record.state, record.activity, record.answered, record.asked = "running", activity, 0, asked
        self.publish()

    def count_reply(self) -> None:
        self.record.answered += 1
        if time.monotonic() - self._published_at_s > _PROGRESS_INTERVAL_S:
            self.publish()

    def publish(self) -> None:
        self._published_at_s = time.monotonic()
        record = self.record
        copy = record.model_copy(
            update={"rounds": dict(record.rounds), "finished_methods": [*record.finished_methods]}
        )
        for observer in self.services.observers:
            observer.status_changed(copy)

    def patiently(self, attempt: Callable[[], T]) -> T:
        """Repeats the attempt for as long as a service is unavailable, with the cause in the run's status."""
        while True:
            try:
                return attempt()
            except UnavailableError as error:
                self.wait(str(error))

    def wait(self, cause: str) -> None:
        """For a moment, with the cause in the run's status."""
        record = self.record
        state, activity = record.state, record.activity
        record.state, record.activity = "waiting", cause
        self.publish()
        self.stop.wait(RETRY_S)
        record.state, record.activity = state, activity
        self.check()

    def load(self, key: str) -> bytes | None:
        """A checkpoint of this run."""
        return self.patiently(lambda: self.services.runs.store.get(bucket(self.record.id, "work"), [key]))[0]

    def save(self, checkpoints: dict[str, bytes | None], also: Writes | None = None) -> None:
        """Stores checkpoints, the run's record and `also` in one step."""
        work = bucket(self.record.id, "work")
        writes = {**{(work, key): blob for key, blob in checkpoints.items()}, **(also or {})}
        self.patiently(lambda: self.services.runs.save(self.record, writes))
