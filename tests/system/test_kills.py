"""`kill -9` on any service, at seeded random moments."""

import random
import time
from collections import Counter

import pytest

from fedlark_edge.state import NodeState
from support.deployment import Deployment, assert_same_outcome, until

PLAIN = ["local", "fedavg", "scaffold", "kd-scr"]
SETTINGS = {
    "methods": [*PLAIN, "dp-fed"],
    "rounds": 12,
    "local_epochs": 1,
    "data": {"nodes": 6, "rows": 800},
    "alone.max_steps": 60,
    "teacher.max_steps": 40,
}
SERVICES = ["cloud", "redis", "optimizer", "a", "b"]


def ledgers(deployment, result):
    states = (NodeState(deployment.home.edge, result.data.dataset, node) for node in result.nodes)
    return [state.spent() for state in states]


def position(deployment, run_id):
    run = deployment.client.status().run
    return run and run.id == run_id and run.state != "waiting" and run


@pytest.mark.parametrize("kills", [10, pytest.param(200, marks=pytest.mark.long)])
def test_runs_survive_kills_with_the_undisturbed_result(tmp_path, kills):
    chance = random.Random(kills)
    victims = chance.sample(SERVICES * (kills // len(SERVICES)), kills)
    moments = Counter()
    with Deployment(tmp_path) as deployment:
        deployment.start_servers()
        for name in "ab":
            deployment.start_edge(name, "--share", "raw")
        reference = deployment.result(deployment.submit(SETTINGS))
        while victims:
            before = ledgers(deployment, reference)
            run_id = deployment.submit(SETTINGS)
            while victims:
                # Most kills hit a run at work; the rest hit its recovery from the one before.
                if (
                    chance.random() < 0.8
                    and until(lambda run_id=run_id: position(deployment, run_id)).state != "running"
                ):
                    break
                time.sleep(chance.uniform(0, 0.5))
                run = until(lambda: [deployment.client.status().run])[0]
                moments[run and (run.method, run.activity)] += 1
                victim = victims.pop()
                deployment.kill(victim)
                time.sleep(chance.uniform(0, 0.2))
                deployment.revive(victim)

            result = deployment.result(run_id)
            assert_same_outcome(result, reference, PLAIN)
            for name in ("fedavg", "scaffold", "dp-fed"):
                found, expected = result.methods[name], reference.methods[name]
                rounds = until(lambda run_id=run_id, name=name: deployment.client.rounds(run_id, name))
                assert [record.round for record in rounds] == list(range(1, expected.rounds + 1))
                assert (found.dropped, found.epsilon) == ({}, pytest.approx(expected.epsilon))
            assert result.methods["fedavg"].energy_j == pytest.approx(reference.methods["fedavg"].energy_j)
            assert result.methods["fedavg"].log_loss == pytest.approx(
                reference.methods["fedavg"].log_loss, 1e-4
            )
            for node, earlier, now in zip(result.nodes, before, ledgers(deployment, result), strict=True):
                added = type(now)(now.rdp - earlier.rdp, now.failure - earlier.failure)
                reported = result.methods["dp-fed"].nodes[node].epsilon
                assert added.epsilon(result.config.privacy.delta) == pytest.approx(reported, rel=0.01)
        assert not any("Traceback" in deployment.log(name) for name in SERVICES)
    print(*(f"{count} kills during {moment}" for moment, count in moments.most_common()), sep="\n")
