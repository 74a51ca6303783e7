"""Renyi DP accounting, on Opacus's analysis. Neighbouring datasets differ by one row, added or removed."""

import math
import warnings
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from fedlark_core.arrays import Floats

ORDERS = (
    1.25,
    1.5,
    1.75,
    2,
    2.5,
    3,
    3.5,
    4,
    5,
    6,
    7,
    8,
    9,
    10,
    12,
    14,
    16,
    20,
    24,
    32,
    48,
    64,
    128,
    256,
    512,
)
"""Ledgers store one number for each of these, so changing them changes the state format."""

_NOISE_STEP = 1.01
"""Calibrated noise is a power of this: at most 1% above the least, and nodes share cached curves."""
_NOISE_POWERS = range(-120, 1400)
"""Noise multipliers from 0.3 to a million."""


@dataclass(frozen=True, eq=False)
class Cost:
    """The privacy loss of some releases. Costs compose by adding."""

    rdp: Floats = field(default_factory=lambda: np.zeros(len(ORDERS)))
    """The Renyi divergence at each of `ORDERS`."""
    failure: float = 0.0
    """The chance of an event that the curve does not cover. It is taken out of delta."""

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.rdp + other.rdp, self.failure + other.failure)

    def __mul__(self, times: float) -> "Cost":
        return Cost(self.rdp * times, self.failure * times)

    def epsilon(self, delta: float) -> float:
        if self.failure >= delta:
            return math.inf
        if not self.rdp.any():
            return 0.0
        from opacus.accountants.analysis.rdp import get_privacy_spent

        # Opacus warns when the best order is the first or last; the bound holds all the same.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            epsilon, _ = get_privacy_spent(orders=ORDERS, rdp=self.rdp, delta=delta - self.failure)
        return max(float(epsilon), 0.0)


@lru_cache(maxsize=16_384)
def gaussian(noise_multiplier: float, sample_rate: float = 1.0) -> Cost:
    """One Gaussian release of a Poisson sample: the noise's deviation is a multiple of the L2 sensitivity."""
    from opacus.accountants.analysis.rdp import compute_rdp

    return Cost(compute_rdp(q=sample_rate, noise_multiplier=noise_multiplier, steps=1, orders=ORDERS))


def calibrate(
    epsilon: float, delta: float, spent: Cost, steps: int = 1, sample_rate: float = 1.0
) -> float | None:
    """The least noise multiplier that keeps `spent` and `steps` releases within epsilon, if there is one."""

    def too_little(index: int) -> bool:
        step = gaussian(_NOISE_STEP ** _NOISE_POWERS[index], sample_rate)
        return (spent + step * steps).epsilon(delta) > epsilon

    index = _count_while(too_little, len(_NOISE_POWERS))
    return _NOISE_STEP ** _NOISE_POWERS[index] if index < len(_NOISE_POWERS) else None


def affordable_steps(epsilon: float, delta: float, spent: Cost, step: Cost, wanted: int) -> int:
    """How many of the wanted steps keep the total within epsilon."""
    if (spent + step * wanted).epsilon(delta) <= epsilon:
        return wanted
    return _count_while(lambda done: (spent + step * (done + 1)).epsilon(delta) <= epsilon, wanted)


def _count_while(holds: Callable[[int], bool], limit: int) -> int:
    return bisect_left(range(limit), True, key=lambda index: not holds(index))
