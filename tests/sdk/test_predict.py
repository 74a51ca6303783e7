import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import fedlark
from fedlark.cli import app
from fedlark.spreadsheet import safe_csv
from fedlark_core.tensors import save_tensors
from fedlark_edge.serving.shelf import model_key
from fedlark_edge.state import NodeState
from support import REPOSITORY
from support.predictors import awkward_table, random_model
from support.srsran import ue_csv, ue_reports
from support.tables import frames_table, written

TABLES = {f"car {index}": frames_table(400, seed=index) for index in range(3)}

WITHOUT_FEDLARK = """
import sys
sys.modules.update(dict.fromkeys(["fedlark", "fedlark_core", "fedlark_edge", "fedlark_cloud", "torch"]))
import csv, numpy as np, onnxruntime
rows = list(csv.DictReader(open(sys.argv[2])))
numeric = ("snr_db", "queue_bytes")
feed = {name: np.array([row[name] or "nan" for row in rows], float).astype("f4") for name in numeric}
feed["modulation"] = np.array([row["modulation"] for row in rows], object)
print(onnxruntime.InferenceSession(sys.argv[1]).run(["ErrorProbability"], feed)[0].tolist())
"""
WITHOUT_TORCH = """
import sys
sys.modules["torch"] = None
import fedlark
print(fedlark.Predictor.load(sys.argv[1], "car 1", "local").predict(sys.argv[2]).tolist())
"""


@pytest.fixture(scope="module")
def result():
    return fedlark.run(data=TABLES, methods=["local", "fedavg"], rounds=3, local_epochs=5)


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def printed(script, *arguments):
    return json.loads(subprocess.check_output([sys.executable, "-W", "ignore", "-c", script, *arguments]))


@pytest.mark.parametrize("method", ["local", "fedavg"])
def test_a_nodes_predictor_repeats_the_score_that_the_run_reported(result, method):
    for node, table in TABLES.items():
        test = table[200:]
        errors = result.predictor(node, method).predict(test)
        score = result.methods[method].nodes[node]
        assert np.mean((errors > 0.5) == test["error"]) == score.accuracy
        assert -np.log(np.where(test["error"], errors, 1 - errors)).mean() == pytest.approx(
            score.log_loss, 1e-3
        )


def test_exported_files_predict_alike_and_need_neither_fedlark_nor_torch(result, tmp_path):
    rows = written(tmp_path, awkward_table().to_csv(index=False))
    command("export", result.folder, "--node", "car 1", "--method", "local", "--out", tmp_path / "car.v1")
    table = pd.read_csv(io.StringIO(command("predict", tmp_path / "car.v1.safetensors", rows).stdout))
    assert table["t"].tolist() == awkward_table()["t"].tolist()
    assert np.ptp(table["error_probability"]) > 0.3
    for found in (
        printed(WITHOUT_FEDLARK, tmp_path / "car.v1.onnx", rows),
        printed(WITHOUT_TORCH, result.folder, rows),
    ):
        np.testing.assert_allclose(found, table["error_probability"], atol=1e-5)


def test_a_state_folder_gives_the_nodes_model_and_a_run_the_global_one(result):
    from_state = fedlark.Predictor.load(result.folder / "state", "car 2")
    scored = result.predictor("car 2", "local").model
    assert from_state.model.blueprint == scored.blueprint
    assert np.corrcoef(from_state.model.weights, scored.weights)[0, 1] > 0.9
    assert result.predictor().origin == "the global fedavg model"


def test_a_state_folder_exports_the_newest_runs_model(tmp_path):
    for seed, (run, method) in enumerate([("monday", "personal"), ("friday", "fedavg")]):
        model = random_model(seed=seed)
        NodeState(tmp_path / "state", "own", "car").put(model_key(run, method), model.to_bytes())
    said = command("export", tmp_path / "state", "--out", tmp_path / "car.safetensors").stdout
    assert "fedavg model from run friday" in said
    assert (tmp_path / "car.safetensors").read_bytes() == model.to_bytes()


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"node": "bus"}, "no node 'bus'; the nearest are 'car "),
        ({"method": "local"}, "no 'local' model: with no node named, the global models are fedavg"),
        ({"node": "car 0", "method": "tf-kd"}, "the node's models are local, fedavg"),
    ],
)
def test_a_model_that_the_run_lacks_is_refused_with_those_it_has(result, choice, message):
    with pytest.raises(fedlark.FedlarkError, match=message):
        result.predictor(**choice)


def described(text):
    return save_tensors({"weights": np.zeros(3, np.float32), "description": np.frombuffer(text, np.uint8)})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"snr,error", "not valid safetensors"),
        (described(b"[1"), "damaged"),
        (described(b'{"format": 3}'), "upgrade"),
    ],
    ids=range(3),
)
def test_a_file_that_is_no_model_is_refused(tmp_path, content, message):
    with pytest.raises(fedlark.FedlarkError, match=rf"model\.safetensors.*{message}"):
        fedlark.Predictor.load(written(tmp_path, content, "model.safetensors"))


def test_no_file_is_overwritten_unasked(result, tmp_path):
    rows = written(tmp_path, frames_table().to_csv(index=False))
    before = rows.read_bytes()
    with pytest.raises(fedlark.FedlarkError, match="exists"):
        command("predict", result.folder, rows, "--out", rows)
    assert rows.read_bytes() == before
    command("predict", result.folder, rows, "--out", rows, "--overwrite")
    assert pd.read_csv(rows)["error_probability"].between(0, 1).all()


def test_each_class_gets_a_column_and_text_stays_text(tmp_path):
    model = written(
        tmp_path, random_model(label="modulation", features=("snr_db",)).to_bytes(), "m.safetensors"
    )
    rows = written(tmp_path, "node,snr_db\n=1+1,-2.5\n")
    header, line = command("predict", model, rows).stdout.splitlines()
    assert header == "node,snr_db,probability_16qam,probability_64qam,probability_qpsk"
    assert line.startswith("'=1+1,-2.5,0.")


def test_csv_holds_no_formula():
    frame = pd.DataFrame({"=a": ["=1", " +1", "-x", "@x", "a;=1", "car-7", None], "n": -1.5})
    expected = ["'=a", "'=1", "' +1", "'-x", "'@x", "a;'=1", "car-7", ""]
    for kind in (str, object, "category"):
        lines = safe_csv(frame.astype({"=a": kind})).splitlines()
        assert [line.rpartition(",")[0] for line in lines] == expected
        assert lines[1].endswith(",-1.5")


def test_csv_gives_numbers_in_their_shortest_exact_digits():
    frame = pd.DataFrame(
        {"ms": [1700000000123.0, None], "x": [0.1, 1e-7], "y": np.float32([1234.56, np.inf])}
    )
    assert safe_csv(frame[::-1]).splitlines() == ["ms,x,y", ",1e-7,inf", "1700000000123,0.1,1234.56"]


def test_the_own_data_example_runs(tmp_path):
    output = subprocess.check_output(
        [sys.executable, REPOSITORY / "examples/own_data.py", tmp_path], text=True
    )
    lost = [int(line.split("%")[0].split()[-1]) for line in output.splitlines() if "loses" in line]
    assert len(lost) == 2 and lost[0] > lost[1]
    assert (tmp_path / "north.onnx").exists()


def test_a_run_on_raw_srsran_logs_predicts_on_a_new_one(tmp_path):
    logs = {f"ue{seed}": ue_reports(900, seed) for seed in range(2)}
    fedlark.run(data=logs, methods=["fedavg"], rounds=3, local_epochs=10, seed=0, out=tmp_path / "run")
    new = written(tmp_path, ue_csv(ue_reports(300, seed=9)), "ue_metrics.csv")
    found = pd.read_csv(io.StringIO(command("predict", tmp_path / "run", new).stdout))
    assert len(found) == 200
    assert ((found["error_probability"] > 0.5) == found["error"]).mean() > 0.85
