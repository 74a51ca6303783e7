"""Runs as they lie in the store: their records, rounds, results, models and checkpoints."""

import secrets
import threading
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import islice
from typing import Literal

from pydantic import BaseModel, Field

from fedlark_cloud.storage.round_records import from_stored
from fedlark_cloud.storage.store import Store, Writes
from fedlark_core.config.run import RunConfig
from fedlark_core.errors import FedlarkError
from fedlark_core.results import Result, RoundRecord

FORMAT = 2
State = Literal["waiting", "running", "finished", "failed", "cancelled"]
OPEN_STATES: tuple[State, ...] = ("waiting", "running")


class RunRecord(BaseModel):
    """Where a run stands."""

    id: str
    format: int = 1
    """Of its checkpoints."""
    name: str = ""
    config: RunConfig
    state: State = "waiting"
    created_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    ended_at: datetime | None = None
    method: str | None = None
    round: int = 0
    """Rounds that the current method has finished."""
    planned_rounds: int | None = None
    """The number of rounds that the current method's latest plan foresees."""
    activity: str = ""
    """What the run is doing or waiting for. It never names a node."""
    answered: int = 0
    asked: int = 0
    error: str | None = None
    rounds: dict[str, int] = {}
    """The number of stored round records, by method."""
    finished_methods: list[str] = []
    simulated_dp: bool = False


class _Entry(BaseModel):
    id: str
    state: State
    created_at: datetime


class RunStore:
    """It keeps every run's state in memory. A stamp, stored with each change of one, shows if they hold."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._lock = threading.RLock()
        self._states: dict[str, State] = {}
        self._stamp: bytes | None = b"unread"

    def check_format(self) -> None:
        """Call once before other use."""
        (found,) = self.store.get("meta", ["format"])
        if found and int(found) > FORMAT:
            raise FedlarkError(
                f"the store has format {int(found)} and this fedlark reads {FORMAT}: upgrade fedlark"
            )

    def create(
        self, config: RunConfig, name: str = "", run_id: str | None = None, simulated_dp: bool = False
    ) -> RunRecord:
        run_id = run_id or f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
        record = RunRecord(id=run_id, name=name, format=FORMAT, config=config, simulated_dp=simulated_dp)
        self.save(record)
        return record

    def save(self, record: RunRecord, also: Writes | None = None) -> None:
        """Stores the record with whatever must agree with it. Checkpoints go once they can serve no more."""
        writes = {("runs", record.id): record.model_dump_json().encode(), **(also or {})}
        writes["meta", "format"] = str(FORMAT).encode()  # Older records are upgraded as they are read.
        is_over = record.state in ("finished", "cancelled")
        drop = [bucket(record.id, "work")] if is_over else []
        if self._states.get(record.id) == record.state:
            self.store.write(writes, drop)
        else:
            self._change(record.id, record.state, writes, drop)

    def upgrade(self, record: RunRecord) -> None:
        """Older checkpoints cannot be continued, so an unfinished method starts again."""
        if record.format == FORMAT:
            return
        work, rounds = bucket(record.id, "work"), bucket(record.id, "rounds")
        stale: dict[tuple[str, str], bytes | None] = {
            (work, key): None for key in self.store.items(work) if key != "enrolment"
        }
        for name in record.rounds.keys() - record.finished_methods:
            stale |= {(rounds, round_key(name, number + 1)): None for number in range(record.rounds[name])}
        kept = {name: count for name, count in record.rounds.items() if name in record.finished_methods}
        self.save(record.model_copy(update={"format": FORMAT, "rounds": kept}), stale)
        record.format, record.rounds = FORMAT, kept

    def record(self, run_id: str) -> RunRecord | None:
        (blob,) = self.store.get("runs", [run_id])
        return RunRecord.model_validate_json(blob) if blob else None

    def states(self) -> dict[str, State]:
        """Of all runs, by id, oldest first."""
        with self._lock:
            (stamp,) = self.store.get("meta", ["stamp"])
            if stamp != self._stamp:
                found = map(_Entry.model_validate_json, self.store.items("runs").values())
                self._states = {run.id: run.state for run in sorted(found, key=lambda run: run.created_at)}
                self._stamp = stamp
            return dict(self._states)

    def open_ids(self) -> list[str]:
        """Of the unfinished runs, oldest first."""
        return [run_id for run_id, state in self.states().items() if state in OPEN_STATES]

    def records(self, ids: Sequence[str] | None = None) -> list[RunRecord]:
        """Of those runs that exist, or else of all, oldest first."""
        blobs = self.store.get("runs", list(self.states()) if ids is None else ids)
        return [RunRecord.model_validate_json(blob) for blob in blobs if blob]

    def rounds(
        self, record: RunRecord, offset: int = 0, limit: int | None = None, method: str | None = None
    ) -> Iterator[RoundRecord]:
        """In the order in which they ran."""
        counts = {name: count for name, count in record.rounds.items() if method in (None, name)}
        keys = (round_key(name, number + 1) for name, count in counts.items() for number in range(count))
        wanted = islice(keys, offset, None if limit is None else offset + limit)
        while page := list(islice(wanted, 100)):
            yield from self.rounds_at(record.id, page)

    def rounds_at(self, run_id: str, keys: Sequence[str]) -> list[RoundRecord]:
        return [from_stored(blob) for blob in self.store.get(bucket(run_id, "rounds"), keys) if blob]

    def result(self, run_id: str) -> Result | None:
        """What has finished so far; None before the first method has."""
        (blob,) = self.store.get(bucket(run_id, "results"), ["result"])
        return Result.model_validate_json(blob) if blob else None

    def model(self, run_id: str, method: str) -> bytes | None:
        """The method's global model, as `TrainedModel.to_bytes` wrote it."""
        return self.store.get(bucket(run_id, "results"), [f"model/{method}"])[0]

    def delete(self, run_id: str) -> None:
        drop = [bucket(run_id, part) for part in ("rounds", "results", "work")]
        self._change(run_id, None, {("runs", run_id): None}, drop)

    def _change(self, run_id: str, state: State | None, writes: Writes, drop: Sequence[str]) -> None:
        with self._lock:
            states, stamp = self.states(), secrets.token_hex(8).encode()
            self.store.write({**writes, ("meta", "stamp"): stamp}, drop)
            if state:
                states[run_id] = state
            else:
                states.pop(run_id, None)
            self._states, self._stamp = states, stamp


def bucket(run_id: str, part: Literal["rounds", "results", "work"]) -> str:
    return f"run/{run_id}/{part}"


def round_key(method: str, number: int) -> str:
    return f"{method}/{number}"
