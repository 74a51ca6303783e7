"""SCAFFOLD (Karimireddy et al., ICML 2020, option II): control variates cancel each node's drift.

A node's new variate follows from its update, so the cloud keeps them all and nothing more is uploaded.
"""

import numpy as np

from fedlark_cloud.aggregation import aggregate
from fedlark_cloud.job import Job, Outcome
from fedlark_cloud.registry import method
from fedlark_cloud.survey import survey


@method("scaffold")
def scaffold(job: Job) -> Outcome:
    rate = job.config.baselines.scaffold_rate
    recipe = job.config.recipe.model_copy(update={"optimizer": "sgd", "momentum": 0.0, "learning_rate": rate})
    model = job.new_model(survey(job, private=False))
    row = {node: i for i, node in enumerate(job.nodes)}
    state = {"weights": model.weights, "variates": np.zeros((len(row), len(model.weights)), np.float32)}
    for round_ in job.rounds(state, job.federated(model, recipe)):
        variates = state["variates"]
        mean = variates.mean(axis=0)
        corrections = {node: mean - variates[row[node]] for node in round_.steps}
        updates = round_.train(model.with_weights(state["weights"]), recipe, corrections)
        for node, update in updates.items():
            variates[row[node]] = -corrections[node] - update / (round_.steps[node] * rate)
        state["weights"] = state["weights"] + aggregate(job, updates)
    return job.evaluate(model.with_weights(state["weights"]))
