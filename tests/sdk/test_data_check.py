import numpy as np
import pytest
from typer.testing import CliRunner

from fedlark.cli import app
from support.tables import frames_table, written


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


def test_nodes_that_disagree_are_named(tmp_path):
    saved(tmp_path, frames_table().assign(clock=1.7e12 + 10_000 * np.arange(40)), "a.csv")
    saved(tmp_path, frames_table().assign(modulation=2), "b.csv")
    saved(tmp_path, frames_table()[:1], "c.csv")
    output = check(tmp_path)
    assert "too few rows to train and test on 'c'" in output
    assert "'clock' is absent on 'b', 'c'" in output
    assert "'clock' only rises" in output
    assert "'modulation' is text on 'a', 'c', but numbers on 'b'" in output


def test_elimination_ranks_the_causes_of_errors_above_noise(tmp_path):
    table = frames_table(3000).assign(noise=np.random.default_rng(1).random(3000))
    ranking = check(saved(tmp_path, table), "--rank").split("best first:")[1].split()[1::2]
    assert set(ranking[:2]) == {"snr_db", "modulation"}
    assert set(ranking[2:]) == {"noise", "queue_bytes"}
