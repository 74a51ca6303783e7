"""Counts with Gaussian noise: histograms, names that nobody declared, and test scores."""

from collections.abc import Mapping

import numpy as np
from scipy.special import ndtri

from fedlark_core.arrays import Bools, Floats, Ints
from fedlark_core.results import Score
from fedlark_core.secure_random import SecureStream
from fedlark_edge.privacy.accountant import gaussian
from fedlark_edge.state import NodeState

SCORE_NOISE_ROWS = 10.0
"""The deviation of the noise on a count of correct test rows. Alone it costs an epsilon of 0.38."""


def noisy(counts: Floats | Ints, noise: float, stream: SecureStream) -> Floats:
    """Adds Gaussian noise and rounds, since a float's low bits can betray what was added (Mironov, 2012)."""
    return np.rint(counts + noise * stream.normal(counts.shape))


def frequent_names(
    counts: Mapping[str, float], noise: float, failure: float, stream: SecureStream
) -> dict[str, float]:
    """The names whose noisy count is so high that a name in a single row gets there with chance `failure`."""
    names = sorted(counts)
    released = noisy(np.array([counts[name] for name in names]), noise, stream)
    threshold = 1.5 - noise * ndtri(failure)
    return {name: float(count) for name, count in zip(names, released, strict=True) if count > threshold}


def private_score(state: NodeState, series: str, correct: Bools, stream: SecureStream) -> Score:
    """A test score as a DP release, recorded in the ledger.

    The model must owe nothing to the node's rows but through DP releases, as one from the cloud does.
    Otherwise a single training row could change every prediction, and this noise would not hide it.
    """
    (count,) = noisy(np.array([correct.sum()]), SCORE_NOISE_ROWS, stream)
    score = Score(accuracy=float(np.clip(count / max(len(correct), 1), 0, 1)), test_rows=len(correct))
    sent = state.release(series, gaussian(SCORE_NOISE_ROWS), score.model_dump_json().encode())
    return Score.model_validate_json(sent)
