"""A method's work as stages that are checkpointed, so that it survives a crash without knowing.

After a crash a method is simply called again. Whatever it did through `rounds` and `once` comes back from
the store, so it must keep all that changes in a loop's `state`, and be repeatable otherwise.
"""

import weakref
from collections import Counter
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, Unpack, cast

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from fedlark_cloud.rounds.buffered import Buffer
from fedlark_cloud.rounds.channels import Channels
from fedlark_cloud.rounds.clock import Clock
from fedlark_cloud.rounds.cost import Tally
from fedlark_cloud.rounds.exchange import Exchange, Options
from fedlark_cloud.rounds.held import Held
from fedlark_cloud.rounds.line import Line
from fedlark_cloud.rounds.logbook import Logbook
from fedlark_cloud.rounds.loop import Loop
from fedlark_cloud.rounds.metering import Meter, charge_outside, with_hovering
from fedlark_cloud.rounds.reducers import Mean, Reducer, TrimmedMean
from fedlark_cloud.rounds.replies import Replies, require_enough
from fedlark_cloud.rounds.round import Round
from fedlark_cloud.rounds.run import Run
from fedlark_cloud.rounds.secure.sums import sum_statistics
from fedlark_cloud.rounds.workload import Workload
from fedlark_core.arrays import Floats, Tensors
from fedlark_core.secure.steps import summed_name
from fedlark_core.tasks import Task
from fedlark_core.wire.records import State, pack, record_for, unpack

R = TypeVar("R")
M = TypeVar("M", bound=BaseModel)


class _Memo(State):
    tallies: dict[str, Tally]
    made: NDArray[np.uint8]


@dataclass
class _Scope:
    """A method, or work that it does once. What is in it must not depend on what went before it."""

    name: str
    tallies: dict[str, Tally] = field(default_factory=dict)
    generators: list[weakref.ref[Generator[Any, None, None]]] = field(default_factory=list)
    loop: Loop | None = None
    """The latest."""
    channels: Channels | None = None
    """Those that exchanges outside rounds are charged on, until a round has moved the nodes."""


class Stages:
    """The part of `Job` that asks nodes, charges their work, and stores it."""

    def __init__(self, run: Run, name: str) -> None:
        self.config = run.config
        self.nodes = run.summaries
        """The row counts of each node that takes part, in node order."""
        self._run, self._name, self._scope = run, name, _Scope(name)
        self._line = Line(run, name, Held.of(len(run.summaries)))
        self.tallies, self.logbook = self._line.tallies, Logbook(run, name, self._line.tallies)
        self._loops = Counter[str]()

    @property
    def method(self) -> str:
        """The method whose code is running, which may be one that the job's own has called."""
        return self._line.method

    def rounds(
        self, state: BaseModel | Tensors, workload: Workload | Callable[[Clock], Workload], name: str = ""
    ) -> Generator[Round, None, None]:
        """Plans each round, yields it, then charges it and checkpoints `state`: a State, or arrays by name.

        `state` is filled in place from the checkpoint, if there is one. A function for `workload` is asked
        before each round. `name` tells a method's loops apart in its round records.
        """
        workload_at = workload if callable(workload) else lambda _: workload
        return self._looped(name, state, workload_at, lambda loop: loop.rounds(self.reducer))

    def buffers(
        self, state: BaseModel | Tensors, workload: Workload, concurrency: int, size: int, name: str = ""
    ) -> Generator[Buffer, None, None]:
        """Like `rounds`, but `concurrency` nodes train at all times, and a round is the next `size` updates.

        The workload must give `rounds` and `steps`. Nodes are drawn at random, and not by a scheduler.
        """
        return self._looped(name, state, lambda _: workload, lambda loop: loop.buffers(concurrency, size))

    def ask(
        self,
        task: Task[R],
        activity: str = "asking the nodes",
        nodes: Sequence[str] | None = None,
        keep: bool = False,
        is_sample: bool = False,
        **options: Unpack[Options],
    ) -> Replies[R]:
        """An exchange outside the planned rounds, for statistics and scores.

        With `keep`, the nodes store a model that is sent through a codec, so that its next change is small.
        A sample is asked only once: all of it may be silent, or refuse.
        """
        run, line, scope = self._run, self._line, self._scope
        tally, nodes = self._unplanned(), list(self.nodes) if nodes is None else nodes
        run.say(activity, len(nodes))
        exchange = Exchange(run, line.address(scope.name), task, nodes, options, line.held, keep)
        replies = exchange.ask() if is_sample else exchange.until_quorum()
        if not is_sample:
            require_enough(run, replies, line.faulty)
        return self._charged(tally, task, replies)

    def total(
        self,
        task: Task[R],
        size: int,
        activity: str = "asking the nodes",
        by_rows: bool = False,
        **options: Unpack[Options],
    ) -> tuple[Replies[R], Floats]:
        """Like `ask`, with the sum of the vector of this size that the reply's class names as `summed`.

        Under secure aggregation the replies come without it. `by_rows` weighs each by its training rows.
        """
        run, name = self._run, summed_name(task) or "value"
        if not run.config.aggregation.secure:
            options["layout"] = {**options.get("layout", {}), name: (None, (size,))}
            replies = self.ask(task, activity, **options).at_least_one(activity)
            rows = [self.nodes[node].train_rows if by_rows else 1 for node in replies]
            return replies, np.array(rows, float) @ [
                getattr(reply, name, reply) for reply in replies.values()
            ]
        tally, address = self._unplanned(), self._line.address(self._scope.name)
        run.say(activity, len(self.nodes))
        replies, total = sum_statistics(self._line, address, task, size, list(self.nodes), by_rows, options)
        require_enough(run, replies, self._line.faulty)
        return self._charged(tally, task, replies), total

    def _charged(self, tally: Tally, task: Task[R], replies: Replies[R]) -> Replies[R]:
        run, line, scope = self._run, self._line, self._scope
        tally.count(task, replies)
        meter = Meter.of(run, replies.usage)
        cost = meter.sizes(is_round=False)
        if run.counts_whole_device and replies:
            known = None if scope.loop and scope.loop.is_open else scope.channels
            channels = known or Channels(run, line.address(scope.name), self.tallies.cost.time_s)
            channels.read(sorted(replies.usage), needs_quorum=False)
            cost += channels.settle(tally) + charge_outside(run, tally, channels, meter)
            cost, scope.channels = with_hovering(run, cost, channels.has_uav), channels
        tally.outside += cost
        return replies

    def once(self, name: str, kind: type[R], work: Callable[[], R]) -> R:
        """Does the work once in the whole run. Every method that asks for it is charged its cost."""
        self._finish_left_round()
        record, is_wrapped = record_for(cast(type, kind))
        if blob := self._run.load(f"once/{name}"):
            memo = unpack(_Memo, blob)
        else:
            outer = self._scope, self._line.held
            self._scope, self._line.held = _Scope(name), Held.of(len(self._run.summaries))
            try:
                made = pack(record.model_validate({"value": work()} if is_wrapped else work()))
                for generator in filter(None, (reference() for reference in self._scope.generators)):
                    generator.close()
                self._finish_left_round()
                memo = _Memo(tallies=self._scope.tallies, made=np.frombuffer(made, np.uint8))
            finally:
                self._scope, self._line.held = outer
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
        self._run.save({f"saved/{self._scope.name}": pack(state)})
        self._run.say(activity)

    def load(self, kind: type[M]) -> M | None:
        blob = self._run.load(f"saved/{self._scope.name}")
        return unpack(kind, blob) if blob else None

    def _looped(
        self,
        name: str,
        state: BaseModel | Tensors,
        workload_at: Callable[[Clock], Workload],
        turns: Callable[[Loop], Generator[R, None, None]],
    ) -> Generator[R, None, None]:
        scope = self._scope
        stage = f"{scope.name}/{name}" if name else scope.name
        self._loops[stage] += 1
        stage += f"/{self._loops[stage]}" if self._loops[stage] > 1 else ""

        def generate() -> Generator[R, None, None]:
            self._finish_left_round()
            loop = scope.loop = Loop(self._line, self.logbook, stage, state, workload_at, self._adopt)
            try:
                yield from turns(loop)
            finally:
                scope.channels = None

        generator = generate()
        scope.generators.append(weakref.ref(generator))
        return generator

    def _finish_left_round(self) -> None:
        if self._scope.loop:
            self._scope.loop.finish_left_round()

    def _unplanned(self) -> Tally:
        """Within a round it is the loop's own, since a crash would lose any other."""
        self._finish_left_round()
        if self._scope.loop and self._scope.loop.is_open:
            return self._scope.loop.tally
        return self._adopt(f"asked/{self._scope.name}", Tally(method=self._name))

    def _adopt(self, stage: str, tally: Tally) -> Tally:
        """Charges a stage to this method."""
        if stage not in self.tallies:
            self.tallies[stage] = tally
            self._exclude(tally)
            self.logbook.adopt(tally)
        self._scope.tallies[stage] = self.tallies[stage]
        return self.tallies[stage]

    def _exclude(self, tally: Tally) -> None:
        if tally.excluded:
            self.nodes = {node: own for node, own in self.nodes.items() if node not in tally.excluded}
