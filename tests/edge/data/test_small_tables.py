"""Nodes that are read together get the rows, or the error, that each gets alone."""

import numpy as np
import pandas as pd
import pytest

from fedlark_core.errors import FedlarkError
from fedlark_edge.data import tables
from support.tables import opened

ROWS = 30


def table(seed):
    generator = np.random.default_rng(seed)
    columns = {"time": np.arange(ROWS) + 0.5, "snr_db": generator.normal(8, 6, ROWS), "cell": seed % 3}
    return pd.DataFrame({**columns, "error": generator.integers(0, 2, ROWS).astype(float)})


def with_cell(own, column, cell):
    return own.assign(**{column: own[column].where(own.index != 4, cell)})


ODD = {
    "newest first": lambda own: own[::-1],
    "a delay, not a clock": lambda own: own.assign(time=own.snr_db * 2),
    "an empty column": lambda own: own.assign(snr_db=np.nan),
    "a missing cell": lambda own: with_cell(own, "snr_db", np.nan),
    "a mark for no reading": lambda own: with_cell(own, "snr_db", 9999),
    "an unlabelled row": lambda own: with_cell(own, "error", np.nan),
    "a stray class": lambda own: with_cell(own, "error", 7),
    "a fractional class": lambda own: with_cell(own, "error", 0.5),
    "other classes": lambda own: own.assign(error=own.error * 2 + 1),
    "nanoseconds": lambda own: own.assign(time=17 * 10**17 - np.arange(ROWS)),
    "text": lambda own: own.assign(cell="north"),
    "another column": lambda own: own.assign(cqi=3),
    "no rows": lambda own: own[:0],
}
SETTINGS = [
    {},
    {"recent": 12, "time": "time", "categories": {"cell": ["0", "1", "2"]}},
    {"task": "regression", "label": "snr_db", "history": 2, "horizon": 1},
]


def outcome(dataset, node):
    try:
        found = dataset.read(node)
    except FedlarkError as error:
        return str(error)
    parts = [(part.digest(), part.written) for part in (found.train, found.validation, found.test)]
    return parts, found.dropped, found.sizes, getattr(found.train, "left_out", None)


@pytest.fixture
def compare(monkeypatch):
    conversions, convert = [], tables.all_rows
    monkeypatch.setattr(tables, "all_rows", lambda *given: conversions.append(1) or convert(*given))

    def count_conversions(source, **settings):
        dataset = opened(source, **settings)
        alone = [outcome(dataset, node) for node in dataset.nodes]
        conversions.clear()
        dataset.expect(dataset.nodes)
        assert [outcome(dataset, node) for node in dataset.nodes] == alone
        return len(conversions)

    return count_conversions


def saved(by_node, folder, **options):
    for node, own in by_node.items():
        own.to_csv(folder / f"{node}.csv", index=False, **options)
    return folder


@pytest.mark.parametrize("settings", SETTINGS)
def test_plain_tables_are_converted_once(compare, tmp_path, settings):
    by_node = {f"n{seed}": table(seed) for seed in range(4)}
    assert compare(by_node, **settings) == 1
    folder = saved(by_node, tmp_path, sep="\t", lineterminator="\r\n", encoding="utf-8-sig")
    assert compare(folder, **settings) == (len(by_node) if "categories" in settings else 1)


def test_simulated_links_are_made_at_once(compare):
    assert compare("simulated", nodes=20, rows=10, drift=2) == 1


@pytest.mark.parametrize("odd", ODD)
def test_an_odd_table_changes_nothing(compare, tmp_path, odd):
    for place in (0, 1):
        by_node = {f"n{seed}": ODD[odd](table(seed)) if seed == place else table(seed) for seed in range(3)}
        for settings in SETTINGS:
            compare(by_node, **settings)
            compare(saved(by_node, tmp_path), **settings)


@pytest.mark.parametrize(
    "ending",
    ["\n", "31,,,\n", "-,,,\n", "31,1", "31,1\n", "31,1,1,1\r32,1,1,0\n", "31,1.234.567,1,0\n", "# end\n"],
)
def test_an_odd_last_line_changes_nothing(compare, tmp_path, ending):
    folder = saved({f"n{seed}": table(seed) for seed in range(3)}, tmp_path)
    with (folder / "n1.csv").open("a") as file:
        file.write(ending)
    compare(folder)
