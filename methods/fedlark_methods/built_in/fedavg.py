"""FedAvg (McMahan et al., AISTATS 2017): nodes train the global model, and it moves by their mean.

FedProx (Li et al., MLSys 2020) adds mu/2 |w - w_global|^2 to each node's loss.
"""

from pydantic import Field

from fedlark_methods.api import Job, Outcome, Recipe, Section, method, survey


@method("fedavg", ignores=["privacy", "alone"])
def fedavg(job: Job, recipe: Recipe | None = None) -> Outcome:
    recipe = recipe or job.config.recipe
    model = job.new_model(survey(job))
    state = {"weights": model.weights}
    for round_ in job.rounds(state, job.federated(model, recipe)):
        state["weights"] = state["weights"] + round_.average(model.with_weights(state["weights"]), recipe)
    return job.evaluate(model.with_weights(state["weights"]))


class Settings(Section):
    mu: float = Field(default=0.01, gt=0, le=1000)
    """The strength of FedProx's pull to the global model."""


@method("fedprox", settings=Settings, ignores=["privacy", "alone", "recipe.proximal"])
def fedprox(job: Job) -> Outcome:
    return fedavg(job, job.config.recipe.model_copy(update={"proximal": job.settings.mu}))
