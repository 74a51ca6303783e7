"""One planned round, as a method sees it: its exchanges with the nodes, and their cost."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from typing import Any, NamedTuple, TypeVar, Unpack

import numpy as np

from fedlark_cloud.rounds.checks import plausible_work
from fedlark_cloud.rounds.clock import Clock
from fedlark_cloud.rounds.cost import Tally
from fedlark_cloud.rounds.exchange import Exchange, Options
from fedlark_cloud.rounds.folding import Folding
from fedlark_cloud.rounds.line import Line
from fedlark_cloud.rounds.metering import Meter, luck, with_hovering
from fedlark_cloud.rounds.reducers import Reducer
from fedlark_cloud.rounds.replies import Replies, require_enough
from fedlark_cloud.rounds.scheduling import PlannedRound
from fedlark_cloud.rounds.secure import sums
from fedlark_cloud.rounds.view import History
from fedlark_cloud.rounds.workload import Workload, by_node
from fedlark_core.arrays import Float32s, Floats
from fedlark_core.config.model import Recipe
from fedlark_core.errors import RefusedError
from fedlark_core.learning.trained_model import TrainedModel
from fedlark_core.radio.energy import charge
from fedlark_core.radio.planning import Plan
from fedlark_core.results import Cost, RoundChannel, RoundPlan
from fedlark_core.tasks import Task
from fedlark_core.tasks.basic import Train, Update

R = TypeVar("R")
U = TypeVar("U", bound=Update)


class RoundLostError(Exception):
    """Too many nodes fell silent within a round. The method is taken up again from its checkpoint."""


class Settled(NamedTuple):
    """What a finished round adds to its record."""

    cost: Cost
    plan: RoundPlan
    channel: RoundChannel
    late: bool
    solver_s: float
    epsilon: dict[str, float]
    dropped: dict[str, str]


@dataclass
class Round:
    workload: Workload
    clock: Clock
    _planned: PlannedRound
    _line: Line
    _stage: str
    _tally: Tally
    _history: History
    _new_reducer: Callable[[], Reducer]
    metrics: dict[str, float] = field(default_factory=dict)
    """Figures for the round's record, such as `loss` and `accuracy`."""
    losses: dict[str, float] = field(default_factory=dict)
    """Each node's validation loss of the model that it was sent to train, with `monitor` on."""

    def __post_init__(self) -> None:
        run, plan, nodes = self._line.run, self.plan, self._planned.nodes
        self.number, self.rounds_left = self.clock.rounds_done + 1, plan.rounds_left
        self.is_last = plan.rounds_left <= 1
        """Set it to end the loop after this round, as `break` does."""
        self._settings = {node: plan.setting(i) for i, node in enumerate(nodes) if plan.served[i]}
        self.steps = {node: setting.steps for node, setting in self._settings.items()}
        """The planned local steps of each node that is still in the round."""
        self._meter, self._dropped = Meter(run, run.places(nodes)), dict(self._planned.dropped)
        self._epsilon: dict[str, float] = {}
        self._norms: dict[str, float] = {}
        self._context_bytes = 0

    @property
    def plan(self) -> Plan:
        """To be read. A scheduler is the way to change it."""
        return self._planned.plan

    def spend_steps(self, count: int) -> None:
        """Sets aside some of each node's planned steps for other passes over its rows than training."""
        self.steps = {node: max(steps - count, 0) for node, steps in self.steps.items()}

    def ask(self, task: Task[R], **options: Unpack[Options]) -> Replies[R]:
        """One exchange with the round's nodes. A node with no good reply leaves the round; all may."""
        return self._counted(task, self._exchange(task, options))

    def updates(
        self, task: Task[U], model: TrainedModel, into: Reducer | None = None, **options: Unpack[Options]
    ) -> Replies[U]:
        """Like `ask`, for replies that hold an `update` of this model. An implausible one is left out.

        With `into`, each update goes to that reducer and is emptied in its reply.
        """
        if self._line.run.config.aggregation.secure:
            return self._counted(task, self._summed_securely(task, model, into, options))
        layout = {"update": (np.float32, model.weights.shape), **options.get("layout", {})}
        replies = self._exchange(task, {**options, "layout": layout}, folding := Folding(model, into))
        for node, reason in folding.close(self.steps).items():
            replies.leave_out(self._line.run, node, "rejected", reason)
        self._norms |= folding.norms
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

    def delivered(self, model: TrainedModel) -> TrainedModel:
        """The model that was last sent, as the nodes have it."""
        return self._line.held.delivered(model) if self.workload.down else model

    def settle(self) -> Settled:
        """Charges the work really done, and moves the clock on by the slowest node's time."""
        run, planned, plan, clock, meter = self._line.run, self._planned, self.plan, self.clock, self._meter
        work = meter.work(self.workload.planning or run.config.planning, run.config.payload_bits)
        bill = charge(planned.links, plan, work, luck(run, meter.places, self.number))
        cost = self._tally.drain(bill, meter.places, len(run.summaries)) + meter.sizes(is_round=True)
        clock.last_round_s = cost.time_s + planned.links.wait_s
        clock.elapsed_s += clock.last_round_s
        clock.progress_left -= 1 - plan.eta
        clock.last_rounds_left, clock.last_steps, clock.uav_m = (
            plan.rounds_left,
            int(plan.steps.max()),
            plan.uav_m,
        )
        self._remember()
        nodes = list(compress(planned.nodes, plan.served))
        by_band = planned.links.band_share if plan.band_share is None else plan.band_share
        return Settled(
            with_hovering(run, cost + planned.waiting, planned.channels.has_uav),
            plan_record(nodes, plan, by_band[plan.served], planned.links.bandwidth_hz),
            planned.channels.record([node for node in planned.nodes if node not in planned.channels.absent]),
            plan.late,
            planned.solver_s,
            self._epsilon,
            self._dropped,
        )

    def _remember(self) -> None:
        """For the next plan and the scheduler."""
        run, workload, plan, meter, history = (
            self._line.run,
            self.workload,
            self.plan,
            self._meter,
            self._history,
        )
        nodes = self._planned.nodes
        if workload.row_flops is not None:
            in_steps = plan.steps * by_node(workload.step_rows, nodes) * workload.row_flops
            beyond = meter.flops - in_steps - by_node(workload.other_flops, nodes)
            self.clock.unplanned_flops = float(beyond.max(initial=0))
        beyond = meter.received_bytes - self._context_bytes - workload.download_bytes
        self.clock.unplanned_bytes = float(beyond.max(initial=0))
        served = meter.places[plan.served]
        history.turns[served] += 1
        history.last_turn[served] = self.number
        history.f_hz[served], history.p_w[served] = plan.f_hz[plan.served], plan.p_w[plan.served]
        history.loss[run.places(self.losses)] = list(self.losses.values())
        history.update_norm[run.places(self._norms)] = list(self._norms.values())

    def _train(
        self,
        model: TrainedModel,
        recipe: Recipe,
        corrections: Mapping[str, Float32s] | None,
        into: Reducer | None,
    ) -> Replies[Update]:
        monitor = self._line.run.config.monitor
        options = training_options(self.workload, monitor)
        options["each"] = {"correction": corrections} if corrections else {}
        replies = self.updates(Train(model=model, recipe=recipe, monitor=monitor), model, into, **options)
        if monitor and (fits := {node: r.monitor for node, r in replies.items() if r.monitor is not None}):
            means = np.mean(list(fits.values()), axis=0).tolist()
            self.metrics |= dict(zip(model.blueprint.monitored, means, strict=True))
            self.losses = {node: float(fit[0]) for node, fit in fits.items()}
        return replies

    def _exchange(self, task: Task[R], options: Options, folding: Folding | None = None) -> Replies[R]:
        return self._with_quorum(self._sent(task, list(self.steps), options, folding))

    def _summed_securely(
        self, task: Task[R], model: TrainedModel, into: Reducer | None, options: Options
    ) -> Replies[R]:
        """With no sum, the round waits for silent nodes if it needs those very ones, or else is empty."""
        line, start, notes = self._line, self.workload.model, self._tally.notes
        address, send = line.address(self._stage, self.number), partial(self._sent, task)
        secure = sums.sum_updates(line, address, task, model, into, list(self.steps), options, send)
        if not secure.total:
            require_enough(line.run, self._with_quorum(secure.replies), line.faulty)
            if self._keeps_nodes and (secure.has_silent_nodes or self._planned.channels.has_silent_nodes):
                sums.wait_for_nodes(line.run, secure)
                raise RoundLostError
            if self.is_last and start and _has_model(task, start):
                raise RefusedError(f"no round changed the model: {secure.cause}")
        if note := (secure.total.shortened and sums.SHORTENED) if secure.total else sums.EMPTY_ROUNDS:
            notes += [note] * (note not in notes)
        return secure.replies

    @property
    def _keeps_nodes(self) -> bool:
        workload, everyone = self.workload, len(self.workload.step_rows)
        return (
            workload.keeps_nodes or self._line.run.wanted_nodes(workload.participation, everyone) == everyone
        )

    def _sent(
        self, task: Task[R], nodes: Sequence[str], options: Options, folding: Folding | None = None
    ) -> Replies[R]:
        line, run, workload = self._line, self._line.run, self.workload
        run.say("training" if any(self.steps.values()) else "uploading", len(nodes))
        settings = {
            node: own if (own := self._settings[node]).steps == steps else replace(own, steps=steps)
            for node, steps in zip(nodes, map(self.steps.__getitem__, nodes), strict=True)
        }
        exchange = Exchange(
            *(run, line.address(self._stage, self.number), task, list(settings), options, line.held),
            keep=self._keeps_nodes,
            settings=settings,
            is_plausible=plausible_work(run.summaries, workload, self._settings),
            folding=folding,
        )
        replies = exchange.ask()
        self._context_bytes += exchange.context_bytes
        return replies

    def _with_quorum(self, replies: Replies[R]) -> Replies[R]:
        # In a small sample one silent node can break the quorum, and repeating the round would not help.
        is_outage = len(replies.having("missing")) > 1 or len(self.workload.step_rows) == len(self.steps)
        if replies.lacks_quorum(self._line.run.config.faults.quorum) and is_outage:
            raise RoundLostError
        return replies

    def _counted(self, task: Task[Any], replies: Replies[R]) -> Replies[R]:
        require_enough(self._line.run, replies, self._line.faulty)
        self._tally.count(task, replies)
        self._meter.add(replies.usage)
        self._epsilon |= {node: own.epsilon for node, own in replies.usage.items() if own.epsilon is not None}
        for node, (_, reason) in replies.left_out.items():
            self._dropped[node] = reason
            del self.steps[node]
        return replies


def _has_model(task: Task[Any], model: TrainedModel) -> bool:
    sent = (value for value in vars(task).values() if isinstance(value, TrainedModel))
    return any(np.array_equal(each.weights, model.weights) for each in sent)


def training_options(workload: Workload, monitor: bool) -> Options:
    return {
        "layout": {"monitor": (np.float32, (2,))} if monitor else {},
        "up": {"update": workload.up} if workload.up else {},
        "down": {"model": workload.down} if workload.down else {},
    }


def plan_record(nodes: list[str], plan: Plan, band_share: Floats, bandwidth_hz: float) -> RoundPlan:
    """`nodes` and `band_share` are those of the served."""
    return RoundPlan(
        eta=plan.eta,
        steps=int(plan.steps.max(initial=0)),
        f=dict(zip(nodes, plan.f_hz[plan.served].tolist(), strict=True)),
        p=dict(zip(nodes, plan.p_w[plan.served].tolist(), strict=True)),
        x=dict(zip(nodes, plan.relayed[plan.served].astype(int).tolist(), strict=True)),
        band_hz=dict(zip(nodes, (band_share * bandwidth_hz).tolist(), strict=True))
        if (band_share != 1).any()
        else None,
        uav_m=plan.uav_m,
    )
