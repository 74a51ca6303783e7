"""SMOTE (Chawla et al., 2002): rows drawn on the lines between neighbours of one class.

It is not private. Applied to real rows, it gives them away; see benchmarks/audit.py.
"""

import numpy as np

from fedlark_methods.api import Float32s, Ints


def smote(x: Float32s, y: Ints, neighbours: int, seed: int) -> tuple[Float32s, Ints]:
    """As many new rows of each class as it has, and none of the given rows.

    Duplicates count once as neighbours, since a line between two of them is a copy. A class with a single
    distinct row gives nothing.
    """
    from imblearn.over_sampling import SMOTE

    made_x, made_y = [x[:0]], [y[:0]]
    for label, count in zip(*np.unique(y, return_counts=True), strict=True):
        distinct = np.unique(x[y == label], axis=0)
        if len(distinct) < 2:
            continue
        sampler = SMOTE(
            sampling_strategy={1: len(distinct) + count},
            k_neighbors=min(neighbours, len(distinct) - 1),
            random_state=(seed + int(label)) % 2**32,
        )
        # The library insists on two classes, and returns its input ahead of the new rows.
        padded = np.vstack([distinct, distinct[:1]])
        resampled, _ = sampler.fit_resample(padded, np.append(np.ones(len(distinct), int), 0))
        made_x.append(resampled[len(padded) :].astype(np.float32))
        made_y.append(np.full(count, label))
    return np.concatenate(made_x), np.concatenate(made_y)
