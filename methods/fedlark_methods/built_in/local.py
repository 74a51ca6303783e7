"""The baseline that federation must beat: each node trains a fresh model on its own rows and scaling."""

import statistics
from typing import Any

from fedlark_methods import api

_SIZED_NODES = 3


class Own(api.Section):
    """What a node makes its model from."""

    spec: api.ModelSpec
    wishes: api.Wishes
    classes: tuple[str, ...] | None
    categories: dict[str, tuple[str, ...]]

    def blueprint(self, node: api.Node) -> api.Blueprint:
        encoding = api.fit_encoding(node.rows.train, self.wishes, self.classes, self.categories)
        return api.Blueprint(spec=self.spec, encoding=encoding)


@api.method("local", ignores=[*api.ROUND_KEYS, "privacy"])
def local(job: api.Job) -> api.Outcome:
    config = job.config
    own = Own(
        spec=config.model,
        wishes=api.Wishes.of(config),
        classes=config.data.classes,
        categories=config.data.categories,
    )
    return job.scored_round(train_alone(own, config.alone.recipe), job.alone(**_sized(job, own)))


def _sized(job: api.Job, own: Own) -> dict[str, Any]:
    """The cloud never sees these models, so a few nodes say what theirs cost."""
    counts = job.ask(count_flops(own), "sizing the model", list(job.nodes)[:_SIZED_NODES], is_sample=True)
    return {"row_flops": min(max(statistics.median(counts.values()), 1), 1e13)} if counts else {}


@api.task(level="sums")
def count_flops(node: api.Node, own: Own) -> float:
    return api.row_flops(own.blueprint(node)).training


@api.task(level="sums")
async def train_alone(node: api.Node, own: Own, recipe: api.Recipe) -> api.Score:
    """It is above level `private`: one training row can change every prediction, so the score betrays it."""
    start = own.blueprint(node).initial(node.seed("initial"))
    model = await node.train(start, recipe, validation=node.examples(start.encoding)[1])
    node.keep(model)
    return node.score(model)
