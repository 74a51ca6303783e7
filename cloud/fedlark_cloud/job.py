"""What a method is written against: nodes to ask, planned rounds, and work that is done only once.

After a crash a method is simply called again. Whatever it did through `rounds` and `once` comes back from
the store, so it must keep all that changes in a stage's `state` and be repeatable otherwise.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np
from pydantic import BaseModel, JsonValue, TypeAdapter

from fedlark_cloud import checkpoints, workload
from fedlark_cloud.account import Account, Tally
from fedlark_cloud.asking import Answers, Question, ask_until_quorum, require_enough
from fedlark_cloud.rounds import Round
from fedlark_cloud.scheduling import Clock, schedule
from fedlark_cloud.session import Session
from fedlark_cloud.workload import Workload
from fedlark_core.arrays import Tensors
from fedlark_core.config.model import ModelSpec, Recipe
from fedlark_core.config.run import RunConfig
from fedlark_core.encoding import Encoding
from fedlark_core.results import NodeSummary, Score
from fedlark_core.seeds import seed_for
from fedlark_core.tasks.basic import Evaluate
from fedlark_core.trained_model import Blueprint, TrainedModel

F = TypeVar("F", bound=BaseModel)
_SCORES = TypeAdapter(dict[str, Score])


@dataclass(frozen=True)
class Outcome:
    """What a method returns. The engine adds its cost."""

    scores: dict[str, Score]
    model: TrainedModel | None = None
    """The global model, if the method ends with one."""
    train_loss: float | None = None
    test_accuracy: float | None = None
    details: dict[str, JsonValue] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    """What must be read beside the method's figures."""


class RehearsedError(Exception):
    """Ends a rehearsal, in which a method runs only until it would start its first round."""


class _Stage(BaseModel):
    clock: Clock
    tally: Tally
    finished: bool = False


class _Memo(BaseModel):
    tallies: dict[str, Tally]


@dataclass
class Job:
    account: Account
    method: str
    scope: str
    """Names this piece of work in checkpoints and seeds."""
    rehearsal: list[Workload] | None = None
    """In a rehearsal, the workloads that the method has shown."""
    _stages: dict[str, Tally] = field(default_factory=dict)

    @property
    def session(self) -> Session:
        return self.account.session

    @property
    def config(self) -> RunConfig:
        return self.session.config

    @property
    def nodes(self) -> dict[str, NodeSummary]:
        return self.account.nodes

    def new_model(self, encoding: Encoding, spec: ModelSpec | None = None) -> TrainedModel:
        """A fresh model. All methods of a run start from the same weights, so that they compare fairly."""
        blueprint = Blueprint(spec=spec or self.config.model, encoding=encoding)
        return TrainedModel(blueprint, blueprint.architecture.initial(seed_for(self.config.seed, "initial")))

    def federated(self, model: TrainedModel, recipe: Recipe) -> Workload:
        """The workload of rounds that call `Round.train` once."""
        upload_bytes = workload.train_bytes(model, self.config.update_bits, self.config.monitor)
        return workload.federated(self.account, recipe, upload_bytes)

    def expect(self, *workloads: Workload) -> None:
        """Before the first round, names later stages, so that the deadline is checked for them too."""
        if self.rehearsal is not None:
            self.rehearsal.extend(workloads)

    def rounds(
        self, state: Tensors, work: Workload | Callable[[Clock], Workload], stage: str | None = None
    ) -> Iterator[Round]:
        """Plans each round, yields it, then charges it and checkpoints `state`. End early with `is_last`.

        `state` is filled in place from the checkpoint, if there is one. A function for `work` is asked
        before each round. Stages of the same name are one stage, whichever methods run them.
        """
        session, account, stage = self.session, self.account, stage or self.scope
        workload_at = work if callable(work) else lambda _: work
        clock = Clock(start_s=account.time_s, progress_left=0)
        if self.rehearsal is not None:
            self.expect(workload_at(clock))
            raise RehearsedError
        if blob := session.load(f"stage/{stage}"):
            saved, tensors = checkpoints.unpack(blob, _Stage)
            state.update(tensors)
        else:
            clock.progress_left = (workload_at(clock).planning or self.config.planning).progress
            saved = _Stage(clock=clock, tally=Tally(method=account.method, rounds_before=account.rounds))
        tally, clock = self._adopt(f"stage/{stage}", saved.tally), saved.clock
        while not saved.finished:
            started_s, elapsed_s = time.perf_counter(), clock.elapsed_s
            current = workload_at(clock)
            planned = schedule(account, stage, current, clock)
            session.record.planned_rounds = account.rounds + planned.plan.rounds_left
            round_ = Round(account, stage, tally, current, clock, planned)
            idle_s = clock.elapsed_s - elapsed_s
            yield round_
            record = round_.settle(idle_s, time.perf_counter() - started_s)
            saved.finished = round_.is_last
            account.commit([record], {f"stage/{stage}": checkpoints.pack(saved, state)})

    def scored_round(self, question: Question[Score], work: Workload) -> Outcome:
        """Ends a method with one planned round, in which each node makes its own model and scores it."""
        state: Tensors = {}
        for round_ in self.rounds(state, work, f"{self.scope}/alone"):
            round_.admit_unserved()
            state["scores"] = np.frombuffer(_SCORES.dump_json(round_.ask(question).facts()), np.uint8)
        return Outcome(_SCORES.validate_json(state["scores"].tobytes()))

    def ask(self, question: Question[F], activity: str, nodes: Sequence[str] | None = None) -> Answers[F]:
        """An exchange outside the planned rounds, for statistics and scores. Its bytes are only counted."""
        nodes = list(self.nodes) if nodes is None else nodes
        self.session.say(activity, len(nodes))
        answers = ask_until_quorum(self.session, question, self.scope, 0, nodes)
        require_enough(self.session, answers, self.account.faulty)
        self._unplanned.note(question.task, answers)
        self._unplanned.other_bytes += sum(answer.size_bytes for answer in answers)
        return answers

    def exclude(self, reasons: Mapping[str, str]) -> None:
        """Leaves these nodes out of the rest of the method, and names them in the result."""
        self._unplanned.excluded.update(reasons)
        self._unplanned.dropped |= reasons
        self.account.exclude(set(reasons))

    def note(self, text: str) -> None:
        """Adds what must be read beside the method's figures."""
        self._unplanned.notes.append(text)

    @property
    def _unplanned(self) -> Tally:
        return self._adopt(f"asked/{self.scope}", Tally(method=self.account.method))

    def once(self, name: str, work: "Callable[[Job], bytes]", method: str | None = None) -> bytes:
        """Does the work once in the whole run. Every method that asks for it is charged its cost."""
        if blob := self.session.load(f"once/{name}"):
            memo, tensors = checkpoints.unpack(blob, _Memo)
            made = tensors["made"].tobytes()
        else:
            inner = replace(self, method=method or self.method, scope=name, _stages={})
            made = work(inner)
            memo = _Memo(tallies=inner._stages)
            self.session.save(
                {f"once/{name}": checkpoints.pack(memo, {"made": np.frombuffer(made, np.uint8)})}
            )
        for stage, tally in memo.tallies.items():
            self._adopt(stage, tally)
        return made

    def evaluate(self, model: TrainedModel) -> Outcome:
        """Ends a method that has one global model: every node scores it on its test rows."""
        task = Evaluate(method=self.method, blueprint=model.blueprint)
        scores = self.ask(Question(task, Score, {"weights": model.weights}), "scoring")
        return Outcome(scores=scores.facts(), model=model)

    def _adopt(self, stage: str, tally: Tally) -> Tally:
        self.account.adopt(stage, tally)
        self._stages[stage] = self.account.tallies[stage]
        return self._stages[stage]
