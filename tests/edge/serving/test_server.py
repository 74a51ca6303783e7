import socket
import stat
import tempfile
from pathlib import Path

import httpx
import numpy as np
import pytest

from fedlark_core.errors import FedlarkError
from fedlark_edge.serving.predictor import Predictor
from fedlark_edge.serving.server import serving
from fedlark_edge.serving.shelf import model_key
from fedlark_edge.state import NodeState
from support.predictors import random_model
from support.srsran import ue_reports
from support.tables import frames_table

ROW = {"snr_db": None, "mcs": 4, "modulation": "QPSK"}


def keep(state_dir, run, method, seed=0, node="car 7", dataset="own"):
    model = random_model(frames_table().drop(columns="queue_bytes").assign(mcs=np.arange(40) % 29), seed=seed)
    NodeState(state_dir, dataset, node).put(model_key(run, method), model.to_bytes())
    return Predictor(model)


@pytest.fixture
def client(tmp_path):
    with serving("0", tmp_path) as url, httpx.Client(base_url=url, trust_env=False) as client:
        assert client.base_url.host == "127.0.0.1"
        yield client


@pytest.fixture
def socket_path():
    with tempfile.TemporaryDirectory() as folder:  # pytest's own paths can be too long for a socket.
        yield Path(folder, "predict.sock")


def test_the_newest_personal_model_is_served_without_a_restart(tmp_path, client):
    assert "no model is kept" in client.post("/predict", json={"row": ROW}).json()["detail"]
    for seed, run in enumerate(["monday", "friday"]):
        predictor = keep(tmp_path, run, "personal", seed)
        keep(tmp_path, run, "local", seed=9)
        answer = client.post("/predict", json={"row": ROW}).json()
        assert (answer["run"], answer["method"]) == (run, "personal")
        assert answer["error_probability"] == answer["probabilities"]["1"] == predictor.predict(ROW)
    answer = client.post("/predict", json={"row": ROW, "method": "local"}).json()
    assert (answer["run"], answer["method"]) == ("friday", "local")


def test_a_raw_log_s_latest_reports_give_the_next_one_s_error(tmp_path, client):
    log = ue_reports(29).dropna(axis=1)
    model = random_model(log)
    NodeState(tmp_path, "own", "ue").put(model_key("monday", "personal"), model.to_bytes())
    answer = client.post("/predict", json={"reports": log[:-1].to_dict("records")}).json()
    assert answer["error_probability"] == pytest.approx(Predictor(model).predict(log)[-1], abs=1e-6)
    for body in ({}, {"reports": []}, {"reports": [ROW]}, {"row": ROW, "reports": []}):
        assert client.post("/predict", json=body).status_code == 400


@pytest.mark.parametrize(
    ("newer", "served"),
    [
        (["fedavg"], ("friday", "fedavg")),
        (["local", "personal", "fedavg"], ("friday", "personal")),
        (["local", "kd-smote", "dp-fed"], ("friday", "kd-smote")),
        (["local"], ("monday", "personal")),
    ],
    ids=str,
)
def test_a_newer_run_is_served_unless_it_has_only_the_baseline(tmp_path, client, newer, served):
    models = {("monday", "personal"): keep(tmp_path, "monday", "personal")}
    for seed, method in enumerate(newer, start=1):
        models["friday", method] = keep(tmp_path, "friday", method, seed)
    answer = client.post("/predict", json={"row": ROW}).json()
    assert (answer["run"], answer["method"]) == served
    assert answer["error_probability"] == models[served].predict(ROW)
    assert client.post("/predict", json={"row": ROW, "method": "personal"}).json()["method"] == "personal"


def test_a_unit_is_converted_or_refused(tmp_path, client):
    model = random_model(frames_table()[["snr_db", "error"]].assign(band=["5 MHz", "20 MHz"] * 20))
    NodeState(tmp_path, "own", "car").put(model_key("r", "personal"), model.to_bytes())
    bare, other, wrong = (
        client.post("/predict", json={"row": {"snr_db": 3, "band": band}}) for band in (5, "5000 kHz", "5 ms")
    )
    assert bare.json() == other.json()
    assert (wrong.status_code, "the model needs mhz" in wrong.json()["detail"]) == (400, True)


def test_an_agent_with_several_nodes_is_asked_which(tmp_path, client):
    keep(tmp_path, "r", "personal", 1)
    keep(tmp_path, "r", "personal", 2, node="bus")
    predictor = keep(tmp_path, "r", "personal", 3, node="bus", dataset="other")

    def ask(**question):
        return client.post("/predict", json={"row": ROW, **question}).json()

    assert ask()["detail"] == "choose a node: models are kept for bus, car_7"
    assert ask(node="bus")["detail"] == "choose a dataset: models are kept for other, own"
    assert ask(node="bus", dataset="other")["error_probability"] == predictor.predict(ROW)
    assert "no model is kept" in ask(node="*")["detail"]


@pytest.mark.parametrize(
    ("route", "options", "status", "cause"),
    [
        ("/predict", {"content": "{"}, 400, "JSON"),
        ("/predict", {"json": {"row": {"mcs": 1}}}, 400, "lacks the column"),
        ("/predict", {"json": {"row": ROW, "method": "fedavg"}}, 400, "no 'fedavg' model"),
        ("/predict", {"json": {"row": ROW}, "headers": {"Origin": "null"}}, 403, "web pages"),
        ("/model", {"json": {}}, 404, "/predict"),
    ],
)
def test_a_faulty_request_is_told_why_and_the_server_goes_on(tmp_path, client, route, options, status, cause):
    keep(tmp_path, "r", "personal")
    response = client.post(route, **options)
    assert (response.status_code, cause in response.json()["detail"]) == (status, True)
    assert client.post("/predict", json={"row": ROW}).status_code == 200


def test_an_oversized_request_is_refused_before_its_body(client):
    with socket.create_connection(("127.0.0.1", client.base_url.port)) as connection:
        connection.sendall(b"POST /predict HTTP/1.1\r\nContent-Length: 1000001\r\n\r\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_a_socket_is_private_replaces_a_stale_one_and_is_removed(tmp_path, socket_path):
    predictor = keep(tmp_path, "r", "personal")
    with socket.socket(socket.AF_UNIX) as killed:
        killed.bind(str(socket_path))
    with (
        serving(str(socket_path), tmp_path),
        httpx.Client(transport=httpx.HTTPTransport(uds=str(socket_path))) as client,
    ):
        assert stat.S_IMODE(socket_path.stat().st_mode) == 0o600
        with pytest.raises(FedlarkError, match="in use"), serving(str(socket_path), tmp_path):
            pass
        answer = client.post("http://localhost/predict", json={"row": ROW}).json()
        assert answer["error_probability"] == predictor.predict(ROW)
    assert not socket_path.exists()


def test_no_host_can_be_named_and_no_file_is_replaced(tmp_path, socket_path):
    socket_path.write_text("notes")
    for address, message in {
        "127.0.0.1:0": "stay on this machine",
        str(socket_path): "in use",
        "70000": "port",
    }.items():
        with pytest.raises(FedlarkError, match=message), serving(address, tmp_path):
            pass
    assert socket_path.read_text() == "notes"


def test_a_demo_s_nodes_do_not_hide_the_radio_s_model(tmp_path, client):
    keep(tmp_path, "monday", "personal")
    for node in ("vehicle00", "vehicle01"):
        keep(tmp_path, "demo", "fedavg", node=node, dataset="mnist")
    assert client.post("/predict", json={"row": ROW}).json()["run"] == "monday"
    assert client.post("/predict", json={"row": ROW, "node": "vehicle01"}).json()["run"] == "demo"


def test_the_fleet_s_model_is_not_counted_as_a_further_node(tmp_path, client):
    for node in ("*", "car 7"):
        keep(tmp_path, "monday", "personal", node=node)
        assert client.get("/health").json()["serving_nodes"] == 1
