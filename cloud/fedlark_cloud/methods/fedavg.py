"""FedAvg (McMahan et al., AISTATS 2017): nodes train the global model, and it moves by their mean."""

from fedlark_cloud.aggregation import aggregate
from fedlark_cloud.job import Job, Outcome
from fedlark_cloud.registry import method
from fedlark_cloud.survey import survey
from fedlark_core.config.model import Recipe


@method("fedavg")
def fedavg(job: Job, recipe: Recipe | None = None) -> Outcome:
    recipe = recipe or job.config.recipe
    model = job.new_model(survey(job, private=False))
    state = {"weights": model.weights}
    for round_ in job.rounds(state, job.federated(model, recipe)):
        updates = round_.train(model.with_weights(state["weights"]), recipe)
        state["weights"] = state["weights"] + aggregate(job, updates)
    return job.evaluate(model.with_weights(state["weights"]))
