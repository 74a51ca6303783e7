"""FedAdam (Reddi et al., ICLR 2021, algorithm 2): the mean update drives Adam on the server."""

from pydantic import Field

from fedlark_methods.api import Job, Outcome, Section, ServerAdam, State, TrainedModel, method, survey


class Settings(Section):
    rate: float = Field(default=0.02, gt=0, le=100)
    """FedAdam's step size on the server."""


class Server(State):
    model: TrainedModel
    adam: ServerAdam


@method("fedadam", settings=Settings, ignores=["privacy", "alone"])
def fedadam(job: Job) -> Outcome:
    recipe, start = job.config.recipe, job.new_model(survey(job))
    state = Server(model=start, adam=ServerAdam.of(start, betas=(0.9, 0.99), tau=1e-3))
    for round_ in job.rounds(state, job.federated(start, recipe)):
        mean = round_.average(state.model, recipe)
        state.model = state.adam.step(state.model, mean, job.settings.rate, round_.number)
    return job.evaluate(state.model)
