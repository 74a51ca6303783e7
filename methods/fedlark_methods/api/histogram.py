"""One column's distribution over all nodes, narrowed down from summed counts that may be noisy."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import binary_propagation

from fedlark_core.arrays import Float32s, Floats
from fedlark_core.learning.encoding import Scale, Scaling, fit_scale

_MAGNITUDES = np.ldexp(1.0, np.arange(-80, 65, 2))
FIXED_EDGES: Floats = np.concatenate([-_MAGNITUDES[::-1], _MAGNITUDES])
"""The first bins of every column, which owe nothing to the rows: zero, and 1e-24 to 2e19 on either side."""

# Thresholds, in deviations of the noise. One phantom bin at 1e19 would ruin a column's scale, so a bin
# must be certain, or be likely and adjoin one that is.
CERTAIN = 5.0
_LIKELY = 2.0
_TAIL_BINS = 5
_ZERO_BIN = len(_MAGNITUDES) - 1
_MOST_PIECES = 64
_BLIND = Scale(centre=0, width=1, spread=4)
"""For a column in which noise hides all but zeros: a signed logarithm that keeps millions below 4."""
_LONE_BINS = 2
"""How far one node alone may stretch a column's range: a bin is a factor of 4."""


def without_lone_extremes(by_node: list[Float32s], noise: float) -> int | None:
    """Erases the counts, between `FIXED_EDGES`, that one node has at magnitudes far above all others'.

    Returns that node's index if they were most of its rows, as when it logs in another unit.
    """
    magnitude = np.abs(np.arange(len(FIXED_EDGES) - 1) - _ZERO_BIN)
    tops = ((np.abs(by_node) > CERTAIN * noise) * magnitude).max(axis=1)
    if np.count_nonzero(tops) < 3:
        return None
    lone = int(tops.argmax())
    counts = by_node[lone]
    beyond = (magnitude > np.partition(tops, -2)[-2] + _LONE_BINS) & (np.abs(counts) > CERTAIN * noise)
    is_most = 2 * counts[beyond].sum() > counts[counts > CERTAIN * noise].sum()
    counts[beyond] = 0
    return lone if is_most else None


@dataclass(frozen=True)
class Histogram:
    edges: Floats
    mass: Floats
    """The rows between each edge and the next."""
    noise: float = 0.0
    """The deviation of the noise on each count."""

    @classmethod
    def first(cls, counts: Floats, noise: float) -> "Histogram":
        """From the counts between `FIXED_EDGES`, each with Gaussian noise of this deviation."""
        certain, likely = counts > CERTAIN * noise, counts > _LIKELY * noise
        likely[_ZERO_BIN] = False  # Its neighbours are at 1e-24, and no likelier for many zeros.
        thin_tail = np.convolve(np.where(certain, 0, counts), np.ones(_TAIL_BINS), "same")
        seeds = likely & (certain | (thin_tail > CERTAIN * noise * np.sqrt(_TAIL_BINS)))
        occupied = certain | binary_propagation(seeds, mask=likely)
        return cls(FIXED_EDGES, np.where(occupied, counts, 0), noise)

    @classmethod
    def even(cls, low: float, high: float) -> "Histogram":
        """All that declared bounds say."""
        return cls(np.linspace(low, high, _MOST_PIECES + 1), np.ones(_MOST_PIECES))

    def finer_edges(self) -> Floats:
        """Cuts each occupied bin into more pieces the fuller it is, as far as the noise lets them show."""
        total, noise = self.mass.sum(), self.noise
        if not total:
            return self.edges[[0, -1]]
        pieces_in_all = np.clip(total / (6 * noise), 8, _MOST_PIECES) if noise else _MOST_PIECES
        cuts = []
        for low, high, mass in zip(self.edges[:-1], self.edges[1:], self.mass, strict=True):
            if mass > 0:
                pieces = 1 if low < 0 < high else max(2, round(pieces_in_all * mass / total))
                cuts.append(np.linspace(low, high, pieces + 1))
        return np.unique(np.concatenate(cuts))

    def refined(self, edges: Floats, counts: Floats, noise: float) -> "Histogram":
        """Shares each bin's rows among its pieces by their counts, or evenly if none stands out."""
        if not self.mass.any():
            return self
        parent = np.searchsorted(self.edges, edges[:-1], side="right") - 1
        weight = np.where(counts > _LIKELY * noise, counts, 0)
        weight = np.where(np.bincount(parent, weight)[parent] > 0, weight, 1)
        return Histogram(edges, self.mass[parent] * weight / np.bincount(parent, weight)[parent], noise)

    def scale(self, scaling: Scaling) -> Scale:
        points, mass = (self.edges[:-1] + self.edges[1:]) / 2, self.mass
        if self.noise and not mass[points != 0].any():
            return _BLIND
        usual = points[mass.argmax()]
        if self.noise and usual and mass.max() > mass.sum() / 2:
            # The scale of a mostly constant column comes from its few other rows, which noise may hide.
            # Allowing for as many as could be hidden keeps them from being magnified when they turn up.
            points = np.append(points, [0, 2 * usual])
            mass = np.append(mass, [CERTAIN * self.noise / 2] * 2)
        return fit_scale(points, mass, scaling)

    def quantiles(self, shares: Floats) -> Floats:
        occupied = np.flatnonzero(self.mass)
        if not len(occupied):
            return np.sinh(24 * shares - 12)  # nothing is known, so span many magnitudes
        low, high, mass = self.edges[occupied], self.edges[occupied + 1], self.mass[occupied]
        is_zero = (low < 0) & (high > 0)
        above = np.cumsum(mass) / mass.sum()
        below = np.append(0, above[:-1])
        ends = np.column_stack([np.where(is_zero, 0, low), np.where(is_zero, 0, high)])
        return np.asarray(np.interp(shares, np.column_stack([below, above]).ravel(), ends.ravel()))
