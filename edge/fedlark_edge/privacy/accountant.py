"""Renyi DP accounting. Neighbouring tables are equally long, and one row differs in any of its cells."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
from scipy.special import comb, logsumexp

from fedlark_core.arrays import Floats

ORDERS = (1.25, 1.5, 1.75, 2, 2.5, 3, 3.5, *range(4, 11), 12, 14, 16, 20, 24, 32, 48, 64, 128, 256, 512)
"""Ledgers store one number for each of these, so changing them changes the state format."""

_NOISE_STEP = 1.01
"""Calibrated noise is a power of this: at most 1% above the least, and nodes share cached curves."""
_NOISE_POWERS = range(-120, 1400)
"""Noise multipliers from 0.3 to a million."""
_ORDERS = np.array(ORDERS)
_MOST_GRID_POINTS = 8192


@dataclass(frozen=True, eq=False)
class Cost:
    """The privacy loss of some releases. Costs compose by adding."""

    rdp: Floats = field(default_factory=lambda: np.zeros(len(ORDERS)))
    """The Renyi divergence at each of `ORDERS`."""
    failure: float = 0.0
    """The chance of an event that the curve does not cover. It is taken out of delta."""

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.rdp + other.rdp, self.failure + other.failure)

    def __sub__(self, other: "Cost") -> "Cost":
        return Cost(np.maximum(self.rdp - other.rdp, 0), max(self.failure - other.failure, 0))

    def at_least(self, other: "Cost") -> "Cost":
        return Cost(np.maximum(self.rdp, other.rdp), max(self.failure, other.failure))

    def __mul__(self, times: float) -> "Cost":
        return Cost(self.rdp * times, self.failure * times)

    def epsilon(self, delta: float) -> float:
        """By theorem 21 of Balle et al. (AISTATS 2020), at the best order."""
        if self.failure >= delta:
            return math.inf
        if not self.rdp.any():
            return 0.0
        slack = np.log1p(-1 / _ORDERS) - np.log((delta - self.failure) * _ORDERS) / (_ORDERS - 1)
        return max(float((self.rdp + slack).min()), 0.0)


def gaussian(noise_multiplier: float) -> Cost:
    """One release whose noise has a deviation of this many times the most that a changed row can move it."""
    return Cost(_ORDERS / (2 * noise_multiplier**2))


@lru_cache(maxsize=16_384)
def dp_sgd_step(noise_multiplier: float, sample_rate: float, reach: int = 1) -> Cost:
    """One noisy sum of a Poisson sample's clipped gradients, when up to `reach` rows differ.

    At worst each differing row pulls the sum one clip one way in one table, and the other way in the other
    (Lebeda et al. 2024; for several rows, Schuchardt et al. 2024). The divergence of those two mixtures of
    Gaussians is integrated numerically. Opacus and dp-accounting have it only for an added row.
    """
    unsampled = gaussian(noise_multiplier / (2 * reach)).rdp
    if sample_rate >= 1:
        return Cost(unsampled)
    drawn = np.arange(reach + 1)[:, None]
    log_chance = np.log(comb(reach, drawn)) + drawn * math.log(sample_rate)
    log_chance += (reach - drawn) * math.log1p(-sample_rate)
    shift = drawn / noise_multiplier
    farthest = reach / noise_multiplier
    rdp = unsampled.copy()
    for index, order in enumerate(ORDERS):
        spacing = 0.5 / math.sqrt(1 + order * farthest**2 / 4)  # half of the narrowest possible peak
        low, high = -10 - farthest, 10 + (2 * order - 1) * farthest
        if (high - low) / spacing > _MOST_GRID_POINTS:
            break  # Orders this high are never the best, and the unsampled bound holds for them.
        z = np.arange(low, high, spacing)
        one, other = (np.logaddexp.reduce(log_chance - (z - way * shift) ** 2 / 2) for way in (1, -1))
        moment = logsumexp(order * one + (1 - order) * other) + math.log(spacing / math.sqrt(2 * math.pi))
        rdp[index] = np.clip(moment / (order - 1), 1e-15, rdp[index])
    return Cost(rdp)


def changed_row_bound(added_row: Cost) -> Cost:
    """A cost for an added or removed row, as one for a changed row (Mironov 2017, corollary 4)."""
    at_twice = np.append(added_row.rdp, np.inf)[np.searchsorted(_ORDERS, 2 * _ORDERS)]
    return Cost((1 + (_ORDERS - 0.5) / (_ORDERS - 1)) * at_twice, added_row.failure)


def calibrate(epsilon: float, delta: float, cost_at: Callable[[float], Cost]) -> float | None:
    """The least noise multiplier whose cost is within epsilon, if there is one."""

    def too_little(index: int) -> bool:
        return cost_at(_NOISE_STEP ** _NOISE_POWERS[index]).epsilon(delta) > epsilon

    index = _count_while(too_little, len(_NOISE_POWERS))
    return _NOISE_STEP ** _NOISE_POWERS[index] if index < len(_NOISE_POWERS) else None


def affordable_steps(epsilon: float, delta: float, spent: Cost, step: Cost, wanted: int) -> int:
    """How many of the wanted steps keep the total within epsilon."""
    if (spent + step * wanted).epsilon(delta) <= epsilon:
        return wanted
    return _count_while(lambda done: (spent + step * (done + 1)).epsilon(delta) <= epsilon, wanted)


def _count_while(holds: Callable[[int], bool], limit: int) -> int:
    return bisect_left(range(limit), True, key=lambda index: not holds(index))
