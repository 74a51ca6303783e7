"""The four published vehicle scenarios: surrogate-loss rounds (Yang et al., IEEE TWC 2021).

Vehicles upload their gradients g_k, and get back the mean g. Each then takes the planned steps on its own
loss less (g_k - xi g) . w, whose gradient starts out as xi g, and uploads its change.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from pydantic import Field

from fedlark_methods import api

SMOOTHNESS = 5.0
PUBLISHED_STEP_SIZE = 0.01


class Settings(api.Section):
    xi: float = Field(default=1.0, gt=0, le=1)
    """The weight of the mean gradient in each vehicle's local loss. The planned progress goes as 1 / xi."""
    freeze_resources: bool = False
    """The fixed-i scenarios also keep the first round's f and p, as in the slides, and pick only relays."""


class Gradient(api.Fits):
    gradient: api.Float32s


@api.task
def measure_gradient(node: api.Node, model: api.TrainedModel) -> Gradient:
    fit = model.fit(*node.examples(model.encoding)[0])
    return Gradient(gradient=node.gradient(model), fit=np.array(fit, np.float32))


def scenario(job: api.Job, uses_uav: bool, replans_steps: bool) -> api.Outcome:
    config = job.config
    recipe = api.Recipe(
        learning_rate=config.recipe.learning_rate, momentum=0, batch_rows=config.recipe.batch_rows
    )
    planning, model = _planning(job, recipe.learning_rate), job.new_model(api.survey(job))
    workload = job.federated(model, recipe, planning=planning, stops_moving=True, uses_uav=uses_uav)
    gradient = Gradient(gradient=model.weights[: model.parameter_count], fit=np.zeros(2, np.float32))
    # A node gets the model twice, and its correction.
    workload = workload.with_more_bytes(api.size_bytes(gradient), down=2 * api.size_bytes(gradient))
    state = {"weights": model.weights}
    if job.settings.freeze_resources and not replans_steps:
        bits = config.payload_bits or 8 * 2 * api.size_bytes(gradient)
        workload = replace(workload, scheduler=partial(_frozen, bits, config.radio.relay_delay_s))

    def workload_at(clock: api.Clock) -> api.Workload:
        if replans_steps or clock.last_rounds_left is None:
            return workload
        # With the round count held, each round's share of the progress, and so its steps, stay the same.
        return replace(workload, rounds=clock.rounds_done + clock.last_rounds_left - 1)

    for round_ in job.rounds(state, workload_at):
        state["weights"] = _surrogate_round(job, round_, model.with_weights(state["weights"]), recipe)
    return job.evaluate(model.with_weights(state["weights"]), training_fit=True)


def _surrogate_round(
    job: api.Job, round_: api.Round, model: api.TrainedModel, recipe: api.Recipe
) -> api.Float32s:
    parameters = model.parameter_count
    replies = round_.ask(
        measure_gradient(model),
        layout={"gradient": ("f4", (parameters,)), "fit": ("f4", (2,))},
        check=api.check_fit,
    )
    if not replies:
        return model.weights
    round_.metrics |= model.blueprint.named(api.pooled_fits(job, replies)[0])
    gradients = {node: reply.gradient for node, reply in replies.items()}
    mean, start = job.settings.xi * api.aggregate(job, gradients), model.weights.copy()
    if recipe.batch_rows is None:
        # Every vehicle's first step is along the mean, so the pass just made counts as that step.
        start[:parameters] -= recipe.learning_rate * mean
        round_.spend_steps(1)
    corrections = {node: mean - gradient for node, gradient in gradients.items()}
    return start + round_.average(model.with_weights(start), recipe, corrections)


def _frozen(upload_bits: float, relay_delay_s: float, view: api.View) -> api.Choice:
    """Each vehicle keeps its first f and p. Those whose upload it shortens most go through the UAV."""
    nodes, kept = view.top(view.luck), view.history
    f_hz, p_w = kept.f_hz[nodes], kept.p_w[nodes]
    gains = np.array([view.gain_bs, view.gain_uav])[:, nodes]
    with np.errstate(divide="ignore", invalid="ignore"):
        snr = gains / gains.max(axis=0) * view.snr[nodes] * p_w / view.devices.p_max_w[nodes]
        direct_s, relayed_s = upload_bits / (view.bandwidth_hz * np.log2(1 + snr))
        saved_s = np.nan_to_num(direct_s - relayed_s - relay_delay_s)
    relayed = (np.argsort(np.argsort(-saved_s, kind="stable")) < view.relay_slots) & (saved_s > 0)
    return api.Choice(nodes, f_hz, p_w, relayed=np.where(np.isnan(p_w), np.nan, relayed))


def _planning(job: api.Job, step: float) -> api.PlanningConfig:
    """Steps per halving go as 1 / (step (2 - L step)). The setting is their value at the published step."""
    if step >= 2 / SMOOTHNESS:
        raise api.FedlarkError(
            f"recipe.learning_rate = {step:g}: the planning bound needs less than {2 / SMOOTHNESS:g}"
        )
    ratio = PUBLISHED_STEP_SIZE * (2 - SMOOTHNESS * PUBLISHED_STEP_SIZE) / (step * (2 - SMOOTHNESS * step))
    usual = job.config.planning
    return usual.model_copy(
        update={
            "steps_per_halving": usual.steps_per_halving * ratio,
            "progress": usual.progress / job.settings.xi,
        }
    )


_IGNORED = [
    "privacy",
    "alone",
    *(f"recipe.{key}" for key in ("optimizer", "momentum", "weight_decay", "proximal")),
]
for _name in ("bs-fixedi", "bs-dyni", "bs-uav-fixedi", "bs-uav-dyni"):
    api.method(_name, settings=Settings, section="surrogate", ignores=_IGNORED)(
        partial(scenario, uses_uav="uav" in _name, replans_steps="dyni" in _name)
    )
