"""A differentially private sample of a node's rows, drawn from one copula for each class.

Two Gaussian releases, each with half of the budget; the classes hold disjoint rows, so they share it:

1. A histogram of every column, on bins cut at the quantiles that the survey found for all nodes.
2. How the columns move together: their joint histogram on a coarse grid where the rows can fill one,
   and otherwise the correlations of their normal scores (a Gaussian copula).

All else is computed from those releases, and so costs nothing more.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from fedlark_core.arrays import Float32s, Floats, Ints
from fedlark_core.learning.encoding import Encoding
from fedlark_core.rows import Rows
from fedlark_core.secure_random import SecureStream
from fedlark_edge.privacy.counts import noisy

RELEASES = 2

_ROWS_PER_BIN = 8
"""In deviations of the noise: what a histogram's bins hold on average."""
_ROWS_PER_CELL = 3
"""The same for a joint grid, most of whose cells are empty."""
_LEAST_GRID_SIDE, _MOST_GRID_SIDE = 4, 16
_USUAL_CORRELATION = 0.35
"""The prior deviation of a correlation, towards which noisy ones are shrunk."""


@dataclass(frozen=True)
class _NumericBins:
    """Bins of about equal shares of all nodes' rows, after one for missing cells if the column has any."""

    quantiles: Floats
    cuts: Floats
    """The shares at which bins start and end, from 0 to 1."""
    missing: int

    @classmethod
    def of(cls, quantiles: Floats, bins: int, missing: bool) -> "_NumericBins":
        shares = np.linspace(0, 1, len(quantiles))
        # A value that many rows share, as zero often is, gets one bin to itself.
        is_zero = np.flatnonzero(quantiles == 0)
        cuts = np.linspace(0, 1, bins + 1)
        if len(is_zero) > 1:
            start, end = shares[is_zero[[0, -1]]]
            cuts = np.union1d(cuts[(cuts < start) | (cuts > end)], [start, end])
        return cls(quantiles, cuts, int(missing))

    def __len__(self) -> int:
        return len(self.cuts) - 1 + self.missing

    def _value(self, shares: Floats) -> Floats:
        return np.interp(shares, np.linspace(0, 1, len(self.quantiles)), self.quantiles)

    def index(self, cells: Float32s) -> Ints:
        edges = self._value(self.cuts)
        closes_tie = np.append(False, edges[1:] == edges[:-1])
        edges = np.where(closes_tie, np.nextafter(edges, np.inf), edges)
        found = np.searchsorted(
            edges[1:-1], np.nan_to_num(cells, nan=float(np.median(self.quantiles))), "right"
        )
        return np.where(np.isnan(cells) & bool(self.missing), 0, found + self.missing)

    def cells(self, index: Ints, within: Floats) -> Floats:
        shares = np.interp(index - self.missing + within, np.arange(len(self.cuts)), self.cuts)
        return np.where(index < self.missing, np.nan, self._value(shares))


@dataclass(frozen=True)
class _TextBins:
    """One bin for missing and unknown values, then one for each category."""

    categories: int

    def __len__(self) -> int:
        return self.categories + 1

    def index(self, cells: Float32s) -> Ints:
        return cells.astype(np.int64) + 1

    def cells(self, index: Ints, within: Floats) -> Floats:
        return np.where(index == 0, np.nan, index - 1)


def private_sample(
    rows: Rows,
    size: int,
    encoding: Encoding,
    quantiles: Floats,
    noise_multiplier: float,
    stream: SecureStream,
) -> Rows:
    """About as many rows as there are, from `RELEASES` Gaussian releases.

    Their noise is this multiple of one row's part in them. A changed row moves each by root 2 times that.
    `quantiles` holds evenly spaced quantiles of each numeric column. Like `encoding` and `size`, the rough
    number of rows, it must be public.
    """
    table, labels = encoding.table(rows), encoding.labels(rows)
    width = table.shape[1]
    noise = noise_multiplier * np.sqrt(width)  # a row counts once in every column
    count = int(np.clip(size / len(encoding.classes) / (_ROWS_PER_BIN * noise), 8, 64))
    bins: list[_NumericBins | _TextBins] = [
        _NumericBins.of(column, count, name in encoding.flagged)
        for name, column in zip(encoding.numeric, quantiles, strict=True)
    ]
    bins += [_TextBins(len(known)) for known in encoding.categories.values()]
    index = np.column_stack([column.index(cells) for column, cells in zip(bins, table.T, strict=True)])

    values, sampled_labels = [np.zeros((0, width))], [np.zeros(0, np.int64)]
    for label in range(len(encoding.classes)):
        members = index[labels == label]
        counts = [
            noisy(np.bincount(found, minlength=len(column)), noise, stream)
            for column, found in zip(bins, members.T, strict=True)
        ]
        size = _class_size(counts, noise)
        if not size:
            continue
        cumulative = [np.append(0, np.cumsum(_shares(column, size))) for column in counts]
        ranks = _linked_ranks(members, cumulative, size, noise_multiplier, stream)
        columns = zip(bins, cumulative, ranks.T, strict=True)
        values.append(np.column_stack([column.cells(*_locate(rank, ends)) for column, ends, rank in columns]))
        sampled_labels.append(np.full(size, label))
    cells = np.concatenate(values).astype(np.float32)
    return Rows(
        cells, encoding.columns, np.concatenate(sampled_labels), encoding.classes, encoding.categories
    )


def _class_size(counts: list[Floats], noise: float) -> int:
    """The histograms' best estimate of their common total, or 0 if that could be noise alone."""
    precision = np.array([1 / len(column) for column in counts])
    size = np.average([column.sum() for column in counts], weights=precision)
    return round(size) if size > 3 * noise / np.sqrt(precision.sum()) else 0


def _shares(counts: Floats, total: int) -> Floats:
    """The nearest non-negative counts with this total (a projection onto the simplex), as shares."""
    falling = np.sort(counts)[::-1]
    level = ((np.cumsum(falling) - total) / np.arange(1, len(counts) + 1)).max()
    shares: Floats = np.maximum(counts - level, 0) / total
    return shares


def _locate(ranks: Floats, cumulative: Floats) -> tuple[Ints, Floats]:
    """The bin in which each rank falls, and how far through it."""
    ranks = np.clip(ranks, 0, 1 - 1e-9)
    index = np.searchsorted(cumulative, ranks, side="right") - 1
    return index, (ranks - cumulative[index]) / (cumulative[index + 1] - cumulative[index])


def _linked_ranks(
    members: Ints, cumulative: list[Floats], size: int, noise_multiplier: float, stream: SecureStream
) -> Floats:
    """`size` rows of ranks in [0, 1] that move together as the members' bins do. This is release 2."""
    width = len(cumulative)
    side = min(int((size / (_ROWS_PER_CELL * noise_multiplier)) ** (1 / width)), _MOST_GRID_SIDE)
    if side >= _LEAST_GRID_SIDE:
        return _grid_ranks(members, cumulative, size, side, noise_multiplier, stream)
    independent = stream.normal((size, width))
    if noise_multiplier * width > size:  # the correlations would be all noise
        return np.asarray(ndtr(independent))
    spectrum, basis = np.linalg.eigh(_correlations(members, cumulative, size, noise_multiplier, stream))
    factor = basis * np.sqrt(np.maximum(spectrum, 1e-3))
    return np.asarray(ndtr(independent @ factor.T / np.linalg.norm(factor, axis=1)))


def _grid_ranks(
    members: Ints,
    cumulative: list[Floats],
    size: int,
    side: int,
    noise_multiplier: float,
    stream: SecureStream,
) -> Floats:
    shape = (side,) * len(cumulative)
    within = stream.uniform(members.shape)
    cell = [
        np.minimum(side * (ends[found] + np.diff(ends)[found] * share), side - 1)
        for ends, found, share in zip(cumulative, members.T, within.T, strict=True)
    ]
    counts = np.bincount(
        np.ravel_multi_index(tuple(np.array(cell, np.int64)), shape), minlength=np.prod(shape)
    )
    shares = _shares(noisy(counts, noise_multiplier, stream), size)
    drawn, _ = _locate(stream.uniform((size,)), np.append(0, np.cumsum(shares)))
    return (np.column_stack(np.unravel_index(drawn, shape)) + stream.uniform((size, len(shape)))) / side


def _correlations(
    members: Ints, cumulative: list[Floats], size: int, noise_multiplier: float, stream: SecureStream
) -> Floats:
    width = len(cumulative)
    scores, variance = np.ones((len(members), width + 1)), np.empty(width)
    for i, (ends, found) in enumerate(zip(cumulative, members.T, strict=True)):
        # A bin's score is the mean of a standard normal between the bin's ranks.
        shares = np.diff(ends)
        density = np.exp(-(ndtri(np.clip(ends, 0, 1)) ** 2) / 2) / np.sqrt(2 * np.pi)
        at_edge = ndtri(np.clip(ends[:-1], 0.01, 0.99))
        score = np.where(shares > 1e-9, -np.diff(density) / np.maximum(shares, 1e-9), at_edge)
        variance[i] = max(shares @ score**2, 0.05)
        scores[:, i] = score[found] / np.sqrt(variance[i])

    # With rows at most this long, one row's part in the second moments is at most `limit` in Frobenius norm.
    limit = width + 1.0
    scores *= np.sqrt(limit / np.maximum((scores**2).sum(axis=1, keepdims=True), limit))
    released = noisy(scores.T @ scores, noise_multiplier * limit, stream)

    moments = (released + released.T) / (2 * size)
    covariance = moments[:-1, :-1] - np.outer(moments[-1, :-1], moments[-1, :-1])
    kept = np.clip(np.average(np.diag(covariance), weights=variance), 0.5, 1.5)  # what clipping left
    # Binning weakens a correlation by the root of both scores' variances, to first order.
    signal = kept * np.sqrt(np.outer(variance, variance))
    error = noise_multiplier * limit / (np.sqrt(2) * size)
    correlations = np.clip(covariance * signal / (signal**2 + (error / _USUAL_CORRELATION) ** 2), -1, 1)
    np.fill_diagonal(correlations, 1)
    return np.asarray(correlations)
