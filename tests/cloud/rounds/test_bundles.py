import sqlite3
import tracemalloc
from contextlib import closing
from dataclasses import replace
from threading import Thread

import numpy as np
import pytest

from fedlark_cloud.rounds.folding import Folding
from fedlark_cloud.rounds.reducers import Mean, TrimmedMean
from fedlark_core.learning.trained_model import TrainedModel
from fedlark_core.tasks import HANDLERS
from fedlark_core.tasks.basic import Train, Update
from fedlark_edge.catalog import Catalog
from fedlark_edge.commits import Commits
from fedlark_edge.service import serve
from fedlark_edge.uplink import Uplink
from support.deployment import until
from support.engine import Rig
from support.gateway import Gateway

MANY = {"data.nodes": 20, "data.rows": 100, "rounds": 2}


def both_ways(folder, settings):
    singly, bundled = Rig(folder / "singly", MANY | settings), Rig(folder / "bundled", MANY | settings)
    bundled.bundles = True
    return (singly, singly.run()), (bundled, bundled.run())


@pytest.mark.parametrize(
    "settings",
    [
        {"methods": ["fedavg", "scaffold", "dp-fed"]},
        {"aggregation.weight_by_rows": True},
        {"aggregation.weight_by_rows": False},
        {"aggregation.rule": "median"},
    ],
)
def test_bundles_change_no_result_and_no_charge(tmp_path, settings):
    (singly, expected), (bundled, result) = both_ways(tmp_path, settings)
    assert len(bundled.exchanges) < len(singly.exchanges) / 5
    assert result.methods == expected.methods
    assert np.array_equal(bundled.weights(), singly.weights())


def test_an_agent_sends_one_sum(tmp_path):
    (singly, _), (bundled, _) = both_ways(tmp_path, {"model.hidden": [50, 50]})
    [(_, summed)] = bundled.training(1)
    assert len(summed.nodes) == 20
    assert summed.size_bytes < 2.5 * singly.training(1)[0][1].size_bytes


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda node, reply: reply.update.fill(np.nan), "NaN"),
        (lambda node, reply: reply.update.fill(100), "implausibly large"),
        (lambda node, reply: reply.monitor.fill(np.inf), "infinity"),
        (lambda node, reply: setattr(node, "rows_processed", 10**9), "beyond its plan"),
    ],
)
def test_a_bad_node_is_left_out_of_a_sum_alone(tmp_path, monkeypatch, spoil, reason):
    train = HANDLERS["Train"][1]

    async def handler(node, task):
        reply = await train(node, task)
        if node.id.endswith("07"):
            spoil(node, reply)
        return reply

    monkeypatch.setitem(HANDLERS, "Train", (Train, handler))
    (singly, _), (bundled, result) = both_ways(tmp_path, {})
    [(node, said)] = result.methods["fedavg"].dropped.items()
    assert node.endswith("07")
    assert reason in said
    assert np.array_equal(bundled.weights(), singly.weights())


@pytest.mark.parametrize("is_device", [False, True])
def test_over_grpc_only_the_operators_own_agent_bundles(tmp_path, is_device):
    direct, remote = Rig(tmp_path / "direct", MANY), Rig(tmp_path / "remote", MANY)
    expected, remote.agent.catalog = direct.run(), Catalog()
    with closing(Gateway(tmp_path / "gateway")) as gateway:
        credential = gateway.issue(*expected.nodes)[1] if is_device else gateway.identity.credential
        with closing(Uplink(gateway.address, lambda: credential, "agent")) as uplink:
            Thread(target=serve, args=(remote.agent, uplink), daemon=True).start()
            until(gateway.fleet.agents)
            remote.bundles, remote._fleet, remote.open = True, gateway.fleet, gateway.fleet.open
            assert remote.run().methods == expected.methods
    assert len(remote.training(1)) == (20 if is_device else 1)


def test_a_malformed_bundle_is_asked_for_again_singly(tmp_path):
    def garble(order, reply):
        return replace(reply, payload=reply.payload[:-1]) if reply.others else reply

    plain, garbled = Rig(tmp_path / "plain", MANY), Rig(tmp_path / "garbled", MANY, garble)
    garbled.bundles = True
    assert garbled.run().methods == plain.run().methods


class Zeros(TrainedModel):
    parameter_count = 10_000


@pytest.mark.parametrize("reducer", [Mean, lambda: TrimmedMean(0.5)])
def test_updates_longer_than_the_model_are_folded_too_unless_the_rule_needs_each(reducer):
    into, generator, total = reducer(), np.random.default_rng(0), np.zeros(10_000)
    folding, nodes = Folding(Zeros(None, np.zeros(10_000, np.float32)), into), [*map(str, range(300))]
    tracemalloc.start()
    for node in nodes:
        update = generator.random(10_000, np.float32) * (1000 if node == "7" else generator.uniform(1, 9))
        total += update * (node != "7")
        folding.add(node, Update(update=update))
    held_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert list(folding.close(dict.fromkeys(nodes, 1))) == ["7"]
    if into.needs_each:
        assert len(into.values) == 299
    else:
        assert held_bytes < 300 * 40_000 / 10
        assert np.allclose(into.result(), total / 299)


def test_no_release_leaves_whose_commit_failed(tmp_path, monkeypatch):
    start = Commits.start

    def fail_for_one(commits, node, database):
        if node.endswith("07"):
            database.set_authorizer(lambda *asked: sqlite3.SQLITE_DENY)
        start(commits, node, database)

    monkeypatch.setattr(Commits, "start", fail_for_one)
    rig = Rig(tmp_path, MANY | {"methods": ["dp-fed"], "rounds": 1})
    [(node, reason)] = rig.run().methods["dp-fed"].dropped.items()
    assert "cannot use the state" in reason
    assert not any(reply.payload for _, reply in rig.exchanges if reply.node == node)
