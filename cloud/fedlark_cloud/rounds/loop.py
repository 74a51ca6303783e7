"""One loop of rounds: it resumes from its checkpoint, and charges and stores each round as it ends."""

import math
import time
from collections.abc import Callable, Generator
from functools import partial
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from fedlark_cloud.rounds.buffered import Buffer
from fedlark_cloud.rounds.clock import BASE_DEADLINE_S, Clock
from fedlark_cloud.rounds.cost import Tally
from fedlark_cloud.rounds.curves import ModelFinder, curve_metrics
from fedlark_cloud.rounds.held import Held
from fedlark_cloud.rounds.line import Line
from fedlark_cloud.rounds.logbook import Logbook
from fedlark_cloud.rounds.pool import Flights, Pool
from fedlark_cloud.rounds.reducers import Reducer
from fedlark_cloud.rounds.round import Round
from fedlark_cloud.rounds.scheduling import NO_ROUND_PAID, STOPPED_FLAT, AllFlatError, Scheduling
from fedlark_cloud.rounds.view import History
from fedlark_cloud.rounds.workload import Workload
from fedlark_core.arrays import Tensors
from fedlark_core.config.privacy import LEVELS
from fedlark_core.errors import FedlarkError, RefusedError
from fedlark_core.results import RoundRecord
from fedlark_core.tensors import load_tensors, save_tensors
from fedlark_core.wire.records import State, pack, unpack

T = TypeVar("T", Round, Buffer)
_FREE_CURVES = "The test metrics by round are scored only to draw curves, and are not charged."
_NO_CURVE = "{} has no test curve: keep its global model in the rounds' state, as `weights` or `model`."


class _Checkpoint(State):
    clock: Clock
    tally: Tally
    held: Held
    history: History
    pool: Flights
    finished: bool = False
    state: NDArray[np.uint8] | None = None
    scheduler_state: NDArray[np.uint8] | None = None


class Loop:
    def __init__(
        self,
        line: Line,
        logbook: Logbook,
        stage: str,
        state: BaseModel | Tensors,
        workload_at: Callable[[Clock], Workload],
        adopt: Callable[[str, Tally], Tally],
    ) -> None:
        self._line, self._logbook, self._stage, self._state, self._workload_at = (
            line,
            logbook,
            stage,
            state,
            workload_at,
        )
        run, tallies, fresh = line.run, line.tallies, dict(state)
        if blob := run.load(f"stage/{stage}"):
            self._saved = saved = unpack(_Checkpoint, blob)
            line.held = saved.held
            _restore(state, _bytes(saved.state))
        else:
            clock = Clock(start_s=tallies.cost.time_s, progress_left=0)
            workload = workload_at(clock)
            clock.progress_left = (workload.planning or run.config.planning).progress
            clock.budget_s = (run.config.deadline_s or BASE_DEADLINE_S) * workload.deadline_share
            clock.lost_s = tallies.outside.time_s * workload.deadline_share
            tally = Tally(method=logbook.method, rounds_before=tallies.total("rounds"))
            self._saved = saved = _Checkpoint(
                clock=clock,
                tally=tally,
                held=line.held,
                history=History.of(len(run.summaries)),
                pool=Flights(),
            )
        self.clock, self.tally = saved.clock, adopt(f"stage/{stage}", saved.tally)
        self.workload = workload_at(self.clock)
        """The latest."""
        start = self.workload.model
        self._find_model = ModelFinder(fresh, start) if start and run.config.test_every else None
        self.is_open = False
        """A round is in the method's hands."""
        self._scheduler_state = load_tensors(_bytes(saved.scheduler_state))
        self._pool: Pool | None = None
        self._left_round: Callable[[], None] | None = None

    def rounds(self, new_reducer: Callable[[], Reducer]) -> Generator[Round, None, None]:
        line, clock, tally, history = self._line, self.clock, self.tally, self._saved.history

        def start() -> Round:
            workload = self.workload = self._workload_at(clock)
            address = line.address(self._stage, clock.rounds_done + 1)
            planned = Scheduling(line, address, workload, clock, tally, history, self._scheduler_state).plan()
            if planned.plan.late and line.run.config.deadline_s and not line.tallies.total("rounds"):
                raise self._infeasible(planned.plan.shortest_s)
            return Round(workload, clock, planned, line, self._stage, tally, history, new_reducer)

        try:
            yield from self._turns(start)
        except AllFlatError:
            if not line.tallies.total("rounds"):
                raise RefusedError(NO_ROUND_PAID) from None
            tally.notes.append(STOPPED_FLAT.format(self._logbook.method, clock.rounds_done))

    def buffers(self, concurrency: int, size: int) -> Generator[Buffer, None, None]:
        workload = self.workload
        if not (workload.rounds and workload.steps and concurrency > 0 and size > 0):
            raise FedlarkError("buffers need a concurrency, a size, and a workload with rounds and steps")
        pool = self._pool = Pool(
            *(self._line, self._stage, workload, self.clock, self.tally, self._saved.pool),
            *(min(concurrency, len(workload.step_rows)), size),
        )
        try:
            yield from self._turns(partial(Buffer, pool))
        finally:
            pool.close()

    def finish_left_round(self) -> None:
        ending, self._left_round = self._left_round, None
        if ending:
            ending()

    def _turns(self, start: Callable[[], T]) -> Generator[T, None, None]:
        saved, line = self._saved, self._line
        while not saved.finished:
            started_s, turn = time.perf_counter(), start()
            line.run.record.planned_rounds = line.tallies.total("rounds") + turn.rounds_left
            self.is_open = True
            try:
                yield turn
            except GeneratorExit:
                # A `break` and an error look alike here. Only after a `break` does the method go on.
                turn.is_last, self._left_round = True, partial(self._finish, turn, started_s)
                raise
            finally:
                self.is_open, saved.state = False, _stored(self._state)
            self._finish(turn, started_s)

    def _finish(self, turn: Round | Buffer, started_s: float) -> None:
        line, saved, clock, tally = self._line, self._saved, self.clock, self.tally
        wall_s, settled = time.perf_counter() - started_s, turn.settle()
        clock.rounds_done += 1
        tally.rounds, tally.budget_s = clock.rounds_done, clock.budget_s
        tally.in_rounds += settled.cost
        tally.dropped |= settled.dropped
        record = RoundRecord(
            method=self._logbook.method,
            stage=self._stage,
            round=line.tallies.total("rounds"),
            wall_s=wall_s,
            remaining_s=clock.remaining_s + clock.closing_s,
            metrics=turn.metrics | self._curve(turn),
            **settled.cost.figures(),
            **{name: value for name, value in settled._asdict().items() if name != "cost"},
        )
        safe_exchange = self._pool.store() if self._pool else line.tallies.total("exchanges")
        saved.finished, saved.scheduler_state = turn.is_last, _stored(self._scheduler_state)
        self._logbook.commit([record], {f"stage/{self._stage}": pack(saved)})
        line.safe_exchange = safe_exchange

    def _curve(self, turn: Round | Buffer) -> dict[str, float]:
        run, tally, start = self._line.run, self.tally, turn.workload.model
        every = run.config.test_every
        if not (self._find_model and start and (turn.is_last or turn.number % every == 0)):
            return {}
        if (model := self._find_model(dict(self._state), start)) is None:
            note = _NO_CURVE.format(self._logbook.method)
            tally.notes += [note] * (note not in tally.notes)
            return {}
        nodes = sorted(turn.workload.step_rows)
        if metrics := curve_metrics(run, self._line.address(self._stage), model, nodes):
            tally.level = max(tally.level, "sums", key=LEVELS.index)
            tally.notes += [_FREE_CURVES] * (_FREE_CURVES not in tally.notes)
        return metrics

    def _infeasible(self, rounds_s: float) -> RefusedError:
        clock, config = self.clock, self._line.run.config
        shortest_s = (rounds_s + clock.budget_s - clock.remaining_s) / self.workload.deadline_share
        unit_s = 10 ** (math.floor(math.log10(shortest_s)) - 3)
        return RefusedError(
            f"deadline_s = {config.deadline_s:g} is infeasible for {self._logbook.method}: "
            f"the shortest feasible deadline is {math.ceil(shortest_s / unit_s) * unit_s:.6g} s"
        )


def _bytes(stored: NDArray[np.uint8] | None) -> bytes:
    return b"" if stored is None else stored.tobytes()


def _stored(state: BaseModel | Tensors) -> NDArray[np.uint8]:
    return np.frombuffer(pack(state) if isinstance(state, BaseModel) else save_tensors(state), np.uint8)


def _restore(state: BaseModel | Tensors, blob: bytes) -> None:
    if isinstance(state, BaseModel):
        vars(state).update(vars(unpack(type(state), blob)))
    else:
        state.update(load_tensors(blob))
