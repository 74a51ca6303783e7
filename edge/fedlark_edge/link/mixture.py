"""What the network's outputs mean: a mixture of logistic distributions for the SINR of the next frame.

A frame fails if the SINR is below its MCS's threshold. The chance of that is the mixture's distribution
function at the threshold, so it rises with the MCS whatever the weights are. With d the threshold less the
anchor, in dB:

    chance(d) = sum over parts of share * logistic(slope * (d - centre))

Outputs of zero give a sound prior: most of the weight at the anchor, and some a burst below it.
"""

import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from fedlark_core.arrays import Floats

OUTPUTS = 5
"""Two centres, two slopes, and the share of the first part."""
_CENTRE_DB = 4.0  # for an output of 1
_PRIOR = (0.125, -0.75, -0.6, -0.6, 0.5)
_STEEPEST_PER_DB = 4.0
_HALF = np.array(0.5)
_LEAST_LIKELIHOOD = 1e-3  # An outcome that nothing explains must not move the model far.

Array = Any
"""Of numpy or torch, whichever `xp` is, and ending in (outputs, rows)."""


def _parts(xp: ModuleType, outputs: Array) -> tuple[Array, Array, Array]:
    """Each part's centre, its slope as a share of the steepest, and its share of the whole."""
    outputs = (
        outputs[..., :OUTPUTS, :] + xp.asarray(_PRIOR, dtype=outputs.dtype, device=outputs.device)[:, None]
    )
    squashed = 0.5 + 0.5 * xp.tanh(outputs[..., 2:, :])
    share = squashed[..., 2:, :]
    return _CENTRE_DB * outputs[..., :2, :], squashed[..., :2, :], xp.concatenate([share, 1 - share], -2)


def chances(outputs: Array, demands_db: Array) -> tuple[Floats, Floats]:
    """Each row's chance of an error, and its rise with each dB. `demands_db` ends in (1, rows)."""
    centres_db, steepness, shares = _parts(np, outputs)
    slopes = _STEEPEST_PER_DB * steepness
    each = 0.5 + 0.5 * np.tanh(slopes * (demands_db - centres_db) / 2)
    return (shares * each).sum(-2), (shares * each * (1 - each) * slopes).sum(-2)


def gradient(xp: ModuleType, outputs: Array, targets: Array) -> Array:
    """Of each row's log loss in its outputs. The targets are d, then 1 for an error or -1 for none."""
    centres_db, steepness, shares = _parts(xp, outputs)
    slopes = _STEEPEST_PER_DB * steepness * targets[..., 1:2, :]
    z = slopes * (targets[..., :1, :] - centres_db)
    each = 0.5 + 0.5 * xp.tanh(z / 2)
    blame = shares * each
    blame = blame / (blame[..., :1, :] + blame[..., 1:, :] + _LEAST_LIKELIHOOD)
    pull = blame * (1 - each)
    of_share = shares[..., :1, :] * blame[..., 1:, :] - shares[..., 1:, :] * blame[..., :1, :]
    return xp.concatenate([_CENTRE_DB * pull * slopes, 2 * pull * z * (steepness - 1), 2 * of_share], -2)


class Curve:
    """`chances` for one row and every MCS, in the fewest calls into numpy."""

    def __init__(self, thresholds_db: Sequence[float]) -> None:
        self._thresholds_and_ones = np.array([thresholds_db, np.ones(len(thresholds_db))])

    def __call__(self, outputs: Sequence[float], anchor_db: float) -> Floats:
        share = 0.25 + 0.25 * math.tanh(outputs[4] + _PRIOR[4])
        lines = []
        for part in (0, 1):
            slope = _STEEPEST_PER_DB / 4 * (1 + math.tanh(outputs[2 + part] + _PRIOR[2 + part]))
            lines.append((slope, -slope * (anchor_db + _CENTRE_DB * (outputs[part] + _PRIOR[part]))))
        parts = np.tanh(np.array(lines).dot(self._thresholds_and_ones))
        found: Floats = share * parts[0]
        found += (0.5 - share) * parts[1]
        found += _HALF
        return found
