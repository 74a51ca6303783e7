"""Whether a new model may replace the one that a node serves."""

import zlib
from datetime import UTC, datetime
from typing import Literal, NamedTuple

import numpy as np

from fedlark_core.arrays import Floats, Tensors
from fedlark_core.errors import FedlarkError
from fedlark_core.learning.trained_model import TrainedModel
from fedlark_core.rows import Rows
from fedlark_core.wire.serving import Shelved
from fedlark_edge.serving.learner import of_known_class
from fedlark_edge.serving.network import forward_pass
from fedlark_edge.serving.recent import newest

LEAST_OUTCOMES = 30
_MOST_LOSS = 16.0
"""Of one row, and so of a class that the model does not know."""
_STANDARD_ERRORS = 2
_MOST_SLACK = 0.1
"""However few the rows, a loss that is higher by this share is worse."""
_SHUFFLES = 8
_DIGESTED_CELLS = 256
_WITNESSES, _LEAST_WITNESSES, _CONTRADICTED_SHARE = 256, 20, 0.8


class Verdict(NamedTuple):
    is_admitted: bool
    reason: str
    loss: float | None = None
    present_loss: float | None = None

    def entry(self, run: str, method: str, origin: Literal["own", "fleet"] = "own") -> Shelved:
        return Shelved(
            run=run,
            method=method,
            added_at=datetime.now(UTC),
            origin=origin,
            verdict="admitted" if self.is_admitted else "held back",
            reason=self.reason,
            loss=self.loss,
            present_loss=self.present_loss,
        )


def row_losses(model: TrainedModel, rows: Rows, shuffles: int = 0) -> Floats:
    """The same loss for every model: log loss, or squared error over the labels' variance.

    With `shuffles`, their mean when so many times each row is given another's label.
    """
    encoding, count = model.encoding, len(rows)
    outputs = forward_pass(model)(encoding.features(rows)[:])
    orders = [np.random.default_rng(seed).permutation(count) for seed in range(shuffles)] or [
        np.arange(count)
    ]
    with np.errstate(all="ignore"):
        if encoding.classes:
            by_class = np.logaddexp.reduce(outputs, axis=1, keepdims=True) - outputs
            by_class, y = np.column_stack([by_class, np.full(count, np.inf)]), encoding.labels(rows)
            losses = [by_class[np.arange(count), y[order]] for order in orders]
        else:
            values, variance = encoding.predictions(outputs, rows), rows.labels.var(axis=0, dtype=np.float64)
            variance[variance == 0] = 1
            losses = [(np.square(values - rows.labels[order]) / variance).mean(axis=1) for order in orders]
    return np.asarray(np.fmin(losses, _MOST_LOSS).mean(axis=0), np.float64)


def _beyond_noise(differences: Floats) -> float:
    return float(_STANDARD_ERRORS * differences.std() / np.sqrt(len(differences)))


def is_worse(losses: Floats, others: Floats) -> bool:
    return bool((losses - others).mean() > min(_beyond_noise(losses - others), _MOST_SLACK * others.mean()))


def compare(model: TrainedModel, present: TrainedModel, rows: Rows, what: str) -> Verdict:
    """`what` names the rows."""
    losses = row_losses(model, rows)
    try:
        others = row_losses(present, rows)
    except FedlarkError:
        return Verdict(True, "the present model cannot read the newest rows", float(losses.mean()))
    worse = is_worse(losses, others)
    reason = f"{'worse' if worse else 'no worse'} than the present model on the newest {len(rows):,} {what}"
    return Verdict(not worse, reason, float(losses.mean()), float(others.mean()))


def is_worse_than_chance(model: TrainedModel, rows: Rows) -> bool:
    """As is a model that has learned the labels the wrong way round."""
    excess = row_losses(model, rows) - row_losses(model, rows, _SHUFFLES)
    return bool(excess.mean() > _beyond_noise(excess) + 1e-6)


def can_read(model: TrainedModel, rows: Rows) -> bool:
    try:
        model.encoding.features(newest([rows], 1))
    except FedlarkError:
        return False
    return bool(len(of_known_class(model.encoding, rows)))


def witnesses(rows: Rows) -> Tensors:
    """Digests of the newest rows with their labels, by which a later run can know them again."""
    return _digests(rows[-_WITNESSES:])


def holds_any(rows: Rows, earlier: Tensors) -> bool:
    return bool(earlier) and bool(np.isin(_digests(rows)["cells"], earlier["cells"]).any())


def contradicts(rows: Rows, earlier: Tensors) -> bool:
    """Whether most of the same rows now have other labels, which no change in the link can cause."""
    if not earlier:
        return False
    now = _digests(rows)
    _, here, there = np.intersect1d(now["cells"], earlier["cells"], assume_unique=True, return_indices=True)
    changed = now["labels"][here] != earlier["labels"][there]
    return len(changed) >= _LEAST_WITNESSES and bool(changed.mean() > _CONTRADICTED_SHARE)


def _digests(rows: Rows) -> Tensors:
    """Of the rows whose cells no other has."""
    digests = np.zeros(len(rows), np.uint64)
    values = rows.values if rows.ends is None else rows.values[rows.ends]
    flat = np.ascontiguousarray(values).view(np.float32).reshape(len(rows), -1)
    for column in (
        np.nan_to_num(flat[:, :: flat.shape[1] // _DIGESTED_CELLS + 1], nan=-1e38).view(np.uint32).T
    ):
        digests = (digests + column) * np.uint64(0x9E3779B97F4A7C15)
    cells, first, counts = np.unique(digests, return_index=True, return_counts=True)
    names = np.array([zlib.crc32(name.encode(errors="replace")) for name in rows.classes], np.int64)
    labels = rows.labels[first[counts == 1]]
    return {"cells": cells[counts == 1], "labels": labels[:, 0] if rows.form.targets else names[labels]}
