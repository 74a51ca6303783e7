"""Ditto (Li et al., ICML 2021): FedAvg, beside a model on each node that is pulled to the global one.

fedlark run --plugin examples/ditto.py --set methods=fedavg,ditto --sweep 'ditto.pull=[0.01, 0.1, 1]'
Deployed, give the same --plugin to `fedlark cloud` and to `fedlark edge`.
"""

from pydantic import BaseModel, Field

import fedlark
from fedlark import Node, Recipe, TrainedModel


class Settings(BaseModel):
    pull: float = Field(0.1, ge=0, description="Ditto's lambda: 0 is training alone, and more nears FedAvg.")


class Server(fedlark.State):
    model: TrainedModel


@fedlark.task
async def personalise(node: Node, shared: TrainedModel, recipe: Recipe, pull: float) -> None:
    own = shared.with_weights(node.state.get("weights", shared.weights))
    # `proximal` pulls to where these steps start, and the correction moves that pull to the global model.
    pulled = recipe.model_copy(update={"proximal": pull})
    own = await node.train(own, pulled, correction=pull * (own.weights - shared.weights), purpose="own")
    node.state["weights"] = own.weights


@fedlark.task
def score_personal(node: Node, shared: TrainedModel) -> fedlark.Score:
    own = shared.with_weights(node.state.get("weights", shared.weights))
    node.keep(own)
    return node.score(own)


@fedlark.method("ditto", settings=Settings)
def ditto(job: fedlark.Job) -> fedlark.Outcome:
    recipe, state = job.config.recipe, Server(model=job.new_model(fedlark.survey(job)))
    for round_ in job.rounds(state, job.federated(state.model, recipe, trainings=2)):
        round_.ask(personalise(state.model, recipe, job.settings.pull))
        state.model = state.model.with_weights(state.model.weights + round_.average(state.model, recipe))
    return fedlark.Outcome(scores=job.ask(score_personal(state.model)), model=state.model)


if __name__ == "__main__":
    print(fedlark.run(methods=["fedavg", "ditto"], settings={"data.nodes": 6, "ditto.pull": 0.05}))
