"""A node's newest examples, of any form, apart from the log that they came from."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedlark_core.rows import Rows


def newest(parts: Sequence[Rows], count: int, most_cells: int = 2**24) -> Rows:
    """The last `count` examples of parts with the same columns, or fewer if they are large."""
    first = parts[0]
    history = first.form.window.history if first.form.window else 1
    left, taken = max(min(count, most_cells // (history * math.prod(first.values.shape[1:]))), 1), []
    for part in reversed(parts):
        taken.append(part[max(len(part) - left, 0) :])
        left -= len(taken[-1])
    values = np.concatenate([_cells(part, history) for part in reversed(taken)])
    labels = np.concatenate([part.labels for part in reversed(taken)])
    ends = None if first.ends is None else np.arange(history - 1, len(values), history)
    return replace(first, values=values, labels=labels, ends=ends)


def _cells(rows: Rows, history: int) -> np.ndarray:
    """Each window gets its own copy of its rows."""
    return (
        rows.values
        if rows.ends is None
        else rows.values[(rows.ends[:, None] + np.arange(1 - history, 1)).ravel()]
    )
