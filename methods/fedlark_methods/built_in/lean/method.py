"""The rounds."""

import math
from dataclasses import replace
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from fedlark_methods import api
from fedlark_methods.built_in.lean.pacing import REFERENCE, Pacer, Target

LOCAL_STEPS = 10
MOST_ROUNDS = 200
_LAST_CALL_SHARE = 0.1
"""A met target ends the run at once if every vehicle reported, and else when this much time is left."""


class Settings(api.Section):
    """With no target set, `lean` aims at the training loss that `bs-uav-dyni` reaches."""

    target_loss: float | None = Field(default=None, ge=1e-6, le=100)
    """Stop at this mean loss on the vehicles' training rows."""
    target_accuracy: float | None = Field(default=None, gt=0, le=1)
    """Stop at this accuracy on the vehicles' training rows."""
    update_bits: float | None = Field(default=2, ge=0.1, le=8)
    """Bits a weight in an upload. Unset, uploads are plain floats."""
    momentum: float = Field(default=0.6, ge=0, lt=1)
    """The share of the server's last move that it repeats, whenever that lowers the loss."""
    pace: float | None = Field(default=0.15, ge=0.001, le=5)
    """The step size is steered so that ln(loss) falls by this much a round. Unset, it only ever backs off."""
    correct_drift: bool = True
    """Cancel each vehicle's pull to its own labels, with gradients inferred from its last upload."""
    share_band: bool = False
    """Let the optimizer divide the vehicles' bands among them by need."""
    uav_speed_m_s: float = Field(default=0, ge=0, le=1e3)
    """Above 0, the optimizer moves the UAV between rounds, at up to this speed."""

    @model_validator(mode="after")
    def _one_target(self) -> Self:
        if self.target_loss is not None and self.target_accuracy is not None:
            raise ValueError("set target_loss or target_accuracy, not both")
        return self


class Server(api.State):
    model: api.TrainedModel
    velocity: api.Float32s
    variates: api.ControlVariates
    pacer: Pacer


@api.method("lean", settings=Settings, calls=[REFERENCE], ignores=["privacy", "alone", "update_bits"])
def lean(job: api.Job) -> api.Outcome:
    settings: Settings = job.settings
    start = job.new_model(api.survey(job))
    target, classes = (
        Target.of(job, settings.target_loss, settings.target_accuracy),
        len(start.encoding.classes),
    )
    guessing = api.Fit(math.log(classes), 1 / classes)
    pacer = Pacer(job.config.recipe.learning_rate, target.distance(guessing, job.nodes))
    variates = api.ControlVariates.of(job, start)
    state = Server(model=start, velocity=np.zeros_like(start.weights), variates=variates, pacer=pacer)
    workload, most_rounds = _workload(job, start), job.config.rounds or MOST_ROUNDS

    def workload_at(clock: api.Clock) -> api.Workload:
        return replace(workload, rounds=min(clock.rounds_done + state.pacer.rounds_left, most_rounds))

    for round_ in job.rounds(state, workload_at):
        if round_.plan.round_s > round_.clock.remaining_s * (1 + 1e-9):
            break
        _lean_round(job, round_, state, target)
    return _conclude(job, state.model, target)


def _lean_round(job: api.Job, round_: api.Round, state: Server, target: Target) -> None:
    settings: Settings = job.settings
    model, step_size, mixes, corrections = state.model, state.pacer.step_size, _mixes(settings), {}
    round_.spend_steps(len(mixes))
    if settings.correct_drift:
        own = state.variates.by_node()
        mean = api.aggregate(job, {node: own[node] for node in round_.steps})
        corrections = state.variates.corrections(round_.steps, mean)
    updates = round_.train(
        model, api.Recipe(learning_rate=step_size, momentum=0, batch_rows=None), corrections
    )
    if not updates:
        return
    steps, directions = dict(round_.steps), np.stack([api.aggregate(job, updates), state.velocity])
    task = api.MeasureFit(model=model, mixes=mixes, directions=directions)
    replies = round_.ask(task, layout={"fit": ("f4", (len(mixes), 2))}, check=api.check_fit)
    if not replies:
        return
    fits = api.pooled_fits(job, replies)
    best = int(np.argmin([fit.loss for fit in fits]))
    state.velocity = mixes[best] @ directions
    state.model = model.with_weights(model.weights + state.velocity)
    state.velocity[model.parameter_count :] = 0  # momentum could make a buffer, such as a variance, invalid
    state.variates.learn(updates, corrections, steps, step_size)
    if not best:
        state.variates.gradients[:] = 0

    round_.metrics |= {**fits[best]._asdict(), "step_size": step_size}
    distances = target.distance(fits[0], replies), target.distance(fits[best], replies)
    state.pacer = state.pacer.after(fits[0], fits[best], distances, settings.pace)
    left_s = round_.clock.remaining_s - round_.plan.round_s
    has_waited = len(replies) == len(job.nodes) or left_s < _LAST_CALL_SHARE * round_.clock.budget_s
    round_.is_last |= state.pacer.is_stuck or (state.pacer.distance <= 0 and has_waited)


def _mixes(settings: Settings) -> api.Float32s:
    """The candidates, as multiples of the mean update and of the last move."""
    return np.array([(0, 0), (1, 0), (1, settings.momentum)][: 3 if settings.momentum else 2], np.float32)


def _workload(job: api.Job, model: api.TrainedModel) -> api.Workload:
    """Each loss that a vehicle reports is planned and charged as a whole step."""
    settings: Settings = job.settings
    mixes = _mixes(settings)
    return job.federated(
        model,
        api.Recipe(batch_rows=None),
        steps=dict.fromkeys(job.nodes, (job.config.local_epochs or LOCAL_STEPS) + len(mixes)),
        up=api.quantizer(model, settings.update_bits),
        stops_moving=True,
        share_band=settings.share_band,
        uav_speed_m_s=settings.uav_speed_m_s,
    ).with_more_bytes(api.size_bytes(api.Fits(fit=mixes)))


def _conclude(job: api.Job, model: api.TrainedModel, target: Target) -> api.Outcome:
    outcome = job.evaluate(model, training_fit=True)
    fit = api.Fit(*np.array([outcome.train_loss, outcome.details["train_accuracy"]]).tolist())
    if target.accuracy is None:
        name, wanted, got = "loss", target.loss(job.nodes), fit.loss
    else:
        name, wanted, got = "accuracy", target.accuracy, fit.accuracy
    reached = target.distance(fit, job.nodes) <= 1e-6
    if not reached:
        job.note(f"lean did not reach its target: its training {name} is {got:.4g}, against {wanted:.4g}.")
    outcome.details |= {f"target_{name}": wanted, "reached_target": reached}
    return outcome
