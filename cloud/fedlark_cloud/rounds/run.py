"""One execution of a run: its services, its status, and patience with whatever is down."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from fedlark_cloud.rounds.fleet import Fleet, Roster
from fedlark_cloud.storage.run_store import RunRecord, RunStore, bucket
from fedlark_cloud.storage.store import Writes
from fedlark_core.config.run import RunConfig
from fedlark_core.errors import UnavailableError
from fedlark_core.radio.planning import Planner
from fedlark_core.results import NodeSummary, RoundRecord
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


@dataclass
class Run:
    services: Services
    record: RunRecord
    stop: threading.Event
    roster: Roster = field(init=False)
    summaries: dict[str, NodeSummary] = field(init=False)
    """The nodes that take part, in node order."""
    _published_at_s: float = 0.0

    config: RunConfig = field(init=False)
    """The run's settings, with those that the edges' operators gave for their data."""

    def __post_init__(self) -> None:
        self.config = self.record.config

    @cached_property
    def reading(self) -> Reading:
        return Reading(data=self.record.config.data, seed=self.record.config.seed)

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
        record = self.record
        state, activity = record.state, record.activity
        while True:
            try:
                return attempt()
            except UnavailableError as error:
                record.state, record.activity = "waiting", str(error)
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
