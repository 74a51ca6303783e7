"""A method's work as stages that are checkpointed, so that it survives a crash without knowing.

After a crash a method is simply called again. Whatever it did through `rounds` and `once` comes back from
the store, so it must keep all that changes in a loop's `state`, and be repeatable otherwise.
"""

import math
import time
import weakref
from collections import Counter
from collections.abc import Callable, Generator, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar, Unpack, cast

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from fedlark_cloud.rounds.cost import Tallies, Tally
from fedlark_cloud.rounds.exchange import Address, Options, Replies, require_enough, until_quorum
from fedlark_cloud.rounds.reducers import Mean, Reducer, TrimmedMean
from fedlark_cloud.rounds.round import Round
from fedlark_cloud.rounds.run import Run
from fedlark_cloud.rounds.scheduling import Clock, plan_round
from fedlark_cloud.rounds.workload import Workload
from fedlark_cloud.storage.run_store import bucket, round_key
from fedlark_core.arrays import Tensors
from fedlark_core.errors import RefusedError
from fedlark_core.results import RoundRecord
from fedlark_core.tasks import Task
from fedlark_core.tensors import load_tensors, save_tensors
from fedlark_core.wire.records import State, pack, record_for, unpack

R = TypeVar("R")
M = TypeVar("M", bound=BaseModel)


class _Loop(State):
    clock: Clock
    tally: Tally
    finished: bool = False
    state: NDArray[np.uint8] | None = None


class _Memo(State):
    tallies: dict[str, Tally]
    made: NDArray[np.uint8]


class Stages:
    """The part of `Job` that asks nodes, charges their work, and stores it."""

    def __init__(self, run: Run, name: str) -> None:
        self.config = run.config
        self.nodes = run.summaries
        """The row counts of each node that takes part, in node order."""
        self.method = name
        """The method whose code is running, which may be one that the job's own has called."""
        self.tallies = Tallies()
        self._run, self._name, self._scope = run, name, name
        self._faulty: set[str] = set()
        self._in_scope: dict[str, Tally] = {}
        self._loops = Counter[str]()
        self._generators: list[weakref.ref[Generator[Round, None, None]]] = []
        self._left_round: Callable[[], None] | None = None
        self._safe_exchange = 0

    def rounds(
        self, state: BaseModel | Tensors, workload: Workload | Callable[[Clock], Workload], name: str = ""
    ) -> Generator[Round, None, None]:
        """Plans each round, yields it, then charges it and checkpoints `state`: a State, or arrays by name.

        `state` is filled in place from the checkpoint, if there is one. A function for `workload` is asked
        before each round. `name` tells a method's loops apart in its round records.
        """
        stage = f"{self._scope}/{name}" if name else self._scope
        self._loops[stage] += 1
        stage += f"/{self._loops[stage]}" if self._loops[stage] > 1 else ""
        generator = self._rounds(stage, state, workload if callable(workload) else lambda _: workload)
        self._generators.append(weakref.ref(generator))
        return generator

    def ask(
        self,
        task: Task[R],
        activity: str = "asking the nodes",
        nodes: Sequence[str] | None = None,
        **options: Unpack[Options],
    ) -> Replies[R]:
        """An exchange outside the planned rounds, for statistics and scores. Its bytes are only counted."""
        tally, nodes = self._unplanned(), list(self.nodes) if nodes is None else nodes
        self._run.say(activity, len(nodes))
        replies = until_quorum(self._run, self._address(self._scope), task, nodes, **options)
        require_enough(self._run, replies, self._faulty)
        tally.count(task, replies)
        tally.other_bytes += sum(usage.size_bytes for usage in replies.usage.values())
        return replies

    def once(self, name: str, kind: type[R], work: Callable[[], R]) -> R:
        """Does the work once in the whole run. Every method that asks for it is charged its cost."""
        self._finish_left_round()
        record, is_wrapped = record_for(cast(type, kind))
        if blob := self._run.load(f"once/{name}"):
            memo = unpack(_Memo, blob)
        else:
            outer = self._scope, self._in_scope, self._generators
            self._scope, self._in_scope, self._generators = name, {}, []
            try:
                made = pack(record.model_validate({"value": work()} if is_wrapped else work()))
                for generator in filter(None, (reference() for reference in self._generators)):
                    generator.close()
                self._finish_left_round()
                memo = _Memo(tallies=self._in_scope, made=np.frombuffer(made, np.uint8))
            finally:
                self._scope, self._in_scope, self._generators = outer
            self._run.save({f"once/{name}": pack(memo)})
        for stage, tally in memo.tallies.items():
            self._adopt(stage, tally)
        found: Any = unpack(record, memo.made.tobytes())
        return cast(R, found.value if is_wrapped else found)

    def reducer(self) -> Reducer:
        """A new one, as the run's `aggregation` says."""
        rule = self.config.aggregation
        if rule.rule != "mean":
            return TrimmedMean(0.5 if rule.rule == "median" else rule.trim_share)
        return Mean(
            {node: own.train_rows for node, own in self.nodes.items()} if rule.weight_by_rows else None
        )

    def exclude(self, reasons: Mapping[str, str]) -> None:
        """Leaves these nodes out of the rest of the method, and names them in the result."""
        tally = self._unplanned()
        tally.excluded.update(reasons)
        tally.dropped |= reasons
        self._exclude(tally)

    def note(self, text: str) -> None:
        """Adds what must be read beside the method's figures."""
        self._unplanned().notes.append(text)

    def save(self, activity: str, state: BaseModel) -> None:
        """Checkpoints long work on the cloud itself, and lets the run be cancelled here."""
        self._run.save({f"saved/{self._scope}": pack(state)})
        self._run.say(activity)

    def load(self, kind: type[M]) -> M | None:
        blob = self._run.load(f"saved/{self._scope}")
        return unpack(kind, blob) if blob else None

    def _rounds(
        self, stage: str, state: BaseModel | Tensors, workload_at: Callable[[Clock], Workload]
    ) -> Generator[Round, None, None]:
        self._finish_left_round()
        run, before = self._run, self.tallies.total("rounds")
        if blob := run.load(f"stage/{stage}"):
            loop = unpack(_Loop, blob)
            _restore(state, loop.state.tobytes() if loop.state is not None else b"")
        else:
            clock = Clock(start_s=self.tallies.total("time_s"), progress_left=0)
            clock.progress_left = (workload_at(clock).planning or self.config.planning).progress
            loop = _Loop(clock=clock, tally=Tally(method=self._name, rounds_before=before))
        tally, clock = self._adopt(f"stage/{stage}", loop.tally), loop.clock

        def finish(round_: Round, idle_s: float, started_s: float) -> None:
            number = self.tallies.total("rounds") + 1
            record = round_.settle(self._name, number, idle_s, time.perf_counter() - started_s)
            self._commit([record], {f"stage/{stage}": pack(loop)})
            self._safe_exchange = self.tallies.total("exchanges")

        while not loop.finished:
            started_s, elapsed_s, workload = time.perf_counter(), clock.elapsed_s, workload_at(clock)
            address = partial(self._address, stage, clock.rounds_done + 1)
            planned = plan_round(run, address(), workload, clock)
            if planned.plan.late and self.config.deadline_s and not self.tallies.total("rounds"):
                raise self._infeasible(planned.plan.shortest_s / workload.deadline_share)
            run.record.planned_rounds = self.tallies.total("rounds") + planned.plan.rounds_left
            round_ = Round(workload, clock, planned, run, address, tally, self._faulty, self.reducer)
            ending = partial(finish, round_, clock.elapsed_s - elapsed_s, started_s)
            try:
                yield round_
            except GeneratorExit:
                # A `break` and an error look alike here. Only after a `break` does the method go on.
                loop.finished, loop.state, self._left_round = True, _stored(state), ending
                raise
            loop.finished, loop.state = round_.is_last, _stored(state)
            ending()

    def _finish_left_round(self) -> None:
        ending, self._left_round = self._left_round, None
        if ending:
            ending()

    def _infeasible(self, shortest_s: float) -> RefusedError:
        unit_s = 10 ** (math.floor(math.log10(shortest_s)) - 3)
        return RefusedError(
            f"deadline_s = {self.config.deadline_s:g} is infeasible for {self._name}: "
            f"the shortest feasible deadline is {math.ceil(shortest_s / unit_s) * unit_s:.6g} s"
        )

    def _address(self, stage: str, round_number: int = 0) -> Address:
        return Address(self.method, stage, round_number, self.tallies.total("exchanges"), self._safe_exchange)

    def _unplanned(self) -> Tally:
        self._finish_left_round()
        return self._adopt(f"asked/{self._scope}", Tally(method=self._name))

    def _adopt(self, stage: str, tally: Tally) -> Tally:
        """Charges a stage to this method. Rounds that another method ran are listed under this one too."""
        if stage not in self.tallies:
            run, before = self._run, self.tallies.total("rounds")
            self.tallies[stage], run.record.round = tally, before + tally.rounds
            self._exclude(tally)
            if tally.method != self._name and run.record.rounds.get(self._name, 0) < run.record.round:
                keys = [round_key(tally.method, tally.rounds_before + i + 1) for i in range(tally.rounds)]
                originals = run.patiently(lambda: run.services.runs.rounds_at(run.record.id, keys))
                changes: dict[str, Any] = {"method": self._name, "wall_s": 0.0, "solver_s": 0.0}
                numbered = enumerate(originals, start=before + 1)
                self._commit([each.model_copy(update={**changes, "round": n}) for n, each in numbered], {})
        self._in_scope[stage] = self.tallies[stage]
        return self.tallies[stage]

    def _exclude(self, tally: Tally) -> None:
        if tally.excluded:
            self.nodes = {node: own for node, own in self.nodes.items() if node not in tally.excluded}

    def _commit(self, records: list[RoundRecord], checkpoints: dict[str, bytes | None]) -> None:
        """Stores rounds with the state that they led to, so that after a crash none counts twice."""
        run, place = self._run, bucket(self._run.record.id, "rounds")
        if records:
            run.record.round = run.record.rounds[self._name] = self.tallies.total("rounds")
        lines = {
            (place, round_key(each.method, each.round)): each.model_dump_json().encode() for each in records
        }
        run.save(checkpoints, lines)
        for record in records:
            for observer in run.services.observers:
                observer.round_finished(run.record.id, record)
        run.publish()


def _stored(state: BaseModel | Tensors) -> NDArray[np.uint8]:
    return np.frombuffer(pack(state) if isinstance(state, BaseModel) else save_tensors(state), np.uint8)


def _restore(state: BaseModel | Tensors, blob: bytes) -> None:
    if isinstance(state, BaseModel):
        vars(state).update(vars(unpack(type(state), blob)))
    else:
        state.update(load_tensors(blob))
