"""A round of DP-SGD (Abadi et al., CCS 2016), within the node's budget and recorded in its ledger."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fedlark_core import codec
from fedlark_core.messages import Reply
from fedlark_core.tasks.private import Budget, TrainPrivately
from fedlark_core.training.trainer import DpSgd, Job, Trained
from fedlark_edge.privacy.accountant import Cost, affordable_steps, gaussian
from fedlark_edge.privacy.budget import method_noise, survey_cost, training_series
from fedlark_edge.work import Examples, Node, SkipError, Work, handles

_RATES_PER_HALVING = 4
"""Calibrated sampling rates are rounded to this grid, so that nodes of like size share one calibration."""


@handles(TrainPrivately)
def train_privately(work: Work[TrainPrivately]) -> Iterator[Reply]:
    task, weights, privacy = work.task, work.tensors["weights"], work.config.privacy
    task.blueprint.architecture.check_private()
    series, step = training_series(work.order.run_id, work.order.stage), str(work.order.round)
    repeats = {node.id: sent for node in work.nodes if (sent := node.state.released(series, step))}

    def spent(node: Node) -> Cost:
        return survey_cost(privacy) + node.state.spent(series)

    def affordable(so_far: Cost, each: Cost, wanted: int) -> int:
        if privacy.noise_multiplier is not None:
            return wanted
        return affordable_steps(privacy.epsilon, privacy.delta, so_far, each, wanted)

    def prepare(node: Node) -> Job:
        noise, rate = _mechanism(work, node)
        steps = affordable(spent(node), gaussian(noise, rate), node.steps)
        if not steps:
            raise SkipError(f"it has spent its epsilon of {privacy.epsilon:g}")
        node.state.check_cap(gaussian(noise, rate) * steps)
        x, y = _examples(work, node)
        dp_sgd = DpSgd(noise, rate, privacy.clip, work.secure_stream(node))
        return Job(weights, x, y, steps, work.seed(node), privacy=dp_sgd)

    def release(node: Node, trained: Trained) -> Reply:
        upload = codec.encode({"update": trained.weights - weights, "rows": np.array(trained.rows)})
        cost = gaussian(*_mechanism(work, node)) * trained.steps
        return send(node, node.state.release(series, cost, upload, step))

    def send(node: Node, released: bytes) -> Reply:
        noise, rate = _mechanism(work, node)
        so_far, tensors = spent(node), codec.decode(released)
        budget = Budget(noise_multiplier=noise, is_spent=not affordable(so_far, gaussian(noise, rate), 1))
        rows = int(tensors.pop("rows"))
        return node.reply(tensors, budget, rows, so_far.epsilon(privacy.delta))

    yield from (send(node, repeats[node.id]) for node in work.nodes if node.id in repeats)
    fresh = replace(work, nodes=[node for node in work.nodes if node.id not in repeats])
    yield from fresh.stacked(task.blueprint, task.recipe, prepare, release)


def _mechanism(work: Work[TrainPrivately], node: Node) -> tuple[float, float]:
    """The node's noise multiplier and sampling rate, which are the same in every round."""
    task, privacy, rows = work.task, work.config.privacy, len(node.rows.train)
    rate = min((task.recipe.batch_rows or rows) / rows, 1.0)
    if privacy.noise_multiplier is not None:
        return privacy.noise_multiplier, rate
    rate = 2 ** (math.floor(_RATES_PER_HALVING * math.log2(rate)) / _RATES_PER_HALVING)
    steps = (task.expected_steps or node.steps) * math.ceil(task.expected_rounds)
    return method_noise(privacy, steps, rate), rate


def _examples(work: Work[TrainPrivately], node: Node) -> Examples:
    """Rows of a class too rare to have been named count as the first class: dropping them would show."""
    encoding, rows = work.task.blueprint.encoding, node.rows.train
    labels = encoding.labels(rows)
    if (labels >= 0).all():
        return work.encoded(node, encoding).train
    return Examples(encoding.features(rows), np.maximum(labels, 0))
