"""The cloud's queue of runs. They execute one at a time, oldest first, and carry on after a restart."""

import logging
import threading
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from fedlark_cloud.rounds.run import RETRY_S, Observer, Services, StoppedError
from fedlark_cloud.runs.execution import execute
from fedlark_cloud.runs.handover import OFFERS
from fedlark_cloud.storage.run_store import OPEN_STATES, RunRecord, State
from fedlark_core.config.methods import check_plugins
from fedlark_core.config.run import RunConfig
from fedlark_core.errors import FedlarkError, UnavailableError

log = logging.getLogger(__name__)
MAX_OPEN_RUNS = 100
MAX_DELETIONS = 10_000
"""The latest are remembered, for the nodes that are away."""
_DELETED = "deleted-runs"


class RunQueue(Observer):
    """Its methods may be called from any thread. All but `current` use the store, and so may block."""

    def __init__(self, services: Services) -> None:
        self.runs = services.runs
        self.current: RunRecord | None = None
        """The live status of the run in progress, or else of the latest one."""
        self._services = replace(services, observers=(self, *services.observers))
        self._changed = threading.Condition()
        self._active: tuple[str, threading.Event] | None = None
        self._closing = False
        self._thread = threading.Thread(target=self._serve, name="engine", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def close(self, timeout_s: float = 5) -> None:
        """Stops the run in progress, which resumes at the next start."""
        with self._changed:
            self._closing = True
            if self._active:
                self._active[1].set()
            self._changed.notify_all()
        self._thread.join(timeout_s)

    def submit(self, config: RunConfig, name: str = "", run_id: str | None = None) -> RunRecord:
        """With a `run_id` that exists, nothing is added and that run is returned."""
        check_plugins(config)
        with self._changed:
            if run_id and (existing := self.record(run_id)):
                return existing
            if len(self.runs.open_ids()) >= MAX_OPEN_RUNS:
                raise FedlarkError(f"the queue is full: it holds at most {MAX_OPEN_RUNS} unfinished runs")
            if run_id:
                self.runs.store.write({(_DELETED, run_id): None})
            record = self.runs.create(config, name, run_id)
            self._changed.notify_all()
        return record

    def record(self, run_id: str) -> RunRecord | None:
        current, stored = self.current, self.runs.record(run_id)
        return current if stored and current and current.id == run_id else stored

    def states(self) -> dict[str, State]:
        """Of all runs, by id, oldest first."""
        current, states = self.current, self.runs.states()
        return states | ({current.id: current.state} if current and current.id in states else {})

    def records(self, ids: Sequence[str] | None = None) -> list[RunRecord]:
        """Of those runs, or else of all, oldest first."""
        current, stored = self.current, self.runs.records(ids)
        return [current if current and current.id == record.id else record for record in stored]

    def cancel(self, run_id: str) -> RunRecord | None:
        """Returns once the run has stopped. A run that has ended stays as it is."""
        with self._changed:
            while self._active and self._active[0] == run_id:
                self._active[1].set()
                self._changed.wait()
            record = self.runs.record(run_id)
            if record and record.state in OPEN_STATES:
                self._mark_cancelled(record)
            return record

    def delete(self, run_id: str) -> None:
        """Removes the run and all that it stored, cancelling it first. Its models will go from the nodes."""
        self.cancel(run_id)
        forgotten = {(_DELETED, old): None for old in self.deleted()[: 1 - MAX_DELETIONS]}
        self.runs.store.write({**forgotten, (_DELETED, run_id): datetime.now(UTC).isoformat().encode()})
        self.discard(run_id)

    def deleted(self) -> list[str]:
        """Oldest first."""
        times = self.runs.store.items(_DELETED)
        return sorted(times, key=times.__getitem__)

    def discard(self, run_id: str) -> None:
        """Removes a run that has ended from the cloud alone."""
        self.runs.store.write({(OFFERS, run_id): None})
        self.runs.delete(run_id)
        if self.current and self.current.id == run_id:
            self.current = None

    def status_changed(self, record: RunRecord) -> None:
        if self.current is None or record.id == self.current.id or record.state in OPEN_STATES:
            self.current = record

    def _mark_cancelled(self, record: RunRecord) -> None:
        record.state, record.activity, record.ended_at = "cancelled", "", datetime.now(UTC)
        self.runs.save(record)
        for observer in self._services.observers:
            observer.status_changed(record)

    def _serve(self) -> None:
        while taken := self._take():
            record, stop = taken
            try:
                execute(self._services, record, stop)
            except StoppedError:
                if not self._closing:
                    self._record_cancellation(record)
            except FedlarkError as error:
                log.error("run %s failed: %s", record.id, error)
            except Exception:
                log.exception("run %s failed", record.id)
            with self._changed:
                self._active = None
                self._changed.notify_all()

    def _record_cancellation(self, record: RunRecord) -> None:
        try:
            self._mark_cancelled(self.runs.record(record.id) or record)
        except FedlarkError as error:
            log.error("run %s could not be marked as cancelled: %s", record.id, error)

    def _take(self) -> tuple[RunRecord, threading.Event] | None:
        with self._changed:
            while not self._closing:
                try:
                    records = self.runs.records(self.runs.open_ids()[:1] or list(self.runs.states())[-1:])
                except UnavailableError:
                    self._changed.wait(RETRY_S)
                    continue
                if record := next((record for record in records if record.state in OPEN_STATES), None):
                    self._active = record.id, threading.Event()
                    self.current = record.model_copy(deep=True)
                    return record, self._active[1]
                self.current = self.current or (records[-1] if records else None)
                self._changed.wait()
        return None
