"""The baseline that federation must beat: each node trains a fresh model on its own rows and scaling."""

from typing import Literal

from fedlark_methods import api


@api.method("local", ignores=[*api.ROUND_KEYS, "privacy"])
def local(job: api.Job) -> api.Outcome:
    config = job.config
    task = train_alone(
        config.model, config.alone.recipe, config.scaling, config.data.classes, config.data.categories
    )
    return job.scored_round(task, job.alone())


@api.task
async def train_alone(
    node: api.Node,
    spec: api.ModelSpec,
    recipe: api.Recipe,
    scaling: Literal["robust", "standard"],
    classes: tuple[str, ...] | None,
    categories: dict[str, tuple[str, ...]],
) -> api.Score:
    """It is above level `private`: one training row can change every prediction, so the score betrays it."""
    encoding = api.fit_encoding(node.rows.train, scaling, classes, categories)
    start = api.Blueprint(spec=spec, encoding=encoding).initial(node.seed("initial"))
    model = await node.train(start, recipe, validation=node.examples(encoding)[1])
    node.keep(model)
    return node.score(model)
