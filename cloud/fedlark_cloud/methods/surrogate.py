"""The four published vehicle scenarios: surrogate-loss rounds (Yang et al., IEEE TWC 2021).

Vehicles upload their gradients g_k, and get back the mean g. Each then takes the planned steps on its own
loss less (g_k - g) . w, whose gradient starts out as g, and uploads its change.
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
from fedlark_core.arrays import Float32s
from fedlark_core.config.radio import PlanningConfig
from fedlark_core.config.run import RunConfig
from fedlark_core.errors import FedlarkError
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
        workload.federated(job.session, config.recipe, gradient_bytes + update_bytes),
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
    mean = aggregate(job, gradients)

    # Every vehicle's first step is along the mean, so the pass just made counts as that step.
    start = model.weights.copy()
    start[:parameters] -= recipe.learning_rate * mean
    round_.spend_steps(1)
    corrections = {node: mean - gradient for node, gradient in gradients.items()}
    return start + aggregate(job, round_.train(model.with_weights(start), recipe, corrections))


def _planning(config: RunConfig) -> PlanningConfig:
    """Steps per halving go as 1 / (step (2 - L step)). The setting is their value at the published step."""
    recipe, step = config.recipe, config.recipe.learning_rate
    if recipe.optimizer != "sgd" or recipe.momentum or recipe.weight_decay or recipe.batch_rows:
        raise FedlarkError(
            "the published scenarios take plain full-batch steps: of recipe, set only learning_rate"
        )
    if step >= 2 / SMOOTHNESS:
        raise FedlarkError(
            f"recipe.learning_rate = {step:g}: the planning bound needs less than {2 / SMOOTHNESS:g}"
        )
    ratio = PUBLISHED_STEP_SIZE * (2 - SMOOTHNESS * PUBLISHED_STEP_SIZE) / (step * (2 - SMOOTHNESS * step))
    return config.planning.model_copy(update={"steps_per_halving": config.planning.steps_per_halving * ratio})


method("bs-fixedi", "vehicles")(partial(scenario, uses_uav=False, replans_steps=False))
method("bs-dyni", "vehicles")(partial(scenario, uses_uav=False, replans_steps=True))
method("bs-uav-fixedi", "vehicles")(partial(scenario, uses_uav=True, replans_steps=False))
method("bs-uav-dyni", "vehicles")(partial(scenario, uses_uav=True, replans_steps=True))
