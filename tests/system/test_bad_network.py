"""The agents are in one network namespace and the servers in another."""

import time

import pytest

import fedlark
from support.deployment import Deployment, assert_same_outcome, fork_server, until
from support.namespaces import ADDRESSES, Link

SETTINGS = {"methods": ["fedavg"], "local_epochs": 1, "data.nodes": 4, "data.rows": 500}


@pytest.fixture
def link():
    fork_server()  # Started inside a namespace, it would keep later tests' services there.
    with Link() as link:
        yield link


@pytest.fixture
def deployment(link, tmp_path):
    with link.inside("cloud"), Deployment(tmp_path) as deployment:
        deployment.gateway = f"{ADDRESSES['cloud']}:50051"
        deployment.start_servers()
        with link.inside("edge"):
            deployment.start_edge("a")
            deployment.start_edge("b")
        yield deployment


@pytest.mark.parametrize(
    "size",
    [
        pytest.param({"rounds": 2, "model.hidden": [8]}, id="short"),
        pytest.param({"rounds": 10}, id="long", marks=pytest.mark.long),
    ],
)
def test_a_run_completes_with_a_fifth_of_all_packets_lost(link, deployment, size):
    link.lose(20)
    result = deployment.result(deployment.submit(SETTINGS | size), timeout_s=600)
    assert link.lost_packets() > 5
    assert_same_outcome(result, fedlark.run(settings=SETTINGS | size), ["fedavg"])


@pytest.mark.long
def test_a_run_waits_out_a_partition_of_30_s(link, deployment):
    settings = SETTINGS | {"rounds": 200}
    run_id = deployment.submit(settings)
    deployment.wait_for_round(5)
    with deployment.between_rounds():
        link.lose(100)
    healing_s = time.monotonic() + 30
    deployment.wait_for_agents(0, timeout_s=10)
    until(lambda: "waiting for a quorum" in deployment.client.status().run.activity)
    time.sleep(max(0, healing_s - time.monotonic()))
    assert all("waiting for the cloud" in deployment.log(name) for name in "ab")
    link.lose(0)
    assert_same_outcome(deployment.result(run_id), fedlark.run(settings=settings), ["fedavg"])


@pytest.mark.long
def test_a_large_model_crosses_a_slow_link_without_being_taken_for_silence(link, deployment):
    link.limit("1mbit")
    settings = SETTINGS | {"rounds": 1, "data.nodes": 1, "model.hidden": [1100, 1100]}
    outcome = deployment.result(deployment.submit(settings), timeout_s=300).methods["fedavg"]
    assert outcome.uplink_bytes > 4 * 2**20
    assert " left: " not in deployment.log("cloud")
