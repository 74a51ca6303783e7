"""Small tables, and datasets reduced to values that compare by eye."""

import numpy as np
import pandas as pd

from fedlark_core.config.data import DataConfig
from fedlark_edge.data.datasets import open_dataset
from fedlark_edge.data.files import read_frame


def frames_table(rows=40, seed=0):
    """Frames with a text column, a missing cell, and a label that depends on both SNR and modulation."""
    generator = np.random.default_rng(seed)
    snr_db = generator.normal(8, 6, rows).round(2)
    modulation = generator.choice(["QPSK", "16QAM", "64QAM"], rows)
    needed_db = pd.Series(modulation).map({"QPSK": 2, "16QAM": 8, "64QAM": 14})
    error = (snr_db + generator.normal(0, 2, rows) < needed_db).astype(int)
    snr_db[3] = np.nan
    queue_bytes = generator.integers(0, 90_000, rows)
    columns = {"snr_db": snr_db, "queue_bytes": queue_bytes, "modulation": modulation, "error": error}
    return pd.DataFrame({"t": 250 * np.arange(rows), **columns})


def opened(source, seed=0, **settings):
    return open_dataset(source, DataConfig(**settings), seed)


def only_rows(source, **settings):
    dataset = opened(source, **settings)
    [node] = dataset.nodes
    return dataset.load(node)[0]


def digests(source, **settings):
    dataset = opened(source, **settings)
    return {node: dataset.load(node)[0].digest() for node in dataset.nodes}


def read_table(path):
    return read_frame(path, DataConfig())


def written(folder, text, name="radio.csv"):
    path = folder / name
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path
