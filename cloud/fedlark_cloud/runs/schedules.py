"""Runs that repeat. A schedule is in the store, so it outlasts the cloud's restarts."""

import logging
import secrets
import threading
from datetime import UTC, datetime, timedelta

from fedlark_cloud.runs.handover import fleet_models
from fedlark_cloud.runs.queue import RunQueue
from fedlark_cloud.storage.run_store import OPEN_STATES
from fedlark_core.config.methods import check_plugins
from fedlark_core.config.run import RunConfig
from fedlark_core.config.schedule import Schedule
from fedlark_core.errors import FedlarkError, UnavailableError

log = logging.getLogger(__name__)
MAX_SCHEDULES = 20
_BUCKET = "schedules"
_LOOK_EVERY_S = 0.5


class Schedules:
    """Turns that pass while the last run goes on, or while the cloud is down, make one run between them."""

    def __init__(self, queue: RunQueue) -> None:
        self._queue, self._store = queue, queue.runs.store
        self._lock, self._closed = threading.Lock(), threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._serve, name="schedules", daemon=True).start()

    def close(self) -> None:
        with self._lock:
            self._closed.set()

    def all(self) -> list[Schedule]:
        """The next one due first."""
        found = map(Schedule.model_validate_json, self._store.items(_BUCKET).values())
        return sorted(found, key=lambda schedule: schedule.next_at)

    def add(self, config: RunConfig, name: str, every_s: float, keep: int) -> Schedule:
        """Its first run is queued at once."""
        check_plugins(config)
        now = datetime.now(UTC)
        schedule = Schedule(
            id=secrets.token_hex(3), name=name, config=config, every_s=every_s, next_at=now, keep=keep
        )
        with self._lock:
            if len(self.all()) >= MAX_SCHEDULES:
                raise FedlarkError(f"there may be at most {MAX_SCHEDULES} schedules")
            self._take_turn(schedule, now)
        return schedule

    def remove(self, schedule_id: str) -> bool:
        """Its runs stay."""
        with self._lock:
            is_known = schedule_id in self._store.items(_BUCKET)
            if is_known:
                self._store.write({(_BUCKET, schedule_id): None})
        return is_known

    def take_turns(self, now: datetime) -> None:
        with self._lock:
            for schedule in self.all() if not self._closed.is_set() else ():
                last_state = self._queue.states().get(schedule.runs[-1])
                if schedule.next_at <= now and last_state not in OPEN_STATES:
                    try:
                        self._take_turn(schedule, now)
                    except UnavailableError:
                        raise
                    except FedlarkError as error:
                        log.error("schedule %s misses a turn: %s", schedule.id, error)
                        self._advance(schedule, now)

    def _take_turn(self, schedule: Schedule, now: datetime) -> None:
        """The run is named after its turn, so a crash before the schedule is stored cannot double it."""
        run_id = f"{schedule.next_at:%Y%m%d-%H%M%S}-{schedule.id}"
        self._queue.submit(schedule.config, schedule.name, run_id)
        known, needed = self._queue.states(), {model.run for model in fleet_models(self._queue.runs)}
        runs = [run for run in dict.fromkeys([*schedule.runs, run_id]) if run in known]
        old = [run for run in runs[: -schedule.keep] if run not in needed]
        for run in old:
            self._queue.discard(run)
        schedule.runs = [run for run in runs if run not in old] or [run_id]
        self._advance(schedule, now)

    def _advance(self, schedule: Schedule, now: datetime) -> None:
        period = timedelta(seconds=schedule.every_s)
        schedule.next_at += ((now - schedule.next_at) // period + 1) * period
        self._store.write({(_BUCKET, schedule.id): schedule.model_dump_json().encode()})

    def _serve(self) -> None:
        while not self._closed.wait(_LOOK_EVERY_S):
            try:
                self.take_turns(datetime.now(UTC))
            except UnavailableError:
                continue
            except Exception:
                log.exception("the schedules cannot be followed")
                self._closed.wait(60)
