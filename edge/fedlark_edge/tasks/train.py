"""A round of plain federated training."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from fedlark_core.arrays import Float32s, Tensors
from fedlark_core.compression import Quantizer
from fedlark_core.messages import Reply
from fedlark_core.probabilities import softmax
from fedlark_core.tasks.basic import Train
from fedlark_core.tasks.packed import TrainPacked
from fedlark_core.training.trainer import Job, Trained
from fedlark_edge.error_feedback import pack_with_feedback
from fedlark_edge.scoring import log_loss
from fedlark_edge.work import Node, SkipError, Work, handles


@handles(Train)
def train(work: Work[Train]) -> Iterator[Reply]:
    task, weights = work.task, work.tensors["weights"]

    def prepare(node: Node) -> Job:
        x, y = work.encoded(node, task.blueprint.encoding).train
        if not len(y):
            raise SkipError("none of its training rows has a known class")
        return Job(weights, x, y, node.steps, work.seed(node), correction=node.tensors.get("correction"))

    def answer(node: Node, trained: Trained) -> Reply:
        upload: Tensors = {"update": trained.weights - weights}
        if isinstance(task, TrainPacked):
            quantizer = Quantizer(len(weights), task.blueprint.architecture.parameter_count, task.bits)
            upload["update"] = pack_with_feedback(work, node, quantizer, upload["update"])
        if task.monitor:
            upload["monitor"] = _monitor(work, node)
        return node.reply(upload, rows=trained.rows)

    return work.stacked(task.blueprint, task.recipe, prepare, answer)


@handles(TrainPacked)
def train_packed(work: Work[Any]) -> Iterable[Reply]:
    return train(work)


def _monitor(work: Work[Train], node: Node) -> Float32s:
    blueprint = work.task.blueprint
    encoded = work.encoded(node, blueprint.encoding)
    x, y = encoded.validation if len(encoded.validation.y) else encoded.train
    probabilities = softmax(blueprint.architecture.logits(work.tensors["weights"], x))
    return np.array([log_loss(probabilities, y), np.mean(probabilities.argmax(axis=1) == y)], np.float32)
