"""One planned round, as a method sees it: its exchanges with the nodes, and their cost."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, Unpack

import numpy as np

from fedlark_cloud.rounds.checks import oversized
from fedlark_cloud.rounds.cost import Tally
from fedlark_cloud.rounds.exchange import Address, Options, Replies, exchange, require_enough
from fedlark_cloud.rounds.reducers import Reducer
from fedlark_cloud.rounds.run import Run
from fedlark_cloud.rounds.scheduling import Clock, PlannedRound
from fedlark_cloud.rounds.workload import Workload
from fedlark_core.arrays import Float32s
from fedlark_core.config.model import Recipe
from fedlark_core.learning.trained_model import TrainedModel
from fedlark_core.radio.csi import Setting
from fedlark_core.radio.energy import charge
from fedlark_core.results import RoundChannel, RoundPlan, RoundRecord
from fedlark_core.tasks import Task
from fedlark_core.tasks.basic import Train, Update

R = TypeVar("R")
U = TypeVar("U", bound=Update)
_ROWS_SLACK = 4
_FOLDED = np.zeros(0, np.float32)


class RoundLostError(Exception):
    """Too many nodes fell silent within a round. The method is taken up again from its checkpoint."""


@dataclass
class Round:
    workload: Workload
    clock: Clock
    _planned: PlannedRound
    _run: Run
    _address: Callable[[], Address]
    _tally: Tally
    _faulty: set[str]
    _new_reducer: Callable[[], Reducer]
    metrics: dict[str, float] = field(default_factory=dict)
    """Figures for the round's record, such as `loss` and `accuracy`."""
    losses: dict[str, float] = field(default_factory=dict)
    """Each node's validation loss of the model that it was sent to train, with `monitor` on."""

    def __post_init__(self) -> None:
        plan, nodes = self._planned.plan, self._planned.nodes
        self.plan = plan
        self.number = self.clock.rounds_done + 1
        self.is_last = plan.rounds_left <= 1
        """Set it to end the loop after this round, as `break` does."""
        self._served = {node: i for i, node in enumerate(nodes) if plan.served[i]}
        self.steps = {node: int(plan.steps[i]) for node, i in self._served.items()}
        """The planned local steps of each node that is still in the round."""
        self._rows, self._bytes, self._unserved_rows = np.zeros(len(nodes)), np.zeros(len(nodes)), 0
        self._dropped = {node: reason for node, (_, reason) in self._planned.reports.left_out.items()}
        self._dropped |= {node: "no route can serve it" for node in nodes if node not in self.steps}
        self._epsilon: dict[str, float] = {}

    def spend_steps(self, count: int) -> None:
        """Sets aside some of each node's planned steps for other passes over its rows than training."""
        self.steps = {node: max(steps - count, 0) for node, steps in self.steps.items()}

    def admit_unserved(self) -> None:
        """Lets nodes with no channel just now work too, where the upload is so small that it can wait.

        Their computing is charged at the plan's highest CPU speed.
        """
        absent = {*self._planned.reports.having("skipped", "missing"), *self._planned.nodes} - {*self.steps}
        for node in sorted(absent):
            self.steps[node] = self._setting(node).steps
            del self._dropped[node]

    def ask(self, task: Task[R], **options: Unpack[Options]) -> Replies[R]:
        """One exchange with the round's nodes. A node with no good reply leaves the round; all may."""
        return self._counted(task, self._exchange(task, options))

    def updates(
        self, task: Task[U], model: TrainedModel, into: Reducer | None = None, **options: Unpack[Options]
    ) -> Replies[U]:
        """Like `ask`, for replies that hold an `update` of this model. An implausible one is left out.

        With `into`, each update goes to that reducer and is emptied in its reply.
        """
        parameters = slice(model.parameter_count)
        model_norm, norms, own_check = _norm(model.weights[parameters]), {}, options.get("check")

        def fold(node: str, reply: U) -> None:
            if into is not None and reply.update is not _FOLDED:
                into.add(node, reply.update)
                reply.update = _FOLDED

        def check(node: str, reply: U) -> None:
            if own_check:
                own_check(node, reply)
            norms[node] = _norm(reply.update[parameters])
            if norms[node] <= model_norm:  # Only a longer one has to wait, to be compared with the others.
                fold(node, reply)

        layout = {"update": (np.float32, model.weights.shape), **options.get("layout", {})}
        replies = self._exchange(task, {**options, "layout": layout, "check": check})
        for node, reason in oversized(dict(sorted(norms.items())), self.steps, model_norm).items():
            replies.leave_out(self._run, node, "rejected", reason)
        for node, reply in replies.items():
            fold(node, reply)
        return self._counted(task, replies)

    def train(
        self, model: TrainedModel, recipe: Recipe, corrections: Mapping[str, Float32s] | None = None
    ) -> dict[str, Float32s]:
        """Each node trains the model for its planned steps. Returns their changes to it, in node order.

        A node's correction is added to each of its gradients.
        """
        return {node: reply.update for node, reply in self._train(model, recipe, corrections, None).items()}

    def average(
        self, model: TrainedModel, recipe: Recipe, corrections: Mapping[str, Float32s] | None = None
    ) -> Float32s:
        """Like `train`, but the changes are combined by the run's `aggregation` as they arrive."""
        self._train(model, recipe, corrections, reducer := self._new_reducer())
        return reducer.result()

    def settle(self, method: str, number: int, idle_s: float, wall_s: float) -> RoundRecord:
        """Charges the work really done, and moves the clock on by the slowest node's time."""
        config, planned, plan, clock, tally = (
            self._run.config,
            self._planned,
            self.plan,
            self.clock,
            self._tally,
        )
        bits = np.where(self._bytes > 0, config.payload_bits or 8 * self._bytes, 0.0)
        cycles_per_row = (self.workload.planning or config.planning).cycles_per_row
        energies_j, times_s = charge(planned.links, plan, self._rows * cycles_per_row, bits)
        energy_j, time_s, uplink_bytes = float(energies_j.sum()), float(times_s.max()), int(self._bytes.sum())
        energy_j += planned.links.kappa * self._unserved_rows * cycles_per_row * float(plan.f_hz.max()) ** 2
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
            method=method,
            stage=self._address().stage,
            round=number,
            wall_s=wall_s,
            solver_s=planned.solver_s,
            energy_j=energy_j,
            time_s=idle_s + time_s,
            remaining_s=clock.remaining_s,
            uplink_bytes=uplink_bytes,
            late=plan.late,
            plan=_plan_record(planned),
            channel=_channel_record(planned),
            metrics=self.metrics,
            epsilon=self._epsilon,
            dropped=self._dropped,
        )

    def _train(
        self,
        model: TrainedModel,
        recipe: Recipe,
        corrections: Mapping[str, Float32s] | None,
        into: Reducer | None,
    ) -> Replies[Update]:
        monitor, up, down = self._run.config.monitor, self.workload.up, self.workload.down
        replies = self.updates(
            Train(model=model, recipe=recipe, monitor=monitor),
            model,
            into,
            each={"correction": corrections} if corrections else {},
            layout={"monitor": (np.float32, (2,))} if monitor else {},
            up={"update": up} if up else {},
            down={"model": down} if down else {},
        )
        if monitor and (fits := {node: r.monitor for node, r in replies.items() if r.monitor is not None}):
            loss, accuracy = np.mean(list(fits.values()), axis=0)
            self.metrics |= {"loss": float(loss), "accuracy": float(accuracy)}
            self.losses = {node: float(fit[0]) for node, fit in fits.items()}
        return replies

    def _exchange(self, task: Task[R], options: Options) -> Replies[R]:
        run, replies = self._run, Replies[R]()
        run.say("training" if any(self.steps.values()) else "uploading", len(self.steps))
        planned = {node: self._setting(node) for node in self.steps}

        def most_rows(node: str) -> float:
            in_steps = _ROWS_SLACK * (planned[node].steps + 1) * self.workload.step_rows[node]
            return in_steps + run.summaries[node].train_rows

        settings = {node: replace(planned[node], steps=steps) for node, steps in self.steps.items()}
        exchange(run, self._address(), task, list(settings), options, replies, settings, most_rows)
        # In a small sample one silent node can break the quorum, and repeating the round would not help.
        is_outage = len(replies.having("missing")) > 1 or len(self.workload.step_rows) == len(self.steps)
        if replies.lacks_quorum(run.config.faults.quorum) and is_outage:
            raise RoundLostError
        return replies

    def _setting(self, node: str) -> Setting:
        if node in self._served:
            return self.plan.setting(self._served[node])
        plan, steps = self.plan, self.workload.steps[node] if self.workload.steps else 0
        return Setting(float(plan.f_hz.max()), float(plan.p_w.max()), False, steps, plan.eta)

    def _counted(self, task: Task[Any], replies: Replies[R]) -> Replies[R]:
        require_enough(self._run, replies, self._faulty)
        self._tally.count(task, replies)
        for node, usage in replies.usage.items():
            if node in self._served:
                self._rows[self._served[node]] += usage.rows
                self._bytes[self._served[node]] += usage.size_bytes
            else:
                self._unserved_rows += usage.rows
                self._tally.other_bytes += usage.size_bytes
            if usage.epsilon is not None:
                self._epsilon[node] = usage.epsilon
        for node, (_, reason) in replies.left_out.items():
            self._dropped[node] = reason
            del self.steps[node]
        return replies


def _norm(values: Float32s) -> float:
    return float(np.sqrt(values @ values))


def _plan_record(planned: PlannedRound) -> RoundPlan:
    plan = planned.plan
    nodes = [node for node, served in zip(planned.nodes, plan.served, strict=True) if served]
    return RoundPlan(
        eta=plan.eta,
        steps=int(plan.steps.max()),
        f=dict(zip(nodes, plan.f_hz[plan.served].tolist(), strict=True)),
        p=dict(zip(nodes, plan.p_w[plan.served].tolist(), strict=True)),
        x=dict(zip(nodes, plan.relayed[plan.served].astype(int).tolist(), strict=True)),
        uav_m=plan.uav_m,
    )


def _channel_record(planned: PlannedRound) -> RoundChannel:
    reports = {node: planned.reports[node] for node in planned.nodes}
    return RoundChannel(
        gain_bs={node: report.gain_bs for node, report in reports.items()},
        gain_uav={node: report.gain_uav for node, report in reports.items()},
        position_m={node: report.position_m for node, report in reports.items() if report.position_m},
    )
