"""The rounds."""

import math
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from fedlark_methods import api
from fedlark_methods.built_in.lean import pacing, turns
from fedlark_methods.built_in.lean.local import Order, Step, batch_rows, lean_step, probe_rows

LOCAL_STEPS = 16
MOST_ROUNDS = 200
_SERVER_RATE, _LAST_RATE = 2.0, 1.25
"""Nodes pull apart, so their mean is short. The last step is shorter, as no round follows to correct it."""
_STEP_SIZE, _LONGEST_STEP = 2.8, 0.2
"""Over the root of the number of inputs, and at most."""
_WOBBLE_SHARE, _SETBACK_SHARE = 0.02, 0.15
"""A step that undoes this much of the gain halves the step size, or is taken back."""
_MOST_SETBACKS = 6
_AVERAGING = 1 / 3
"""Rounding errors cancel in the mean, so bits a weight fall as this power of the number of nodes."""
_LEAST_BYTES = 300
"""Headers cost about this much, so a smaller budget would save little."""


class Settings(api.Section, extra="ignore"):  # Runs of format 1 also have `pace`.
    tolerance: float = Field(default=0.05, gt=0, le=1)
    """Stop when the last third of the rounds moved the validation loss by under this share of its fall."""
    target_loss: float | None = Field(default=None, ge=1e-6, le=100)
    """Stop at this mean loss on all nodes' training rows instead."""
    target_accuracy: float | None = Field(default=None, gt=0, le=1)
    """Stop at this accuracy on all nodes' training rows instead."""
    update_bits: float | None = Field(default=0.7, ge=0.1, le=8)
    """Bits a weight in an upload of 10 nodes; fewer for more nodes, more for a tiny model. Unset, floats."""
    downlink_bits: float | None = Field(default=1.0, ge=0.1, le=8)
    """Bits a weight in the model's change; at least 4 to a node that missed the last. Unset, floats."""
    nodes: int | None = Field(default=None, ge=1, le=100_000)
    """How many nodes train. More than 24 take turns. Unset, at most 200, or 3 in 4 of a large fleet."""
    momentum: float = Field(default=0.6, ge=0, lt=1)
    """Of the local steps."""
    correct_drift: bool = True
    """Each node cancels its pull to its own rows, unless they take turns."""
    share_band: bool = False
    """Let the optimizer divide the nodes' bands among them by need."""
    uav_speed_m_s: float = Field(default=0, ge=0, le=1e3)
    """Above 0, the optimizer moves the UAV between rounds, at up to this speed."""

    @model_validator(mode="after")
    def _one_target(self) -> Self:
        if self.target_loss is not None and self.target_accuracy is not None:
            raise ValueError("set target_loss or target_accuracy, not both")
        return self

    @property
    def has_target(self) -> bool:
        return self.target_loss is not None or self.target_accuracy is not None

    def is_met(self, fit: api.Fit) -> bool:
        return fit.loss <= (self.target_loss or 0) or fit.accuracy >= (self.target_accuracy or math.inf)


class Server(api.State):
    model: api.TrainedModel
    checked: api.Float32s
    """The latest weights whose loss is known."""
    losses: api.Floats
    """(rounds, nodes), less the rounds that were setbacks."""
    step_size: float
    setbacks: int = 0
    has_stepped: bool = False
    lead: turns.Lead | None = None
    """Where nodes take turns."""


_IGNORED = [
    key for key in api.ROUND_KEYS if key not in ("rounds", "local_epochs", "local_steps", "aggregation")
]


@api.method("lean", settings=Settings, ignores=["privacy", "alone", "survey", *_IGNORED])
def lean(job: api.Job) -> api.Outcome:
    settings: Settings = job.settings
    if settings.target_accuracy and job.config.data.is_regression:
        raise api.RefusedError("lean.target_accuracy needs classes: set lean.target_loss")
    start = job.new_model(api.survey(job, brief=True))
    step_size = min(_STEP_SIZE / math.sqrt(start.encoding.example.floats), _LONGEST_STEP)
    state = Server(
        model=start, checked=start.weights, losses=np.zeros((0, len(job.nodes))), step_size=step_size
    )
    count = min(settings.nodes or turns.cohort_size(job, start), len(job.nodes))
    if settings.has_target:
        count = len(job.nodes)
    elif count > turns.MOST_TOGETHER:
        state.lead = turns.Lead.at(start.weights)
    workload = _workload(job, start, count, takes_turns=state.lead is not None)
    foreseen = 24 if settings.has_target or state.lead else 8

    def workload_at(clock: api.Clock) -> api.Workload:
        """The deadline is spread over more rounds than will probably be needed."""
        return replace(
            workload, rounds=min(max(foreseen, 2 * clock.rounds_done + 2), job.config.rounds or MOST_ROUNDS)
        )

    for round_ in job.rounds(state, workload_at):
        if round_.plan.round_s > round_.clock.remaining_s * (1 + 1e-9) and job.config.deadline_s:
            break
        _lean_round(job, round_, state)
    last_codec = _codec(start, settings.downlink_bits and 2 * settings.downlink_bits)
    return _with_target(job, job.evaluate(state.model, training_fit=settings.has_target, down=last_codec))


def _lean_round(job: api.Job, round_: api.Round, state: Server) -> None:
    settings: Settings = job.settings
    model = state.model.with_weights(state.lead.weights) if state.lead else state.model
    up, down, reducer = round_.workload.up, round_.workload.down, job.reducer()
    rate = _SERVER_RATE if state.has_stepped and settings.correct_drift else None
    order = Order(
        step_size=round(state.step_size, 6),
        momentum=settings.momentum,
        server_rate=rate,
        setbacks=state.setbacks,
        keeps_drift=state.lead is None,
        is_exact=settings.has_target,
    )
    replies = round_.updates(
        *(lean_step(model, order), model, reducer),
        up={"update": up} if up else {},
        down={"model": down} if down else {},
        check=_check,
    )
    state.has_stepped = False
    if not replies:
        return
    fit = api.Fit(*job.pooled({node: reply.fit for node, reply in replies.items()}).tolist())
    round_.metrics |= {**model.blueprint.named(fit), "step_size": state.step_size}
    losses = np.vstack(
        [state.losses, [replies[node].fit[0] if node in replies else np.nan for node in job.nodes]]
    )
    if state.lead:
        _step_in_turns(job, round_, state, state.lead, losses, reducer.result())
    else:
        _step_together(job, round_, state, fit, losses, reducer.result())


def _step_in_turns(
    job: api.Job, round_: api.Round, state: Server, lead: turns.Lead, losses: api.Floats, update: api.Float32s
) -> None:
    if pacing.has_blown_up(losses):
        _take_back(round_, state)
        state.lead = turns.Lead.at(state.checked)
        return
    state.checked, state.losses = state.model.weights, losses
    state.model = lead.step(update, state.model)
    round_.is_last |= pacing.have_turns_settled(losses, _rows(job), job.settings.tolerance)


def _step_together(
    job: api.Job, round_: api.Round, state: Server, fit: api.Fit, losses: api.Floats, update: api.Float32s
) -> None:
    settings: Settings = job.settings
    model, rows = state.model, _rows(job)
    if (undone := pacing.undone_share(losses, rows)) > _SETBACK_SHARE:
        _take_back(round_, state)
        state.losses = state.losses[:-1]
        return
    state.checked, state.losses, state.has_stepped = model.weights, losses, True
    if not settings.has_target:
        round_.is_last |= pacing.has_settled(losses, rows, settings.tolerance)
    elif settings.is_met(fit) and (
        not np.isnan(losses[-1]).any() or round_.clock.remaining_s < round_.clock.budget_s / 10
    ):
        state.model, round_.is_last = round_.delivered(model), True
        return
    if undone > _WOBBLE_SHARE:
        state.step_size /= 2
    # A buffer, such as a variance, could become invalid if it moved beyond the nodes' mean.
    rates = np.where(
        np.arange(len(model.weights)) < model.parameter_count,
        _LAST_RATE if round_.is_last else _SERVER_RATE,
        1,
    )
    state.model = model.with_weights((model.weights + rates * update).astype(np.float32))


def _take_back(round_: api.Round, state: Server) -> None:
    state.model = state.model.with_weights(state.checked)
    state.step_size, state.setbacks = state.step_size / 3, state.setbacks + 1
    round_.is_last |= state.setbacks >= _MOST_SETBACKS


def _rows(job: api.Job) -> api.Floats:
    return np.array([own.train_rows for own in job.nodes.values()], float)


def _check(node: str, reply: Step) -> None:
    if not (reply.fit[0] >= 0 and 0 <= reply.fit[1] <= 1):
        raise api.FedlarkError("it reported an impossible loss or accuracy")


def _workload(job: api.Job, model: api.TrainedModel, count: int, takes_turns: bool) -> api.Workload:
    settings: Settings = job.settings
    steps, forward = (
        job.config.local_steps
        or job.config.local_epochs
        or (turns.LOCAL_STEPS if takes_turns else LOCAL_STEPS),
        api.row_flops(model.blueprint).forward,
    )
    return job.federated(
        model,
        api.Recipe(),
        steps=dict.fromkeys(job.nodes, steps),
        step_rows={node: batch_rows(own.train_rows, steps) for node, own in job.nodes.items()},
        other_flops={node: forward * probe_rows(own, settings.has_target) for node, own in job.nodes.items()},
        scheduler=partial(turns.next_nodes, count) if takes_turns or count < len(job.nodes) else None,
        keeps_nodes=not takes_turns,
        up=_codec(model, settings.update_bits and settings.update_bits * (10 / count) ** _AVERAGING),
        down=_codec(model, settings.downlink_bits),
        stops_moving=True,
        share_band=settings.share_band,
        uav_speed_m_s=settings.uav_speed_m_s,
    ).with_more_bytes(api.SCORE_BYTES // 2, down=api.SCORE_BYTES // 2)


def _codec(model: api.TrainedModel, bits: float | None) -> api.Codec | None:
    return api.quantizer(
        model, bits and round(min(max(bits, 8 * _LEAST_BYTES / model.parameter_count), 8), 2)
    )


def _with_target(job: api.Job, outcome: api.Outcome) -> api.Outcome:
    settings: Settings = job.settings
    if settings.has_target:
        fit = api.Fit(*np.array([outcome.train_loss, outcome.details.get("train_accuracy", 0)]).tolist())
        name, wanted = (
            ("loss", settings.target_loss) if settings.target_loss else ("accuracy", settings.target_accuracy)
        )
        reached = settings.is_met(api.Fit(fit.loss - 1e-6, fit.accuracy + 1e-6))
        if not reached:
            job.note(
                f"lean did not reach its target: its training {name} is {getattr(fit, name):.4g}, "
                f"against {wanted:.4g}."
            )
        outcome.details |= {f"target_{name}": wanted, "reached_target": reached}
    return outcome
