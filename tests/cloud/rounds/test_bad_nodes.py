"""Bad updates, silent nodes, outages and crashes leave the model as it should be."""

from dataclasses import replace

import numpy as np
import pytest

from fedlark_cloud.rounds.run import Observer, StoppedError
from fedlark_core.errors import FedlarkError, UnavailableError
from fedlark_core.tensors import load_tensors, save_tensors
from fedlark_core.wire.messages import Reply
from fedlark_optimizer.planner import DirectPlanner
from support.engine import Rig


def with_update(change):
    def spoil(reply):
        tensors = load_tensors(reply.payload)
        return replace(reply, payload=save_tensors({**tensors, "update": change(tensors["update"])}))

    return spoil


SPOILS = {
    "NaN": with_update(lambda update: update * np.float32("nan")),
    "shape": with_update(lambda update: update[:1]),
    "type": with_update(lambda update: update.astype(np.float64)),
    "implausibly large": with_update(lambda update: update * 1e4),
    "tensors": lambda reply: replace(reply, payload=save_tensors({"other": np.zeros(3)})),
    "safetensors": lambda reply: replace(reply, payload=b"junk"),
    "rows of work": lambda reply: replace(reply, rows=10**12),
    "malformed": lambda reply: replace(reply, facts_json="{"),
}


def on_first_node(spoil):
    def meddle(order, reply):
        is_target = order.task_kind == "Train" and reply.node == order.nodes[0]
        return spoil(reply) if is_target else reply

    return meddle


def silent(reply):
    return Reply(reply.node, absence="missing", reason="no answer")


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    rig = Rig(tmp_path_factory.mktemp("undisturbed"))
    return rig.run(), rig.weights()


@pytest.fixture(scope="module")
def without_first_node(tmp_path_factory):
    rig = Rig(tmp_path_factory.mktemp("without"), meddle=on_first_node(silent))
    rig.run()
    return rig.weights()


@pytest.mark.parametrize("cause", SPOILS)
def test_a_bad_update_is_named_and_has_no_effect(tmp_path, cause, without_first_node):
    rig = Rig(tmp_path, meddle=on_first_node(SPOILS[cause]))
    result = rig.run()
    [(node, reason)] = result.methods["fedavg"].dropped.items()
    assert node == min(result.nodes) and cause in reason
    np.testing.assert_array_equal(rig.weights(), without_first_node)


def test_a_run_whose_nodes_all_fail_says_why(tmp_path):
    rig = Rig(
        tmp_path, meddle=lambda order, reply: SPOILS["NaN"](reply) if order.task_kind == "Train" else reply
    )
    with pytest.raises(FedlarkError, match=r"5 of 5 nodes failed.*NaN"):
        rig.run()
    stored = rig.runs.record(rig.record.id)
    assert stored.state == "failed" and "NaN" in stored.error


@pytest.mark.parametrize(
    ("rule", "reference"), [("median", np.median), ("trimmed-mean", None), ("mean", np.mean)]
)
def test_aggregation_rules(tmp_path, rule, reference):
    from scipy.stats import trim_mean

    rig = Rig(tmp_path, {"rounds": 1, "data.nodes": 6, "aggregation": {"rule": rule, "trim_share": 0.2}})
    rig.run()
    start = load_tensors(rig.training(1)[0][0].payload)["model"]
    updates = np.stack([load_tensors(reply.payload)["update"] for _, reply in rig.training(1)])
    expected = reference(updates, axis=0) if reference else trim_mean(updates, 0.2)
    np.testing.assert_allclose(rig.weights(), start + expected, atol=1e-6)


def test_weighting_by_rows(tmp_path):
    rig = Rig(tmp_path, {"rounds": 1, "aggregation.weight_by_rows": True})
    nodes = rig.run().nodes
    start = load_tensors(rig.training(1)[0][0].payload)["model"]
    updates = [load_tensors(reply.payload)["update"] for _, reply in rig.training(1)]
    expected = np.average(
        updates, axis=0, weights=[nodes[reply.node].train_rows for _, reply in rig.training(1)]
    )
    np.testing.assert_allclose(rig.weights(), start + expected, atol=1e-6)


def test_a_round_below_quorum_is_repeated_and_counted_once(tmp_path, undisturbed):
    losses = iter(range(4))

    def meddle(order, reply):
        lost = order.task_kind == "Train" and order.round == 2 and next(losses, None) is not None
        return silent(reply) if lost else reply

    rig = Rig(tmp_path, meddle=meddle)
    assert rig.run().methods == undisturbed[0].methods
    assert len(rig.training(2)) == 10 and [record.round for record in rig.rounds()] == [1, 2, 3]
    np.testing.assert_array_equal(rig.weights(), undisturbed[1])


def test_while_the_optimizer_is_down_the_run_waits_and_says_so(tmp_path, undisturbed):
    seen, outages = [], iter(range(2))

    class Flaky(DirectPlanner):
        def plan(self, request):
            if next(outages, None) is not None:
                raise UnavailableError("waiting for the optimizer")
            return super().plan(request)

    class Watcher(Observer):
        def status_changed(self, record):
            seen.append((record.state, record.activity))

    assert Rig(tmp_path, planner=Flaky(), observers=[Watcher()]).run().methods == undisturbed[0].methods
    assert ("waiting", "waiting for the optimizer") in seen and seen[-1][0] == "finished"


def test_stopping_at_every_exchange_repeats_at_most_the_round_in_flight(tmp_path):
    settings = {"methods": ["local", "fedadam", "scaffold"]}
    clean = Rig(tmp_path / "clean", settings)
    expected = clean.run()
    interrupted = set()

    def meddle(order, reply):
        step = order.stage, order.round, order.task_kind, order.task_json
        if step not in interrupted:
            interrupted.add(step)
            rig.stop.set()
        return reply

    rig = Rig(tmp_path / "stopped", settings, meddle)
    for _ in range(100):
        rig.stop.clear()
        try:
            result = rig.run()
            break
        except StoppedError:
            continue
    assert len(interrupted) > 15 and result.methods == expected.methods
    assert [(r.method, r.round) for r in rig.rounds()] == [(r.method, r.round) for r in clean.rounds()]
    assert len(rig.training(1)) == 2 * (5 + 1)
    np.testing.assert_array_equal(rig.weights("scaffold"), clean.weights("scaffold"))


def test_a_method_above_the_sharing_level_is_refused_by_the_agent(tmp_path):
    rig = Rig(tmp_path, {"methods": ["fedavg", "dp-fed"]}, share="private")
    result = rig.run()
    assert list(result.methods) == ["dp-fed"] and result.share == "private"
    assert "'updates'" in result.refused["fedavg"] and "'private'" in result.refused["fedavg"]
    assert all(node.error_rate is None and node.digest is None for node in result.nodes.values())
