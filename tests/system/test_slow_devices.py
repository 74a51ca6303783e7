"""Devices that hang or dawdle, on real processes."""

from collections import Counter

import pytest

from support.deployment import Deployment, until
from support.tables import frames_table

HOOKS = """
import pathlib, time

def dawdle(node, setting):
    time.sleep(0.3)

def hang(node, setting):
    while pathlib.Path(__file__).with_name("hang").exists():
        time.sleep(0.05)
"""
SETTINGS = {"local_epochs": 1, "model.hidden": [8], "faults.min_nodes": 3}


@pytest.fixture
def deployment(tmp_path):
    """Three devices of one node each; `start` gives the last its hook."""
    with Deployment(tmp_path) as found:

        def start(hook):
            (tmp_path / "slow_hooks.py").write_text(HOOKS)
            (tmp_path / "plugin.py").touch()  # Loading it puts its folder on the path.
            found.start_servers()
            for seed, node in enumerate("abc"):
                frames_table(300, seed=seed).to_csv(tmp_path / f"{node}.csv", index=False)
                more = [
                    "--plugin",
                    tmp_path / "plugin.py",
                    "--hook",
                    f"slow_hooks:{hook}",
                    "--set",
                    "devices.p_max_w=0.02",
                ]
                found.start_edge(node, "--data", tmp_path / f"{node}.csv", *(more if node == "c" else ()))
            found.wait_for_agents(3)

        found.start_all = start
        yield found


def test_a_hung_device_costs_one_timeout_and_returns_when_it_recovers(deployment):
    (deployment.folder / "hang").touch()
    deployment.start_all("hang")
    run_id = deployment.submit({**SETTINGS, "methods": ["fedavg"], "rounds": 12, "faults.round_timeout_s": 3})
    deployment.wait_for_round(3)
    (deployment.folder / "hang").unlink()
    result, rounds = deployment.result(run_id), deployment.client.rounds(run_id)
    assert rounds[0].wall_s > 3 > max(record.wall_s for record in rounds[1:])
    assert "hung before" in rounds[1].dropped["c"] and not rounds[-1].dropped
    assert rounds[-1].plan.p["c"] <= 0.02 == result.nodes["c"].device["p_max_w"]


def test_fedbuff_does_not_wait_for_a_slow_device_and_outlasts_kills(deployment):
    deployment.start_all("dawdle")
    settings = {**SETTINGS, "methods": ["fedbuff"], "fedbuff.buffer": 2, "rounds": 150, "update_bits": 4}
    run_id = deployment.submit(settings)
    for victim, at_round in (("cloud", 20), ("a", 50)):
        until(lambda at=at_round: deployment.client.run(run_id).round >= at)
        deployment.kill(victim)
        deployment.revive(victim)
    fedbuff, rounds = deployment.result(run_id).methods["fedbuff"], deployment.client.rounds(run_id)
    assert [record.round for record in rounds] == list(range(1, 151)) and len(fedbuff.nodes) == 3
    turns = Counter(node for record in rounds for node in record.plan.f)
    assert 0 < turns["c"] < turns["b"] / 2 and max(record.metrics["staleness"] for record in rounds) >= 2
    assert sum(record.energy_j for record in rounds) == pytest.approx(fedbuff.energy_j)
    assert fedbuff.edge_accuracy > 0.6
