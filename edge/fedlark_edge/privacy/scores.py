"""Test metrics with noise. Outputs that overflow are just wrong, since a failure would betray the row."""

import math

import numpy as np

from fedlark_core.arrays import Float32s
from fedlark_core.learning.encoding import Encoding
from fedlark_core.rows import Rows
from fedlark_core.secure_random import SecureStream
from fedlark_edge.privacy.counts import noisy

MOST_DEVIATIONS = 3
"""A row's error counts as at most this many of the target's surveyed deviations."""


def noisy_metrics(
    encoding: Encoding, outputs: Float32s, rows: Rows, noise: float, stream: SecureStream
) -> dict[str, float]:
    """`noise` is the deviation for sums that one changed row moves by the root of 2, as it does counts."""
    if not encoding.targets:
        counts = np.bincount(outputs.argmax(axis=1) == encoding.labels(rows), minlength=2)
        wrong, correct = np.maximum(noisy(counts, noise, stream), 0)
        return {"accuracy": correct / (correct + wrong) if correct + wrong else 0.5}
    most = MOST_DEVIATIONS * math.sqrt(np.mean([scale.width**2 for scale in encoding.targets]))
    with np.errstate(all="ignore"):
        misses = np.fmin(np.abs(encoding.predictions(outputs, rows) - rows.labels) / most, 1)
    # A row adds 1 and two numbers from 0 to 1, or nothing, so it moves the sums by up to the root of 3.
    sums = np.array([len(rows), misses.mean(axis=1).sum(), (misses**2).mean(axis=1).sum()])
    count, absolute, squared = noisy(sums, noise * math.sqrt(3 / 2), stream)
    mae, mse = np.clip(np.array([absolute, squared]) / max(count, 1), 0, 1)
    return {"rmse": most * math.sqrt(mse), "mae": most * mae}
