"""What the first release stored, opened by today's code. format-1.tar.xz holds files that it wrote.

They come from two made-up logs. The cloud's key and tokens in it were made for this test alone.
"""

import json
import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import fedlark
from fedlark.report.html import render_html
from fedlark_edge.privacy.accountant import Cost
from fedlark_edge.state import NodeState
from support.deployment import Deployment
from support.tables import frames_table

ROWS = frames_table(5, seed=9)


@pytest.fixture
def old(tmp_path):
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(tmp_path / "old", filter="data")
    return tmp_path / "old"


@pytest.fixture
def expected(old):
    return json.loads((old / "expected.json").read_text())


@pytest.mark.parametrize("name", ["run", "road"])
def test_a_run_folder_opens_with_every_figure(old, name):
    stored, result = json.loads((old / name / "result.json").read_text()), fedlark.load(old / name)
    for method, figures in stored["methods"].items():
        found = result.methods[method].model_dump(mode="json")
        for key in figures.keys() - {"nodes"}:
            assert found[key] == figures[key]
        assert {node: score["accuracy"] for node, score in figures["nodes"].items()} == {
            node: score["accuracy"] for node, score in found["nodes"].items()
        }
    rounds = result.round_records()
    assert len(rounds) == sum(method.rounds for method in result.methods.values())
    assert all(method in render_html(result, rounds) for method in stored["methods"])


def test_old_epsilons_are_marked_as_understated(old):
    assert fedlark.load(old / "run").methods["dp-fed"].epsilon_covers == "uploads only, understated"


def test_models_predict_as_they_did(old, expected):
    for predictor, name in [
        (fedlark.Predictor.load(old / "north.safetensors"), "north"),
        (fedlark.Predictor.load(old / "run", "north"), "north"),
        (fedlark.Predictor.load(old / "run", method="fedavg"), "fedavg"),
        (fedlark.Predictor.load(old / "edge", "north", "fedavg"), "edge"),
    ]:
        np.testing.assert_allclose(predictor.predict(ROWS), expected[name], rtol=1e-5)


def test_a_ledger_is_migrated_upward_once(old, expected):
    state = NodeState(old / "edge", "own", "north", fence=2**62)
    with closing(sqlite3.connect(state.path)) as database:
        before = sum(
            (Cost(np.frombuffer(rdp)) for (rdp,) in database.execute("SELECT rdp FROM ledger")), Cost()
        )
    assert before.epsilon(1e-5) == pytest.approx(5.7, abs=0.1)
    assert (
        state.epsilon(f"{expected['finished']}/dp-fed") > 8.3
    )  # what its 4 was really worth, less the survey
    read = state.epsilon()
    state.put("anything", b"")
    assert 10 < read == state.epsilon() < 13


def test_a_deployment_upgrades_with_its_runs_its_devices_and_a_run_in_progress(old, expected, tmp_path):
    for part in ("cloud", "edge"):
        shutil.copytree(old / part, tmp_path / "home" / part)
    (tmp_path / "appendonlydir").mkdir()
    shutil.copy(old / "redis.rdb", tmp_path / "appendonlydir" / "base.rdb")
    (tmp_path / "appendonlydir" / "appendonly.aof.manifest").write_text("file base.rdb seq 1 type b\n")
    with Deployment(tmp_path) as deployment:
        deployment.start_servers()
        deployment.start_edge(
            "device", "--data", old / "logs/north.csv", FEDLARK_CREDENTIAL=expected["device"]
        )
        deployment.start_edge("edge", "--data", old / "logs")
        resumed = deployment.result(expected["unfinished"])
        assert [(name, found.rounds) for name, found in resumed.methods.items()] == [
            ("local", 1),
            ("fedadam", 12),
            ("personal", 13),
        ]
        assert resumed.methods["fedadam"].edge_accuracy > 0.55
        client, finished = deployment.client, expected["finished"]
        assert list(client.result(finished).methods) == ["fedavg", "dp-fed", "kd-smote"]
        assert len(client.rounds(finished)) == 8 and "<html" in client.report(finished)
        (tmp_path / "model.safetensors").write_bytes(client.model(finished, "fedavg"))
        assert any(agent.device for agent in client.agents())
    predictor = fedlark.Predictor.load(tmp_path / "model.safetensors")
    np.testing.assert_allclose(predictor.predict(ROWS), expected["edge"], rtol=1e-5)
