"""The four published vehicle scenarios: surrogate-loss rounds (Yang et al., IEEE TWC 2021).

Vehicles upload their gradients g_k, and get back the mean g. Each then takes the planned steps on its own
loss less (g_k - xi g) . w, whose gradient starts out as xi g, and uploads its change.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from fedlark_cloud import road, workload
from fedlark_cloud.aggregation import aggregate
from fedlark_cloud.asking import NoFacts, Question
from fedlark_cloud.job import Job, Outcome
from fedlark_cloud.registry import method
from fedlark_cloud.rounds import Round
from fedlark_cloud.scheduling import Clock
from fedlark_cloud.workload import Workload
from fedlark_core import codec
from fedlark_core.arrays import Float32s, Tensors
from fedlark_core.config.radio import PlanningConfig
from fedlark_core.config.run import RunConfig
from fedlark_core.errors import FedlarkError
from fedlark_core.planning import Links, Plan
from fedlark_core.tasks.vehicles import MeasureGradient
from fedlark_core.trained_model import TrainedModel

SMOOTHNESS = 5.0
PUBLISHED_STEP_SIZE = 0.01


def scenario(job: Job, uses_uav: bool, replans_steps: bool) -> Outcome:
    config, planning = job.config, _planning(job.config)
    model = road.first_model(job)
    gradient = np.zeros(model.blueprint.architecture.parameter_count, np.float32)
    gradient_bytes = len(codec.encode({"gradient": gradient, "fit": np.zeros(2, np.float32)}))
    update_bytes = workload.train_bytes(model, config.update_bits, config.monitor)
    work = replace(
        workload.federated(job.account, config.recipe, gradient_bytes + update_bytes),
        planning=planning,
        stops_moving=True,
        radio=config.radio if uses_uav else config.radio.model_copy(update={"relay_slots": 0}),
    )

    def workload_at(clock: Clock) -> Workload:
        if replans_steps or clock.last_rounds_left is None:
            return work
        # With the round count held, each round's share of the progress, and so its steps, stay the same.
        return replace(work, rounds=clock.rounds_done + clock.last_rounds_left - 1)

    state = {"weights": model.weights}
    if config.vehicles.freeze_resources and not replans_steps:
        work = replace(work, amend=partial(_frozen, state, list(job.nodes)))
    for round_ in job.rounds(state, workload_at):
        state["weights"] = _surrogate_round(job, round_, model.with_weights(state["weights"]))
    outcome, _ = road.conclude(job, model.with_weights(state["weights"]))
    return outcome


def _surrogate_round(job: Job, round_: Round, model: TrainedModel) -> Float32s:
    recipe, parameters = job.config.recipe, model.blueprint.architecture.parameter_count
    layout = {"gradient": (road.FLOAT32, (parameters,)), "fit": (road.FLOAT32, (2,))}
    task = MeasureGradient(blueprint=model.blueprint)
    answers = round_.ask(Question(task, NoFacts, {"weights": model.weights}, {}, layout, road.check_fit))
    if not answers:
        return model.weights
    round_.metrics |= road.Fit(*road.pooled(job, answers, "fit").tolist())._asdict()
    gradients = {answer.node: answer.tensors["gradient"] for answer in answers}
    mean = job.config.vehicles.xi * aggregate(job, gradients)
    start = model.weights.copy()
    if recipe.batch_rows is None:
        # Every vehicle's first step is along the mean, so the pass just made counts as that step.
        start[:parameters] -= recipe.learning_rate * mean
        round_.spend_steps(1)
    corrections = {node: mean - gradient for node, gradient in gradients.items()}
    return start + aggregate(job, round_.train(model.with_weights(start), recipe, corrections))


def _frozen(state: Tensors, everyone: list[str], nodes: list[str], links: Links, plan: Plan) -> Plan:
    """Each vehicle keeps its first f and p. Those whose upload it shortens most go through the UAV."""
    kept, index = state.setdefault("f_and_p", np.zeros((2, len(everyone)))), np.searchsorted(everyone, nodes)
    kept[:, index] = np.where(kept[:, index] > 0, kept[:, index], [plan.f_hz, plan.p_w])
    f_hz, p_w = kept[:, index] * plan.served
    with np.errstate(divide="ignore", invalid="ignore"):
        direct_s, relayed_s = (
            links.payload_bits / (links.bandwidth_hz * np.log2(1 + gain * p_w / links.noise_w))
            for gain in (links.gain_bs, links.gain_uav)
        )
        saved_s = np.nan_to_num(direct_s - relayed_s - links.relay_delay_s)
    relayed = np.zeros(len(nodes), bool)
    relayed[np.argsort(-saved_s, kind="stable")[: links.relay_slots]] = True
    return replace(plan, f_hz=f_hz, p_w=p_w, relayed=relayed & (saved_s > 0))


def _planning(config: RunConfig) -> PlanningConfig:
    """Steps per halving go as 1 / (step (2 - L step)). The setting is their value at the published step."""
    recipe, step = config.recipe, config.recipe.learning_rate
    if recipe.optimizer != "sgd" or recipe.momentum or recipe.weight_decay or recipe.proximal:
        raise FedlarkError(
            "the published scenarios take plain steps: of recipe, set only learning_rate and batch_rows"
        )
    if step >= 2 / SMOOTHNESS:
        raise FedlarkError(
            f"recipe.learning_rate = {step:g}: the planning bound needs less than {2 / SMOOTHNESS:g}"
        )
    ratio = PUBLISHED_STEP_SIZE * (2 - SMOOTHNESS * PUBLISHED_STEP_SIZE) / (step * (2 - SMOOTHNESS * step))
    planning = config.planning
    scaled = {
        "steps_per_halving": planning.steps_per_halving * ratio,
        "progress": planning.progress / config.vehicles.xi,
    }
    return planning.model_copy(update=scaled)


method("bs-fixedi", "vehicles")(partial(scenario, uses_uav=False, replans_steps=False))
method("bs-dyni", "vehicles")(partial(scenario, uses_uav=False, replans_steps=True))
method("bs-uav-fixedi", "vehicles")(partial(scenario, uses_uav=True, replans_steps=False))
method("bs-uav-dyni", "vehicles")(partial(scenario, uses_uav=True, replans_steps=True))
