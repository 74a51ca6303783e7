import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from fedlark.cli import app
from fedlark_core.errors import FedlarkError
from fedlark_edge.data import inspection
from support.tables import frames_table, opened, written


def check(*arguments):
    return CliRunner().invoke(app, ["data", "check", *map(str, arguments)], catch_exceptions=False).stdout


def saved(folder, table, name="radio.csv"):
    return written(folder, table.to_csv(index=False), name)


def test_it_shows_how_a_clean_table_is_read_and_warns_of_nothing(tmp_path):
    table = frames_table(401).rename(columns={"error": "CRC"}).assign(node="[bold]:car:")
    table.loc[400, "CRC"] = None
    lines = [
        " ".join(line.split())
        for line in check(saved(tmp_path, table), "--set", "data.label=crc").splitlines()
    ]
    assert lines[0] == "Nodes: 1. Rows: 400. Dropped: 1."
    assert f"1 ({table['CRC'].mean():.1%})" in lines[1]
    assert "modulation text 0 16qam, 64qam, qpsk" in lines
    assert f"snr_db number 1 {table['snr_db'].min():g} to {table['snr_db'].max():g}" in lines
    assert "[bold]:car: 160 40 200 1" in lines
    assert not any("Warning" in line for line in lines)


@pytest.mark.parametrize(
    "leak",
    [
        lambda table: (1 - table["error"]) * (table["queue_bytes"] + 1),
        lambda table: table["error"].map({0: "ack", 1: "nack"}),
        lambda table: table["queue_bytes"].where(table["error"] == 0),
    ],
    ids=["number", "text", "missing when lost"],
)
def test_a_column_that_gives_the_label_away_is_named(tmp_path, leak):
    output = check(saved(tmp_path, frames_table(600).assign(result=leak)))
    assert output.count("Warning") == 1
    assert "'result' alone gives the label away" in output


@pytest.mark.parametrize("seed", range(5))
def test_a_probability_of_rare_errors_is_named_and_noise_is_not(tmp_path, seed):
    generator = np.random.default_rng(seed)
    chance = np.where(generator.random(3000) < 0.04, generator.random(3000), 0)
    table = pd.DataFrame(generator.random((3000, 30))).add_prefix("noise")
    output = check(saved(tmp_path, table.assign(chance=chance, error=generator.random(3000) < chance)))
    assert output.count("Warning") == 1
    assert "'chance' alone gives the label away" in output


def test_a_leak_of_many_classes_or_of_a_middle_value_is_named(tmp_path):
    table = frames_table(900).assign(code=np.arange(900) * 7 % 5)
    assert "'copy' alone" in check(saved(tmp_path, table.assign(error=table["code"], copy=-table["code"])))
    assert "'code' alone" in check(saved(tmp_path, table.assign(error=table["code"] == 2)))


def test_it_says_what_ordered_the_rows_what_was_left_out_and_in_what_unit(tmp_path):
    table = frames_table(100).rename(columns={"t": "Timestamp"})
    extras = {"spare": None, "sent": pd.date_range("2024", periods=100), "id": [f"f{n}" for n in range(100)]}
    saved(tmp_path, table.assign(band="5 MHz", power="3 dBm", **extras), "a.csv")
    saved(tmp_path, table.assign(band="20000 kHz", power="2 mW", snr_db=None), "b.csv")
    output = " ".join(check(tmp_path).split())
    for said in (
        "Time order: timestamp",
        "band number 0 5 to 20 mhz",
        "'spare' is empty, so it is left out",
        "'sent' holds times, so it is left out",
        "'id' holds free text or ids, so it is left out",
        "'snr_db' is empty on 'b', and reads as missing there",
        "'power' is in units that do not convert: dbm on 'a', mw on 'b'",
    ):
        assert said in output
    assert output.count("Warning") == 5


def test_a_run_gets_the_same_warnings_from_a_sample_of_the_nodes():
    table = frames_table(60).assign(result=lambda table: table["error"] * 3, fixed=7)
    dataset, asked = opened({f"car{index:03}": table for index in range(100)}), []

    def read(node):
        asked.append(node)
        if node == "car000":
            raise FedlarkError("unreadable")
        return dataset.read(node)

    found = inspection.findings(read, dataset.nodes)
    assert found == inspection.inspect_dataset(dataset).warnings
    assert [warning.split()[0] for warning in found] == ["'fixed'", "'result'"]
    assert (len(asked), asked[-1]) == (32, "car096")


def test_the_warnings_need_no_scikit_learn():
    script = """
import sys
sys.modules["sklearn"] = None
from fedlark_core.config.data import DataConfig
from fedlark_edge.data import datasets, inspection
dataset = datasets.open_dataset("simulated", DataConfig(nodes=4), 0)
print(inspection.findings(dataset.read, dataset.nodes))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_nodes_that_disagree_are_named(tmp_path):
    saved(tmp_path, frames_table().assign(clock=1.7e12 + 10_000 * np.arange(40)), "a.csv")
    saved(tmp_path, frames_table().assign(modulation=2), "b.csv")
    saved(tmp_path, frames_table()[:1], "c.csv")
    output = check(tmp_path)
    assert "too few rows to train and test on 'c'" in output
    assert "'clock' is absent on 'b', 'c', and reads as missing there" in output
    assert "'clock' only rises" in output
    assert "'modulation' is text on 'a', 'c', but numbers on 'b'" in output


def test_elimination_ranks_the_causes_of_errors_above_noise(tmp_path):
    table = frames_table(3000).assign(noise=np.random.default_rng(1).random(3000))
    ranking = check(saved(tmp_path, table), "--rank").split("best first:")[1].split()[1::2]
    assert set(ranking[:2]) == {"snr_db", "modulation"}
    assert set(ranking[2:]) == {"noise", "queue_bytes"}
