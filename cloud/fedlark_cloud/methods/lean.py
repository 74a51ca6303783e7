"""lean: reach a training target by the deadline, planning from the measured rate of progress.

A round has one packed upload a vehicle. The vehicles then report the loss of the model as it was, moved by
their mean update, and moved with momentum too; the best is kept, so a step that was too long does no harm.
Drift is cancelled as in SCAFFOLD (Karimireddy et al., ICML 2020), which needs no upload of its own.
"""

import math
from dataclasses import replace

import numpy as np

from fedlark_cloud import road, workload
from fedlark_cloud.aggregation import aggregate
from fedlark_cloud.job import Job, Outcome
from fedlark_cloud.pacing import Pacer, Target
from fedlark_cloud.registry import method
from fedlark_cloud.rounds import Round
from fedlark_cloud.scheduling import Clock
from fedlark_cloud.workload import Workload
from fedlark_core import codec
from fedlark_core.arrays import Float32s, Tensors
from fedlark_core.config.model import Recipe
from fedlark_core.trained_model import TrainedModel

LOCAL_STEPS = 10
MOST_ROUNDS = 200
_LAST_CALL_SHARE = 0.1
"""A met target ends the run at once if every vehicle reported, and else when this much time is left."""


@method("lean", "vehicles")
def lean(job: Job) -> Outcome:
    config, model, target = job.config, road.first_model(job), Target.of(job)
    classes = len(model.blueprint.encoding.classes)
    guessing = road.Fit(math.log(classes), 1 / classes)
    state: Tensors = {
        "weights": model.weights,
        "velocity": np.zeros_like(model.weights),
        "gradients": np.zeros((len(job.nodes), model.blueprint.architecture.parameter_count), np.float32),
        "pacer": np.array(Pacer(config.recipe.learning_rate, target.distance(guessing, job.nodes))),
    }
    work, most_rounds = _workload(job, model), config.rounds or MOST_ROUNDS

    def workload_at(clock: Clock) -> Workload:
        forecast = clock.rounds_done + Pacer(*state["pacer"].tolist()).rounds_left
        return replace(work, rounds=min(forecast, most_rounds))

    for round_ in job.rounds(state, workload_at):
        if round_.schedule.plan.round_s > round_.clock.remaining_s * (1 + 1e-9):
            round_.is_last = True
        else:
            _lean_round(job, round_, model.with_weights(state["weights"]), state, target)
    return _conclude(job, model.with_weights(state["weights"]), target)


def _lean_round(job: Job, round_: Round, model: TrainedModel, state: Tensors, target: Target) -> None:
    pacer, mixes = Pacer(*state["pacer"].tolist()), _mixes(job)
    round_.spend_steps(len(mixes))
    move, gradients = _train(job, round_, model, state["gradients"], pacer.step_size)
    if not round_.steps:
        return
    directions = np.stack([move, state["velocity"]])
    answers = round_.ask(road.fit_question(model, {"mixes": mixes, "directions": directions}))
    if not answers:
        return
    fits = [road.Fit(*fit) for fit in road.pooled(job, answers, "fit").tolist()]
    best = int(np.argmin([fit.loss for fit in fits]))
    velocity = mixes[best] @ directions
    state["weights"] = model.weights + velocity
    velocity[gradients.shape[1] :] = 0  # momentum could make a buffer, such as a variance, invalid
    state["velocity"] = velocity
    state["gradients"] = gradients if best else np.zeros_like(gradients)

    round_.metrics |= {**fits[best]._asdict(), "step_size": pacer.step_size}
    distances = target.distance(fits[0], answers.good), target.distance(fits[best], answers.good)
    pacer = pacer.after(fits[0], fits[best], distances, job.config.lean.pace)
    state["pacer"] = np.array(pacer)
    left_s = round_.clock.remaining_s - round_.schedule.plan.round_s
    has_waited = len(answers) == len(job.nodes) or left_s < _LAST_CALL_SHARE * round_.clock.budget_s
    round_.is_last |= pacer.is_stuck or (pacer.distance <= 0 and has_waited)


def _train(
    job: Job, round_: Round, model: TrainedModel, gradients: Float32s, step_size: float
) -> tuple[Float32s, Float32s]:
    """The mean update, and each vehicle's mean gradient as its update implies."""
    row = {node: i for i, node in enumerate(job.nodes)}
    corrections = {}
    if job.config.lean.correct_drift:
        mean = aggregate(job, {node: gradients[row[node]] for node in round_.steps})
        corrections = {node: mean - gradients[row[node]] for node in round_.steps}
    updates = round_.train(model, Recipe(learning_rate=step_size, momentum=0, batch_rows=None), corrections)
    gradients = gradients.copy()
    for node in corrections.keys() & updates.keys():
        implied = -updates[node][: gradients.shape[1]] / (round_.steps[node] * step_size)
        gradients[row[node]] = implied - corrections[node]
    return aggregate(job, updates), gradients


def _mixes(job: Job) -> Float32s:
    """The candidates, as multiples of the mean update and of the last move."""
    momentum = job.config.lean.momentum
    return np.array([(0, 0), (1, 0), (1, momentum)][: 3 if momentum else 2], np.float32)


def _workload(job: Job, model: TrainedModel) -> Workload:
    """Each loss that a vehicle reports is planned and charged as a whole step."""
    config, mixes = job.config, _mixes(job)
    report_bytes = len(codec.encode({"fit": mixes}))
    return Workload(
        upload_bytes=workload.train_bytes(model, config.lean.update_bits, config.monitor) + report_bytes,
        step_rows={node: summary.train_rows for node, summary in job.nodes.items()},
        steps=dict.fromkeys(job.nodes, (config.local_epochs or LOCAL_STEPS) + len(mixes)),
        participation=config.participation,
        update_bits=config.lean.update_bits,
        stops_moving=True,
        share_band=config.lean.share_band,
        uav_speed_m_s=config.lean.uav_speed_m_s,
    )


def _conclude(job: Job, model: TrainedModel, target: Target) -> Outcome:
    outcome, fit = road.conclude(job, model)
    if target.accuracy is None:
        name, wanted, got = "loss", target.loss(job.nodes), fit.loss
    else:
        name, wanted, got = "accuracy", target.accuracy, fit.accuracy
    reached = target.distance(fit, job.nodes) <= 1e-6
    missed = f"lean did not reach its target: its training {name} is {got:.4g}, against {wanted:.4g}."
    return replace(
        outcome,
        details={**outcome.details, f"target_{name}": wanted, "reached_target": reached},
        notes=outcome.notes if reached else (*outcome.notes, missed),
    )
