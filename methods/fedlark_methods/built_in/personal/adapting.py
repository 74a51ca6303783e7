"""A node's side of `personal`: adapting the shared model to its own rows."""

from typing import NamedTuple

import numpy as np

from fedlark_methods.api import Examples, Float32s, Floats, Node, Recipe, Score, TrainedModel, task


class _Leg(NamedTuple):
    step_share: float
    rate_factor: float
    recency_power: float


_LEGS = (_Leg(1 / 15, 1, 1), _Leg(2 / 15, 1, 1), _Leg(4 / 15, 1.5, 2), _Leg(8 / 15, 2.5, 3))
"""Fine-tuning goes in four legs, each favouring the newest rows more. The shared model and the model after
each leg are the five stops, which are then blended.
"""
_PRIOR = np.array([0.15, 0.3, 0.35, 0.15, 0.05])
"""Each stop's weight before any validation row is seen."""
STOPS = len(_PRIOR)
_EVIDENCE = 0.2
"""What a validation row counts for. Neighbouring rows are far from independent, so it is well below 1."""
_BATCH_NODES = 16
"""Nodes adapted at a time, which bounds the memory for their stops and resampled rows."""


@task(level="sums", batch_nodes=_BATCH_NODES)
async def adapt(node: Node, shared: TrainedModel, tuning: Recipe, recency: float) -> Score:
    """Goes the way twice: on the training rows, to judge the stops; and with the validation rows, to use."""
    training, validation = node.examples(shared.encoding)
    trial = await _stops(node, shared, training, tuning, recency)
    final = await _stops(node, shared, training.joined(validation), tuning, recency)
    objective, encoding = shared.blueprint.objective, shared.encoding
    losses = np.array(
        [objective.row_losses(node.outputs(stop, validation.x), validation.y) for stop in trial], np.float64
    )
    if losses.size and (encoding.targets or encoding.objective):
        # Only a log loss is a likelihood. Any other has a scale of its own, which differs from node to node.
        losses /= 2 * max(np.abs(losses[0]).mean(), 1e-30)
    model = shared.with_weights(blend([stop.weights for stop in final], losses.sum(axis=1)))
    node.keep(model)
    return node.score(model, online=True)


def blend(stops: list[Float32s], summed_losses: Floats) -> Float32s:
    """The stops' mean, each weighted by its prior and its tempered likelihood. A diverged one is left out."""
    weights = np.array(stops)
    sound = np.isfinite(summed_losses) & np.isfinite(weights).all(axis=1)
    if not sound.any():
        return stops[0]
    losses = summed_losses[sound]
    shares = _PRIOR[sound] * np.exp(-_EVIDENCE * (losses - losses.min()))
    return np.asarray(shares / shares.sum() @ weights[sound], np.float32)


def favour_recent(rows: Examples, count: int, recency: float) -> Examples:
    """`count` rows at even steps of a weight that grows `recency`-fold from the first row to the last."""
    if not len(rows.y):
        return rows
    cumulative = np.cumsum(np.geomspace(1, recency, len(rows.y)))
    picks = cumulative.searchsorted((np.arange(count) + 0.5) / max(count, 1) * cumulative[-1])
    return rows.picked(picks)


async def _stops(
    node: Node, shared: TrainedModel, rows: Examples, tuning: Recipe, recency: float
) -> list[TrainedModel]:
    """The model at every stop, for half of the planned steps."""
    stops = [shared]
    for leg, (share, rate, power) in enumerate(_LEGS):
        steps = int(share * node.steps / 2)
        count = min(steps * (tuning.batch_rows or len(rows.y)), 3 * len(rows.y))
        recipe = tuning.model_copy(update={"learning_rate": rate * tuning.learning_rate})
        drawn = favour_recent(rows, count, recency**power)
        stops.append(
            await node.train(stops[-1], recipe, drawn, steps=steps, purpose=f"leg/{leg}")
            if count
            else stops[-1]
        )
    return stops
