"""Scoring a model on a node's test rows, and keeping it on the node."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fedlark_core.arrays import Float32s, Floats, Ints
from fedlark_core.errors import FedlarkError
from fedlark_core.results import Score
from fedlark_core.rows import Rows
from fedlark_core.trained_model import TrainedModel
from fedlark_edge.work import Node, SkipError, Work

_LEAST_PROBABILITY = 1e-7


def softmax(logits: Float32s) -> Floats:
    if not np.isfinite(logits).all():
        raise FedlarkError("the model has diverged (its outputs are not finite): lower the learning rate")
    shifted = np.exp(logits - logits.max(axis=1, keepdims=True), dtype=np.float64)
    shifted /= shifted.sum(axis=1, keepdims=True)
    return shifted


def predict(model: TrainedModel, rows: Rows) -> Floats:
    """Probabilities of the model's classes."""
    blueprint = model.blueprint
    return softmax(blueprint.architecture.logits(model.weights, blueprint.encoding.features(rows)))


def log_loss(probabilities: Floats, labels: Ints) -> float:
    """A label of -1 is a class that the model does not know, and so gave no probability."""
    of_truth = np.where(labels >= 0, probabilities[np.arange(len(labels)), labels], 0)
    return float(-np.log(np.maximum(of_truth, _LEAST_PROBABILITY)).mean())


def score(work: Work[Any], node: Node, probabilities: Floats, classes: Sequence[str]) -> Score:
    """Of predictions for the node's test rows, whose columns are `classes`."""
    test = node.rows.test
    position = {name: i for i, name in enumerate(classes)}
    labels = np.array([position.get(name, -1) for name in test.classes], np.int64)[test.labels]
    correct = probabilities.argmax(axis=1) == labels
    present = np.bincount(test.labels)
    recalls = np.bincount(test.labels, weights=correct)[present > 0] / present[present > 0]
    return Score(
        accuracy=float(correct.mean()),
        test_rows=len(test),
        balanced_accuracy=float(recalls.mean()),
        log_loss=log_loss(probabilities, labels),
    )


def score_model(work: Work[Any], node: Node, model: TrainedModel) -> Score:
    return score(work, node, predict(model, node.rows.test), model.blueprint.encoding.classes)


def model_key(run_id: str, method: str) -> str:
    return f"model/{run_id}/{method}"


def keep(work: Work[Any], node: Node, method: str, model: TrainedModel) -> None:
    """Stores the node's model for this run and method in its state. It never leaves the edge."""
    node.state.put(model_key(work.order.run_id, method), model.to_bytes())


def kept(work: Work[Any], node: Node, method: str) -> TrainedModel:
    blob = node.state.get(model_key(work.order.run_id, method))
    if blob is None:
        raise SkipError(f"it has no {method} model")
    return TrainedModel.from_bytes(blob)
