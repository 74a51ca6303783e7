"""Finding a column that alone gives the label away. It needs only numpy, since every run starts with it."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from fedlark_core.arrays import Floats, Ints

LEAK_ACCURACY = 0.95
LEAK_CORRELATION = 0.999
LEAST_ROWS = 40
MAX_COLUMNS = 200
_LEAST_CLASS_ROWS = 10
"""Chance alone often separates a class with fewer."""
_BINS_A_CLASS = 32
_MOST_BINS = 2048
_LEAST_BIN_ROWS = 4
"""Smaller bins would learn repeated rows by heart."""


def _threshold_accuracy(cells: Floats, labels: Ints) -> float:
    """Of the best threshold between two classes, with missing cells on their better side.

    One threshold can hardly overfit, so it uses all rows: rare errors are too few to hold half out.
    """
    distinct, codes = np.unique(cells, return_inverse=True)
    lead = np.bincount(codes, weights=(2 * labels - 1) / np.bincount(labels)[labels])
    missing = lead[-1] if np.isinf(distinct[-1]) else 0
    below = np.cumsum(lead[:-1])
    return float(1 + np.abs([below, below + missing]).max(initial=0)) / 2


def _lookup_accuracy(cells: Floats, labels: Ints) -> float:
    """Of each bin's likeliest class, on the half of the rows that did not choose it."""
    classes = int(labels.max()) + 1
    by_class = np.argsort(labels, kind="stable")
    fit, held = by_class[::2], by_class[1::2]
    fit = fit[np.argsort(cells[fit])]
    weights = 1 / np.bincount(labels[fit])[labels[fit]]
    bins = min(_BINS_A_CLASS * classes, _MOST_BINS, len(fit) // _LEAST_BIN_ROWS)
    shares = np.linspace(0, classes, bins, endpoint=False)
    edges = np.unique(cells[fit][np.searchsorted(np.cumsum(weights), shares)])
    votes = np.zeros((len(edges) + 1, classes))
    np.add.at(votes, (np.searchsorted(edges, cells[fit]), labels[fit]), weights)
    correct = votes.argmax(axis=1)[np.searchsorted(edges, cells[held])] == labels[held]
    return float((np.bincount(labels[held], weights=correct) / np.bincount(labels[held])).mean())


def leaks(sample: pd.DataFrame) -> Iterator[tuple[str, float]]:
    """Each such column of a numeric frame that is indexed by label, with its balanced accuracy."""
    counts = sample.index.value_counts()
    sample = sample[sample.index.isin(counts.index[counts >= _LEAST_CLASS_ROWS])]
    labels, classes = pd.factorize(sample.index)
    if len(sample) < LEAST_ROWS or len(classes) < 2 or sample.shape[1] > MAX_COLUMNS:
        return
    for column in sample.columns:
        cells = sample[column].to_numpy(np.float64, na_value=np.inf)
        accuracy = _lookup_accuracy(cells, labels)
        if len(classes) == 2:
            accuracy = max(accuracy, _threshold_accuracy(cells, labels))
        if accuracy >= LEAK_ACCURACY:
            yield column, accuracy


def quantity_leaks(sample: pd.DataFrame) -> Iterator[tuple[str, float]]:
    """As `leaks`, for a label that is a quantity: the columns that rise or fall with it, and how exactly."""
    if len(sample) < LEAST_ROWS or sample.shape[1] > MAX_COLUMNS:
        return
    ranks, label = sample.reset_index(drop=True).rank(), pd.Series(sample.index).rank()
    with np.errstate(all="ignore"):
        for column in ranks.columns[ranks.count() >= LEAST_ROWS]:
            if (correlation := abs(ranks[column].corr(label))) >= LEAK_CORRELATION:
                yield column, correlation
