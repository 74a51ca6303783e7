"""One planned round, as a method sees it: its exchanges with the nodes, and their cost."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel

from fedlark_cloud.account import Account, Tally
from fedlark_cloud.asking import Answer, Answers, NoFacts, Question, ask_once, leave_out, require_enough
from fedlark_cloud.checks import check_tensors, oversized
from fedlark_cloud.scheduling import Clock, Schedule
from fedlark_cloud.workload import Workload, quantizer_for
from fedlark_core.arrays import Float32s
from fedlark_core.config.model import Recipe
from fedlark_core.radio.csi import Setting
from fedlark_core.radio.energy import charge
from fedlark_core.results import RoundChannel, RoundPlan, RoundRecord
from fedlark_core.tasks.basic import Train
from fedlark_core.tasks.packed import TrainPacked
from fedlark_core.trained_model import TrainedModel

F = TypeVar("F", bound=BaseModel)
_ROWS_SLACK = 4
_FLOAT32 = np.dtype(np.float32)


class RoundLostError(Exception):
    """Too many nodes fell silent within a round. The engine takes the method up again from its checkpoint."""


@dataclass
class Round:
    account: Account
    stage: str
    tally: Tally
    workload: Workload
    clock: Clock
    schedule: Schedule
    metrics: dict[str, float] = field(default_factory=dict)
    """Figures for the round's record, such as `loss` and `accuracy`."""
    losses: dict[str, float] = field(default_factory=dict)
    """Each node's validation loss of the model that it was sent to train, with `monitor` on."""
    is_last: bool = False
    """Set it to end the stage after this round."""
    steps: dict[str, int] = field(init=False)
    """The planned local steps of each node that is still in the round."""

    def __post_init__(self) -> None:
        plan, nodes = self.schedule.plan, self.schedule.nodes
        self.is_last = plan.rounds_left <= 1
        self.steps = {node: int(plan.steps[i]) for i, node in enumerate(nodes) if plan.served[i]}
        self._index = {node: i for i, node in enumerate(nodes)}
        self._rows, self._bytes = np.zeros(len(nodes)), np.zeros(len(nodes))
        self._dropped = {node: reason for node, (_, reason) in self.schedule.reports.left_out.items()}
        self._dropped |= {node: "no route can serve it" for node in nodes if node not in self.steps}
        self._epsilon: dict[str, float] = {}
        self._unserved_rows = 0

    @property
    def number(self) -> int:
        """From 1, within the stage."""
        return self.clock.rounds_done + 1

    def spend_steps(self, count: int) -> None:
        """Sets aside some of each node's planned steps for other passes over its rows than training."""
        self.steps = {node: max(steps - count, 0) for node, steps in self.steps.items()}

    def admit_unserved(self) -> None:
        """Lets nodes with no channel just now work too, where the upload is so small that it can wait.

        Their computing is charged at the plan's highest CPU speed.
        """
        assert self.workload.steps is not None
        absent = {*self.schedule.reports.having("skipped", "missing"), *self._index} - self.steps.keys()
        for node in sorted(absent):
            self.steps[node] = self.workload.steps[node]
            del self._dropped[node]

    def ask(
        self, question: Question[F], sift: Callable[[Answers[F]], Mapping[str, str]] | None = None
    ) -> Answers[F]:
        """One exchange with the round's nodes. A node with no good answer leaves the round; all may.

        `sift` compares the answers, and names those to reject with the reason.
        """
        session = self.account.session
        session.say("training" if any(self.steps.values()) else "uploading", len(self.steps))
        settings = {node: replace(self._setting(node), steps=steps) for node, steps in self.steps.items()}
        answers = ask_once(session, question, self.stage, self.number, list(settings), settings)
        if answers.lacks_quorum(session.config.faults.quorum) and self._is_outage(answers):
            raise RoundLostError
        rejected = {
            answer.node: f"it claims {answer.rows:,} rows of work, far beyond its plan"
            for answer in answers
            if answer.rows
            > _ROWS_SLACK * (self._setting(answer.node).steps + 1) * self.workload.step_rows[answer.node]
            + session.summaries[answer.node].train_rows
        }
        for node, reason in {**rejected, **(sift(answers) if sift else {})}.items():
            leave_out(session, answers, node, "rejected", reason)
        require_enough(session, answers, self.account.faulty)
        self._note(question, answers)
        return answers

    def updates(self, question: Question[F], model: TrainedModel) -> Answers[F]:
        """Like `ask`, for answers that hold an `update` of this model. An implausible one is left out."""
        parameters = slice(model.blueprint.architecture.parameter_count)

        def sift(answers: Answers[F]) -> dict[str, str]:
            norms = {answer.node: _norm(answer.tensors["update"][parameters]) for answer in answers}
            return oversized(norms, self.steps, _norm(model.weights[parameters]))

        layout = {"update": (_FLOAT32, model.weights.shape), **question.layout}
        return self.ask(replace(question, layout=layout), sift)

    def train(
        self, model: TrainedModel, recipe: Recipe, corrections: Mapping[str, Float32s] | None = None
    ) -> dict[str, Float32s]:
        """Each node trains the model for its planned steps. Returns their changes to it, in node order.

        A node's correction is added to each of its gradients.
        """
        session = self.account.session
        monitor = session.config.monitor
        question = Question(
            Train(blueprint=model.blueprint, recipe=recipe, monitor=monitor),
            NoFacts,
            tensors={"weights": model.weights},
            own_tensors={node: {"correction": value} for node, value in (corrections or {}).items()},
            layout={"monitor": (_FLOAT32, (2,))} if monitor else {},
        )
        if bits := self.workload.update_bits:
            question = _packed(question, model, bits)
        answers = self.updates(question, model)
        if monitor and answers:
            loss, accuracy = np.mean([answer.tensors["monitor"] for answer in answers], axis=0)
            self.metrics |= {"loss": float(loss), "accuracy": float(accuracy)}
            self.losses = {answer.node: float(answer.tensors["monitor"][0]) for answer in answers}
        return {answer.node: answer.tensors["update"] for answer in answers}

    def settle(self, idle_s: float, wall_s: float) -> RoundRecord:
        """Charges the work really done, and moves the clock on by the slowest node's time."""
        config, schedule, clock, tally = self.account.session.config, self.schedule, self.clock, self.tally
        plan = schedule.plan
        bits = np.where(self._bytes > 0, config.payload_bits or 8 * self._bytes, 0.0)
        cycles_per_row = (self.workload.planning or config.planning).cycles_per_row
        energies_j, times_s = charge(schedule.links, plan, self._rows * cycles_per_row, bits)
        energy_j, time_s, uplink_bytes = float(energies_j.sum()), float(times_s.max()), int(self._bytes.sum())
        energy_j += schedule.links.kappa * self._unserved_rows * cycles_per_row * float(plan.f_hz.max()) ** 2
        clock.elapsed_s += time_s
        clock.last_round_s, clock.uav_m = time_s, plan.uav_m
        clock.progress_left -= 1 - plan.eta
        clock.rounds_done += 1
        clock.last_rounds_left = plan.rounds_left
        tally.rounds, tally.time_s, tally.budget_s = clock.rounds_done, clock.elapsed_s, clock.budget_s
        tally.energy_j += energy_j
        tally.uplink_bytes += uplink_bytes
        tally.dropped |= self._dropped
        return RoundRecord(
            method=self.account.method,
            stage=self.stage,
            round=self.account.rounds,
            wall_s=wall_s,
            solver_s=schedule.solver_s,
            energy_j=energy_j,
            time_s=idle_s + time_s,
            remaining_s=clock.remaining_s,
            uplink_bytes=uplink_bytes,
            late=plan.late,
            plan=_plan_record(schedule),
            channel=_channel_record(schedule),
            metrics=self.metrics,
            epsilon=self._epsilon,
            dropped=self._dropped,
        )

    def _setting(self, node: str) -> Setting:
        plan = self.schedule.plan
        if node in self._index and plan.served[self._index[node]]:
            return plan.setting(self._index[node])
        steps = self.workload.steps[node] if self.workload.steps else 0
        return Setting(float(plan.f_hz.max()), float(plan.p_w.max()), False, steps, plan.eta)

    def _is_outage(self, answers: Answers[Any]) -> bool:
        """In a small sample one silent node can break the quorum, and repeating the round would not help."""
        return len(answers.having("missing")) > 1 or len(self.workload.step_rows) == len(self.steps)

    def _note(self, question: Question[F], answers: Answers[F]) -> None:
        self.tally.note(question.task, answers)
        for answer in answers:
            if answer.node in self._index and self.schedule.plan.served[self._index[answer.node]]:
                self._rows[self._index[answer.node]] += answer.rows
                self._bytes[self._index[answer.node]] += answer.size_bytes
            else:
                self._unserved_rows += answer.rows
                self.tally.other_bytes += answer.size_bytes
            if answer.epsilon is not None:
                self._epsilon[answer.node] = answer.epsilon
        for node, (_, reason) in answers.left_out.items():
            self._dropped[node] = reason
            del self.steps[node]


def _packed(question: Question[F], model: TrainedModel, bits: float) -> Question[F]:
    """The same `Train`, with updates that travel packed. Each is unpacked and checked as it arrives."""
    quantizer = quantizer_for(model, bits)

    def unpack(answer: Answer[F]) -> None:
        answer.tensors["update"] = update = quantizer.unpack(answer.tensors["update"])
        check_tensors({"update": update}, {"update": (_FLOAT32, model.weights.shape)})

    layout = {**question.layout, "update": (np.dtype(np.uint8), (None,))}
    return replace(question, task=TrainPacked(**dict(question.task), bits=bits), layout=layout, check=unpack)


def _norm(values: Float32s) -> float:
    return float(np.sqrt(values @ values))


def _plan_record(schedule: Schedule) -> RoundPlan:
    plan = schedule.plan
    nodes = [node for node, served in zip(schedule.nodes, plan.served, strict=True) if served]
    return RoundPlan(
        eta=plan.eta,
        steps=int(plan.steps.max()),
        f=dict(zip(nodes, plan.f_hz[plan.served].tolist(), strict=True)),
        p=dict(zip(nodes, plan.p_w[plan.served].tolist(), strict=True)),
        x=dict(zip(nodes, plan.relayed[plan.served].astype(int).tolist(), strict=True)),
        uav_m=plan.uav_m,
    )


def _channel_record(schedule: Schedule) -> RoundChannel:
    reports = {node: schedule.reports.good[node].facts for node in schedule.nodes}
    return RoundChannel(
        gain_bs={node: report.gain_bs for node, report in reports.items()},
        gain_uav={node: report.gain_uav for node, report in reports.items()},
        position_m={node: report.position_m for node, report in reports.items() if report.position_m},
    )
