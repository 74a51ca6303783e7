"""SCAFFOLD (Karimireddy et al., ICML 2020, option II): control variates cancel each node's drift."""

from pydantic import Field

from fedlark_methods import api


class Settings(api.Section):
    rate: float = Field(default=0.05, gt=0, le=100)
    """SCAFFOLD's local step size. Its control variates assume plain SGD, so it does not use `recipe`'s."""


class Server(api.State):
    model: api.TrainedModel
    variates: api.ControlVariates


_IGNORED = ["privacy", "alone", "recipe.optimizer", "recipe.momentum", "recipe.learning_rate"]


@api.method("scaffold", settings=Settings, ignores=_IGNORED)
def scaffold(job: api.Job) -> api.Outcome:
    rate, start = job.settings.rate, job.new_model(api.survey(job))
    recipe = job.config.recipe.model_copy(update={"optimizer": "sgd", "momentum": 0.0, "learning_rate": rate})
    state = Server(model=start, variates=api.ControlVariates.of(job, start))
    for round_ in job.rounds(
        state, job.federated(start, recipe).with_more_bytes(0, down=start.weights.nbytes)
    ):
        corrections = state.variates.corrections(round_.steps, state.variates.gradients.mean(axis=0))
        updates = round_.train(state.model, recipe, corrections)
        state.variates.learn(updates, corrections, round_.steps, rate)
        state.model = state.model.with_weights(state.model.weights + api.aggregate(job, updates))
    return job.evaluate(state.model)
