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
    values, labels, ends, start = [], [], [], 0
    for part in reversed(taken):
        if part.ends is None:
            values.append(part.values)
        else:  # Only the rows that its windows hold, and each once.
            is_held = np.zeros(len(part.values), np.bool_)
            is_held[part.ends[:, None] - np.arange(history)] = True
            values.append(part.values[is_held])
            ends.append(start + is_held.cumsum()[part.ends] - 1)
            start += len(values[-1])
        labels.append(part.labels)
    joined_ends = np.concatenate(ends) if ends else None
    return replace(first, values=np.concatenate(values), labels=np.concatenate(labels), ends=joined_ends)
