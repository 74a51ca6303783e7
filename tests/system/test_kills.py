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
    "rounds": 10,
    "local_epochs": 1,
    "data": {"nodes": 6, "rows": 800},
    "alone.max_steps": 40,
    "teacher": {"model.name": "student", "max_steps": 300, "patience": 100},
}
SERVICES = ["cloud", "redis", "optimizer", "a", "b"]


def ledgers(deployment, result, *series):
    states = (NodeState(deployment.home.edge, result.data.dataset, node) for node in result.nodes)
    return [state.spent(*series) for state in states]


def disturb(deployment, run_id, victims, chance, moments):
    """Kills until the run ends or no victim is left."""

    def at_work(method):
        run = deployment.client.run(run_id)
        reached = run.method == method or method in run.finished_methods
        return (run.ended_at or (run.state == "running" and reached)) and run

    for method in SETTINGS["methods"]:
        for _ in range(min(len(victims), chance.randint(1, 3))):
            run = until(lambda method=method: at_work(method))
            if run.ended_at:
                return
            moments[run.method, run.activity] += 1
            # A second kill hits the recovery from the first.
            for _ in range(min(len(victims), chance.choice([1, 1, 1, 2]))):
                time.sleep(chance.uniform(0, 0.1))
                victim = victims.pop()
                deployment.kill(victim)
                time.sleep(chance.uniform(0, 0.2))
                deployment.revive(victim)


def check(deployment, result, reference, spent_before):
    assert_same_outcome(result, reference, PLAIN)
    for name in ("fedavg", "scaffold", "dp-fed"):
        found, expected = result.methods[name], reference.methods[name]
        rounds = until(lambda name=name: deployment.client.rounds(result.run_id, name))
        assert [record.round for record in rounds] == list(range(1, expected.rounds + 1))
        assert (found.dropped, found.epsilon) == ({}, pytest.approx(expected.epsilon))
        # Noisy scores differ in length, and every byte is charged.
        assert found.energy_j == pytest.approx(expected.energy_j, 1e-3 if name == "dp-fed" else 1e-4)
        assert name == "dp-fed" or found.log_loss == pytest.approx(expected.log_loss, 1e-4)
    # Each ledger has grown by exactly one undisturbed run: no release was forgotten, and none made twice.
    one_run = ledgers(deployment, reference, f"{reference.run_id}/")
    for before, cost, now in zip(spent_before, one_run, ledgers(deployment, result), strict=True):
        assert cost.rdp.any()
        assert now.rdp == pytest.approx((before + cost).rdp)


@pytest.mark.parametrize(
    "kills", [pytest.param(10, id="short"), pytest.param(200, id="long", marks=pytest.mark.long)]
)
def test_runs_survive_kills_with_the_undisturbed_result(tmp_path, kills):
    chance, moments = random.Random(kills), Counter()
    victims = chance.sample(SERVICES * (kills // len(SERVICES)), kills)
    with Deployment(tmp_path) as deployment:
        deployment.start_servers()
        for name in "ab":
            deployment.start_edge(name, "--share", "raw")
        reference = deployment.result(deployment.submit(SETTINGS))
        while victims:
            spent_before = ledgers(deployment, reference)
            run_id = deployment.submit(SETTINGS)
            disturb(deployment, run_id, victims, chance, moments)
            check(deployment, deployment.result(run_id), reference, spent_before)
        assert not any("Traceback" in deployment.log(name) for name in SERVICES)
    print(*(f"{count} kills just after {moment}" for moment, count in moments.most_common()), sep="\n")
