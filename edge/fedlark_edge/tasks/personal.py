"""A node's side of `personal`: adapting the shared model to its own rows."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fedlark_core.arrays import Float32s, Floats
from fedlark_core.errors import FedlarkError
from fedlark_core.messages import Reply
from fedlark_core.tasks.personal import Adapt
from fedlark_core.trained_model import TrainedModel
from fedlark_core.training.loss import row_losses
from fedlark_core.training.trainer import Job
from fedlark_edge.scoring import keep, score_model
from fedlark_edge.work import Examples, Node, Work, handles


class _Leg(NamedTuple):
    step_share: float
    rate_factor: float
    recency_power: float


_LEGS = (_Leg(1 / 15, 1, 1), _Leg(2 / 15, 1, 1), _Leg(4 / 15, 1.5, 2), _Leg(8 / 15, 2.5, 3))
"""Adapting passes five stops: the shared model, then the end of each leg, ever closer to the newest rows."""
_PRIOR = np.array([0.15, 0.3, 0.35, 0.15, 0.05])
"""Each stop's weight before any validation row is seen."""
_EVIDENCE = 0.2
"""What a validation row counts for. Neighbouring rows are far from independent, so it is well below 1."""
_BATCH_NODES = 16
"""Nodes adapted at a time, which bounds the memory for their stops and resampled rows."""


@handles(Adapt)
def adapt(work: Work[Adapt]) -> Iterator[Reply]:
    for start in range(0, len(work.nodes), _BATCH_NODES):
        yield from _adapt_batch(replace(work, nodes=work.nodes[start : start + _BATCH_NODES]))


def _adapt_batch(work: Work[Adapt]) -> Iterator[Reply]:
    """Goes the way twice: on the training rows, to judge the stops; and with the validation rows, to use."""
    blueprint, ready, rows = work.task.blueprint, [], {}
    for node in work.nodes:
        try:
            rows[node.id] = work.encoded(node, blueprint.encoding)
            ready.append(node)
        except FedlarkError as error:
            yield node.decline(error)
    trial, trial_rows = _stops(work, {node.id: (node, rows[node.id].train) for node in ready})
    known = {node.id: (node, _joined(*rows[node.id])) for node in ready}
    final, final_rows = _stops(work, known)

    def answer(node: Node) -> Reply:
        x, y = rows[node.id].validation
        losses = [row_losses(blueprint.architecture.logits(stop, x), y).sum() for stop in trial[node.id]]
        model = TrainedModel(blueprint, blend(final[node.id], np.array(losses, np.float64)))
        keep(work, node, work.task.method, model)
        return node.reply(
            facts=score_model(work, node, model), rows=trial_rows[node.id] + final_rows[node.id]
        )

    yield from replace(work, nodes=ready).each(answer)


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
    return Examples(rows.x[picks], rows.y[picks])


def _joined(earlier: Examples, later: Examples) -> Examples:
    return Examples(np.concatenate([earlier.x, later.x]), np.concatenate([earlier.y, later.y]))


def _stops(
    work: Work[Adapt], tables: dict[str, tuple[Node, Examples]]
) -> tuple[dict[str, list[Float32s]], dict[str, int]]:
    """Each node's weights at every stop, for half of its planned steps, and the rows that this processed."""
    settings = work.config.personal
    stops = {name: [work.tensors["weights"]] for name in tables}
    processed = dict.fromkeys(tables, 0)
    for leg, (share, rate, power) in enumerate(_LEGS):
        jobs = []
        for name, (node, rows) in tables.items():
            steps = int(share * node.steps / 2)
            count = min(steps * (settings.tuning.batch_rows or len(rows.y)), 3 * len(rows.y))
            x, y = favour_recent(rows, count, settings.recency**power)
            jobs.append(Job(stops[name][-1], x, y, steps, work.seed(node, f"leg/{leg}")))
        recipe = settings.tuning.model_copy(update={"learning_rate": rate * settings.tuning.learning_rate})
        for name, trained in zip(tables, work.train(work.task.blueprint, recipe, jobs), strict=True):
            stops[name].append(trained.weights)
            processed[name] += trained.rows
    return stops, processed
