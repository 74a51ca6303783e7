"""Cloud, optimizer and agents as real processes, with real Redis."""

import json
import re

import httpx
import numpy as np
import pytest

import fedlark
from fedlark_core.learning.trained_model import TrainedModel
from support import REPOSITORY
from support.deployment import Deployment, assert_same_outcome, until
from support.tables import frames_table

SMALL = {"data.nodes": 6, "data.rows": 600, "local_epochs": 1, "methods": ["fedavg"]}
OWN_METHOD, OWN_MODEL = (REPOSITORY / f"examples/own_{name}.py" for name in ("method", "model"))


@pytest.fixture
def deployment(tmp_path):
    with Deployment(tmp_path) as deployment:
        yield deployment


def loads(deployment):
    return sorted(agent.nodes for agent in deployment.client.agents())


def test_scaling_during_a_run_loses_no_node_and_gives_the_in_process_result(deployment):
    settings = SMALL | {"methods": ["local", "fedavg"], "rounds": 80, "alone.max_steps": 100, "seed": 3}
    deployment.start_servers()
    for name in "abc":
        deployment.start_edge(name)
    run_id = deployment.submit(settings)
    deployment.wait_for_round(2)
    with deployment.between_rounds():
        until(lambda: loads(deployment) == [2, 2, 2])
        for name in "de":
            deployment.start_edge(name)
        until(lambda: loads(deployment) == [1, 1, 1, 1, 2])
    deployment.wait_for_round(deployment.client.status().run.round + 2)
    with deployment.between_rounds():
        for name in "abc":
            deployment.processes[name].terminate()
        until(lambda: loads(deployment) == [3, 3])
        assert deployment.client.status().run.round < settings["rounds"]
    assert [deployment.exit_code(name) for name in "abc"] == [0, 0, 0]
    assert re.search(r"^fedlark_agents\S* 2\.0$", httpx.get(f"{deployment.url}/metrics").text, re.MULTILINE)

    result, reference = deployment.result(run_id), fedlark.run(settings=settings)
    assert_same_outcome(result, reference, ["local", "fedavg"])
    found, expected = result.methods["fedavg"], reference.methods["fedavg"]
    assert (found.uplink_bytes, found.energy_j) == (expected.uplink_bytes, pytest.approx(expected.energy_j))


def test_the_cloud_starts_its_own_run_on_the_edges_data_once(deployment, tmp_path):
    data = tmp_path / "my data"
    data.mkdir()
    for seed, node in enumerate(["kitchen", "attic <1>"]):
        frames_table(200, seed).to_csv(data / f"{node}.csv", index=False)
    deployment.start_edge("edge", FEDLARK_DATA=str(data), FEDLARK_LOG_JSON="1")
    overrides = 'rounds=2 local_epochs=1; methods=["local", "fedavg"] alone.max_steps=20'
    deployment.start_servers(FEDLARK_RUNS="", FEDLARK_SET=overrides, FEDLARK_DATA=str(data))
    (run,) = until(deployment.client.runs)
    result = deployment.result(run.id)
    assert (list(result.nodes), list(result.methods)) == (["attic <1>", "kitchen"], ["local", "fedavg"])
    until(lambda: re.search(r"^fedavg +\d", deployment.log("cloud"), re.MULTILINE))
    assert all(json.loads(line)["message"] for line in deployment.log("edge").splitlines())

    deployment.kill("cloud")
    deployment.revive("cloud")
    until(lambda: "already finished" in deployment.log("cloud"))
    assert [record.id for record in deployment.client.runs()] == [run.id]


def test_plugins_and_a_model_larger_than_a_grpc_message(deployment):
    deployment.start_servers("--plugin", OWN_METHOD, "--plugin", OWN_MODEL)
    deployment.start_edge("edge", "--plugin", OWN_MODEL)
    settings = SMALL | {"data.nodes": 2, "rounds": 2}
    own = deployment.submit(settings | {"methods": ["fedavgm"], "model.name": "residual"})
    large = deployment.submit(settings | {"model.hidden": [1200, 1200], "recipe.learning_rate": 0.001})
    assert deployment.result(own).methods["fedavgm"].rounds == 2
    assert deployment.result(large).methods["fedavg"].dropped == {}
    weights = TrainedModel.from_bytes(deployment.client.model(large)).weights
    assert weights.nbytes > 4 * 2**20
    assert np.isfinite(weights).all()


def test_a_run_says_what_it_waits_for(deployment):
    def waits_for(text):
        until(
            lambda: (
                (run := deployment.client.status().run) and run.state == "waiting" and text in run.activity
            )
        )

    deployment.start_servers()
    deployment.kill("optimizer")
    run_id = deployment.submit(SMALL | {"rounds": 2})
    waits_for("an agent")
    deployment.start_edge("edge")
    waits_for("optimizer")
    deployment.kill("redis")
    deployment.revive("optimizer")
    waits_for("Redis")
    deployment.revive("redis")
    assert deployment.result(run_id).methods["fedavg"].rounds == 2


def test_a_silent_agent_is_cut_off_within_10_s_but_not_one_that_is_only_busy(deployment, tmp_path):
    (tmp_path / "slow.py").write_text(
        "import ctypes, pathlib\n"
        "def hook(node, setting, calls=[]):\n"
        "    calls.append(node)\n"
        "    if len(calls) == 1:\n"
        "        pathlib.Path(__file__).with_suffix('.busy').touch()\n"
        "        ctypes.PyDLL(None).sleep(11)  # holds the interpreter's lock\n"
    )
    deployment.start_servers()
    deployment.start_edge("busy", "--plugin", tmp_path / "slow.py", "--hook", "slow:hook")
    deployment.start_edge("silent")
    deployment.wait_for_agents(2)
    run_id = deployment.submit(SMALL | {"rounds": 3})
    until((tmp_path / "slow.busy").exists)
    deployment.process("silent").suspend()
    deployment.wait_for_agents(1, timeout_s=10)
    assert deployment.result(run_id).methods["fedavg"].dropped == {}
    assert deployment.log("cloud").count(" left: ") == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["edge", "--data", "no/such/folder"], "no/such/folder does not exist"),
        (["edge", "--data", "a=.", "--data", "a=.."], "two datasets are named 'a'"),
        (["edge", "--credential", "fedlark1.cut"], "credential is damaged"),
        (["edge", "--cloud", "http://127.0.0.1:1"], "HOST:PORT"),
        (["edge", "--device", "abacus"], "abacus"),
        (["edge", "--epsilon-cap", "nan"], "--epsilon-cap"),
        (["edge", "--min-group", "5"], "--share sums"),
        (["cloud", "--set", "round=3"], "unknown setting 'round'"),
        (["cloud", "--runs", "frame"], "unknown preset 'frame'"),
        (["cloud", "--gateway", "127.0.0.1:99999"], "HOST:PORT"),
    ],
)
def test_a_bad_option_stops_the_service_with_one_line(deployment, arguments, cause):
    deployment.start("service", arguments)
    assert deployment.exit_code("service") == 1
    (line,) = deployment.log("service").splitlines()
    assert cause in line
