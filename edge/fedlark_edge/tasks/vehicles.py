"""What a vehicle measures on its own training rows."""

from collections.abc import Iterator

import numpy as np

from fedlark_core.arrays import Float32s
from fedlark_core.messages import Reply
from fedlark_core.tasks.vehicles import Classes, MeasureFit, MeasureGradient, MeasurePixels
from fedlark_core.trained_model import Blueprint
from fedlark_core.training.loss import row_losses
from fedlark_core.training.trainer import gradients
from fedlark_edge.work import Examples, Node, Work, handles


@handles(MeasurePixels)
def measure_pixels(work: Work[MeasurePixels]) -> Iterator[Reply]:
    def answer(node: Node) -> Reply:
        rows = node.rows.train
        moments = np.stack([rows.values.mean(axis=0), rows.values.var(axis=0)])
        return node.reply({"moments": moments}, Classes(names=rows.classes))

    return work.each(answer)


@handles(MeasureFit)
def measure_fit(work: Work[MeasureFit]) -> Iterator[Reply]:
    blueprint, tensors = work.task.blueprint, work.tensors
    candidates = tensors["weights"][None]
    if "mixes" in tensors:
        candidates = candidates + tensors["mixes"] @ tensors["directions"]

    def answer(node: Node) -> Reply:
        examples = work.encoded(node, blueprint.encoding).train
        fit = np.stack([_fit(blueprint, weights, examples) for weights in candidates])
        return node.reply({"fit": fit}, rows=len(candidates) * len(examples.y))

    return work.each(answer)


@handles(MeasureGradient)
def measure_gradient(work: Work[MeasureGradient]) -> Iterator[Reply]:
    blueprint, weights = work.task.blueprint, work.tensors["weights"]

    def answer(node: Node) -> Reply:
        examples = work.encoded(node, blueprint.encoding).train
        [(_, gradient)] = gradients(blueprint.architecture, weights, [examples])
        upload = {"gradient": gradient, "fit": _fit(blueprint, weights, examples)}
        return node.reply(upload, rows=len(examples.y))

    return work.each(answer)


def _fit(blueprint: Blueprint, weights: Float32s, examples: Examples) -> Float32s:
    """The loss is not clipped, or a wildly overconfident model could pass for a good one."""
    logits = blueprint.architecture.logits(weights, examples.x)
    accuracy = np.mean(logits.argmax(axis=1) == examples.y)
    return np.array([row_losses(logits, examples.y).mean(), accuracy], np.float32)
