"""Scoring a model on a node's test rows, and keeping it on the node."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from fedlark_core.arrays import Floats, Ints
from fedlark_core.probabilities import softmax
from fedlark_core.results import Score
from fedlark_core.rows import Rows
from fedlark_core.trained_model import TrainedModel
from fedlark_edge.predict.kept import model_key
from fedlark_edge.privacy.counts import noisy
from fedlark_edge.work import Node, SkipError, Work

_LEAST_PROBABILITY = 1e-7


def predict(model: TrainedModel, rows: Rows) -> Floats:
    """Probabilities of the model's classes."""
    blueprint = model.blueprint
    return softmax(blueprint.architecture.logits(model.weights, blueprint.encoding.features(rows)))


def log_loss(probabilities: Floats, labels: Ints) -> float:
    """A label of -1 is a class that the model does not know, and so gave no probability."""
    of_truth = np.where(labels >= 0, probabilities[np.arange(len(labels)), labels], 0)
    return float(-np.log(np.maximum(of_truth, _LEAST_PROBABILITY)).mean())


def score(node: Node, probabilities: Floats, classes: Sequence[str]) -> Score:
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


def _private_score(work: Work[Any], node: Node, model: TrainedModel) -> Score:
    """A DP release, if the model owes nothing to the node's rows but through other such releases.

    Outputs that overflow are just wrong answers here, since a failure would betray the row.
    """
    encoding, test, allowance = model.blueprint.encoding, node.rows.test, work.allowance
    logits = model.blueprint.architecture.logits(model.weights, encoding.features(test))
    counts = np.bincount(logits.argmax(axis=1) == encoding.labels(test), minlength=2)
    noise = allowance.score_noise * allowance.count_sensitivity
    wrong, correct = np.maximum(noisy(counts, noise, work.secure_stream(node, "score")), 0)
    accuracy = correct / (correct + wrong) if correct + wrong else 0.5
    made = Score(accuracy=accuracy, test_rows=node.rows.sizes[2], noisy=True).model_dump_json().encode()
    series, step = work.series(f"score/{work.order.stage}"), hashlib.sha256(work.order.payload).hexdigest()
    return Score.model_validate_json(node.state.release(series, allowance.score_cost, made, step))


def score_model(work: Work[Any], node: Node, model: TrainedModel) -> Score:
    if work.is_private:
        return _private_score(work, node, model)
    return score(node, predict(model, node.rows.test), model.blueprint.encoding.classes)


def keep(work: Work[Any], node: Node, method: str, model: TrainedModel) -> None:
    """Stores the node's model for this run and method in its state. It never leaves the edge."""
    node.state.put(model_key(work.order.run_id, method), model.to_bytes())


def kept(work: Work[Any], node: Node, method: str) -> TrainedModel:
    blob = node.state.get(model_key(work.order.run_id, method))
    if blob is None:
        raise SkipError(f"it has no {method} model")
    return TrainedModel.from_bytes(blob)
