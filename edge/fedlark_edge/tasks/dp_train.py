"""A round of DP-SGD (Abadi et al., CCS 2016), within the node's budget and recorded in its ledger."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fedlark_core import codec
from fedlark_core.config.privacy import CAP_DELTA
from fedlark_core.messages import Reply
from fedlark_core.tasks.private import Budget, CheckBudget, TrainPrivately
from fedlark_core.training.trainer import DpSgd, Job, Trained
from fedlark_edge.privacy.accountant import Cost, affordable_steps, dp_sgd_step, gaussian
from fedlark_edge.work import Node, SkipError, Work, handles

_RATES_PER_HALVING = 4
"""Calibrated sampling rates are rounded to this grid, so that nodes of like size share one calibration."""


@handles(CheckBudget)
def check_budget(work: Work[CheckBudget]) -> Iterator[Reply]:
    task, allowance, noise = work.task, work.allowance, work.config.privacy.noise_multiplier

    def answer(node: Node) -> Reply:
        if node.state.cap is None:
            return node.reply()
        own = gaussian(allowance.own_noise)
        if noise is not None and task.epochs is not None:
            rate = _sample_rate(node, task.batch_rows)
            own = dp_sgd_step(noise, rate, allowance.reach) * (task.epochs * math.ceil(1 / rate))
        node.state.check_cap(allowance.set_aside - node.state.spent(work.series("survey")) + own)
        return node.reply()

    return work.each(answer)


@handles(TrainPrivately)
def train_privately(work: Work[TrainPrivately]) -> Iterator[Reply]:
    task, weights, privacy, allowance = (
        work.task,
        work.tensors["weights"],
        work.config.privacy,
        work.allowance,
    )
    task.blueprint.architecture.check_private()
    series, step = work.series(work.order.stage), str(work.order.round)
    repeats = {node.id: sent for node in work.nodes if (sent := node.state.released(series, step))}

    def each_step(node: Node) -> Cost:
        return dp_sgd_step(*_mechanism(work, node), allowance.reach)

    def affordable(node: Node, wanted: int) -> int:
        """Within the method's target, and leaving enough under the cap for the score."""
        if privacy.noise_multiplier is None:
            so_far = allowance.set_aside + node.state.spent(series)
            wanted = affordable_steps(privacy.epsilon, privacy.delta, so_far, each_step(node), wanted)
        if node.state.cap is not None and wanted:
            in_all = allowance.score_cost + node.state.spent()
            wanted = affordable_steps(node.state.cap, CAP_DELTA, in_all, each_step(node), wanted)
        return wanted

    def prepare(node: Node) -> Job:
        if privacy.noise_multiplier is not None and not node.state.spent(series).rdp.any():
            node.state.check_cap(allowance.score_cost + each_step(node) * _expected_steps(task, node))
        if not (steps := affordable(node, node.steps)):
            raise SkipError("it has spent its privacy budget")
        noise, rate = _mechanism(work, node)
        dp_sgd = DpSgd(noise, rate, privacy.clip, work.secure_stream(node), node.rows.sizes[0])
        x, y = work.encoded(node, task.blueprint.encoding).train
        return Job(weights, x, y, steps, work.seed(node), privacy=dp_sgd)

    def release(node: Node, trained: Trained) -> Reply:
        upload = codec.encode({"update": trained.weights - weights, "rows": np.array(trained.rows)})
        return send(node, node.state.release(series, each_step(node) * trained.steps, upload, step))

    def send(node: Node, released: bytes) -> Reply:
        tensors = codec.decode(released)
        budget = Budget(noise_multiplier=_mechanism(work, node)[0], is_spent=not affordable(node, 1))
        rows = int(tensors.pop("rows"))
        return node.reply(tensors, budget, rows, work.epsilon(node, work.order.stage))

    yield from (send(node, repeats[node.id]) for node in work.nodes if node.id in repeats)
    fresh = replace(work, nodes=[node for node in work.nodes if node.id not in repeats])
    yield from fresh.stacked(task.blueprint, task.recipe, prepare, release)


def _sample_rate(node: Node, batch_rows: int | None) -> float:
    rows = node.rows.sizes[0]
    return min((batch_rows or rows) / rows, 1.0)


def _expected_steps(task: TrainPrivately, node: Node) -> int:
    return (task.expected_steps or node.steps) * math.ceil(task.expected_rounds)


def _mechanism(work: Work[TrainPrivately], node: Node) -> tuple[float, float]:
    """The node's noise multiplier and sampling rate, which are the same in every round."""
    rate = _sample_rate(node, work.task.recipe.batch_rows)
    if (fixed := work.config.privacy.noise_multiplier) is not None:
        return fixed, rate
    rate = 2 ** (math.floor(_RATES_PER_HALVING * math.log2(rate)) / _RATES_PER_HALVING)
    return work.allowance.step_noise(_expected_steps(work.task, node), rate), rate
