"""Writes files in the format of the DARPA SC2 pickles, with made-up frames."""

import pickle

import numpy as np
import torch

FULL_NODES = 408
FULL_ROWS = 28_000
"""With `FULL_NODES`, about 1 GB: the size of scrimmage 5."""


def sc2_node(index, rows, dtype=np.float32):
    """(x, success): a frame gets through when its SNR is high for its MCS and bandwidth."""
    generator = np.random.default_rng(index)
    x = generator.standard_normal((rows, 20), dtype=dtype)
    margin = (
        x[:, 0] - 0.6 * x[:, 1] - 0.3 * x[:, 3] + generator.normal(0.7, 0.5) + generator.normal(0, 0.8, rows)
    )
    return x, (margin > 0).astype(np.int64)


def write_sc2(path, nodes=FULL_NODES, rows=FULL_ROWS, protocol=4, dtype=np.float32):
    pairs = [tuple(map(torch.from_numpy, sc2_node(index, rows, dtype))) for index in range(nodes)]
    with path.open("wb") as stream:
        pickle.dump(pairs, stream, protocol=protocol)
    return path
