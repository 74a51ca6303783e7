"""Reading quantities, windows and arrays."""

import tracemalloc
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies

from fedlark_core.config.data import DataConfig
from fedlark_core.errors import FedlarkError
from fedlark_core.learning.fitting import fit_encoding
from fedlark_edge.data.datasets import open_dataset
from fedlark_edge.data.inspection import inspect_dataset
from fedlark_edge.privacy import scores
from fedlark_edge.snapshots import load_snapshot, save_snapshot
from fedlark_edge.state import NodeState

FORECAST = {"task": "regression", "label": "rate", "horizon": 2, "history": 3}


def log(rows=60):
    return pd.DataFrame(
        {"t": np.arange(rows, dtype=float), "snr": -np.arange(rows), "rate": np.arange(rows, dtype=float)}
    )


def read(source, blind=False, **settings):
    dataset = open_dataset(source, DataConfig(**settings), 0)
    return dataset.read(dataset.nodes[0], blind)


def test_windows_stay_within_their_part_and_a_missing_label_still_counts_as_a_step():
    table = log()
    table.loc[10, "rate"] = np.nan
    rows = read(table.sample(frac=1, random_state=0), **FORECAST)
    assert rows.train.labels[:, 0].tolist() == [n for n in range(4, 24) if n != 10]
    assert rows.test.labels[:, 0].tolist() == list(range(34, 60))
    x = fit_encoding(rows.train, "none").features(rows.test)
    assert x.shape == (26, 3, 2)
    assert x[0].tolist() == [[-30, 30], [-31, 31], [-32, 32]]
    assert (rows.sizes, rows.dropped) == ((19, 2, 26), 1)
    assert read(table, blind=True, **FORECAST).sizes == (20, 2, 26)


def test_a_long_history_takes_no_more_memory():
    rows = read(log(50_000), **{**FORECAST, "history": 1000}).test
    encoding = fit_encoding(rows, "robust")
    tracemalloc.start()
    x = encoding.features(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < np.prod(x.shape) * 4 / 50


@given(strategies.integers(0, 59), strategies.floats(-1, 61), strategies.sampled_from([np.nan, 1e6]))
def test_one_changed_row_changes_no_more_windows_than_the_reach(row, time, rate):
    def windows(part):
        spans = part.ends[:, None] + np.arange(-2, 1)
        return Counter(
            x.tobytes() + y.tobytes() for x, y in zip(part.values[spans], part.labels, strict=True)
        )

    changed = log()
    changed.loc[row, ["t", "rate"]] = time, rate
    reach = open_dataset(changed, DataConfig(**FORECAST), 0).reach
    before, after = (read(table, blind=True, **FORECAST) for table in (log(), changed))
    assert before.sizes == after.sizes
    for part in ("train", "test"):
        old, new = windows(getattr(before, part)), windows(getattr(after, part))
        assert max((old - new).total(), (new - old).total()) <= reach == 9


@pytest.mark.parametrize("wild", [np.nan, 1e30])
def test_one_row_moves_a_private_score_by_no_more_than_its_noise_allows_for(monkeypatch, wild):
    released = []
    monkeypatch.setattr(scores, "noisy", lambda sums, noise, _: released.append(sums / noise) or sums)
    changed, settings = log(), {"task": "regression", "label": "rate"}
    changed.loc[50, "rate"] = wild
    for table in (log(), changed):
        rows = read(table, blind=True, **settings)
        outputs = np.where(rows.test.cells("snr") == -50, np.float32("nan" if np.isnan(wild) else 5.5), 0)[
            :, None
        ]
        scores.noisy_metrics(fit_encoding(rows.train, "robust"), outputs, rows.test, 2**0.5, None)
    assert 0.5 < np.linalg.norm(released[0] - released[1]) <= 1 + 1e-6


@pytest.mark.parametrize(
    "values", [np.arange(300) % 150, np.arange(300) % 30 - 10, np.arange(8) * 900, np.arange(50) / 4]
)
def test_a_quantity_is_not_taken_for_classes(values):
    with pytest.raises(FedlarkError, match=r'data\.task = "regression"'):
        read(pd.DataFrame({"snr": 1, "error": values}))


def test_many_numbered_classes_can_be_asked_for():
    table = pd.DataFrame({"snr": 1, "error": np.arange(600) % 256})
    assert len(read(table, task="classification").train.classes) == 256


def test_a_column_that_follows_a_quantity_exactly_is_a_leak():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"rate": rng.random(200), "snr": rng.random(200)}).eval("bytes = rate ** 2")
    [warning] = inspect_dataset(open_dataset(table, DataConfig(task="regression", label="rate"), 0)).warnings
    assert warning.startswith("'bytes' alone gives the label away")


@pytest.mark.parametrize(
    ("arrays", "settings", "cause"),
    [
        ({"a": (9, 2, 2), "b": (9, 2, 2), "y": (9,)}, {}, "name only one in data.features"),
        ({"x": (9, 2, 2), "y": (9, 3)}, {}, "the label is an array"),
        ({"x": (9, 2, 2), "y": (8,)}, {}, "must have the same length"),
        ({"x": (9, 2, 2), "y": (9,)}, {"history": 2}, "are for plain columns"),
    ],
)
def test_arrays_that_cannot_be_read_say_why(tmp_path, arrays, settings, cause):
    np.savez(tmp_path / "a.npz", **{name: np.zeros(shape) for name, shape in arrays.items()})
    with pytest.raises(FedlarkError, match=cause):
        read(tmp_path / "a.npz", **settings)


def test_a_snapshot_keeps_windows_and_complex_arrays(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.arange(80).reshape(20, 4) * 1j, y=np.ones((20, 2, 2)))
    for rows in (read(log(), **FORECAST), read(tmp_path / "a.npz", task="regression")):
        state = NodeState(tmp_path, "data", "node")
        save_snapshot(state, "run", rows)
        loaded = load_snapshot(state, "run")
        assert loaded.test.digest() == rows.test.digest()
        np.testing.assert_array_equal(loaded.test.ends, rows.test.ends)
