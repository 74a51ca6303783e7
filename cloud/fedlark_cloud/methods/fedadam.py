"""FedAdam (Reddi et al., ICLR 2021, algorithm 2): the mean update drives Adam on the server."""

import numpy as np

from fedlark_cloud.aggregation import aggregate
from fedlark_cloud.job import Job, Outcome
from fedlark_cloud.registry import method
from fedlark_cloud.survey import survey

BETA_1, BETA_2, TAU = 0.9, 0.99, 1e-3


@method("fedadam")
def fedadam(job: Job) -> Outcome:
    recipe, rate = job.config.recipe, job.config.baselines.fedadam_rate
    model = job.new_model(survey(job, private=False))
    # Buffers, such as BatchNorm's statistics, have no gradient: they just take the mean.
    is_parameter = np.arange(len(model.weights)) < model.blueprint.architecture.parameter_count
    state = {
        "weights": model.weights,
        "m": np.zeros_like(model.weights),
        "v": np.full_like(model.weights, TAU**2),
    }
    for round_ in job.rounds(state, job.federated(model, recipe)):
        mean = aggregate(job, round_.train(model.with_weights(state["weights"]), recipe))
        state["m"] = BETA_1 * state["m"] + (1 - BETA_1) * mean
        state["v"] = BETA_2 * state["v"] + (1 - BETA_2) * mean**2
        step = rate * state["m"] / (np.sqrt(state["v"]) + TAU)
        state["weights"] = state["weights"] + np.where(is_parameter, step, mean)
    return job.evaluate(model.with_weights(state["weights"]))
