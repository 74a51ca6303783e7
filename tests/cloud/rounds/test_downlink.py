"""A model that travels as its change from what the nodes hold."""

import shutil

import numpy as np
import pytest

from fedlark_cloud.rounds.run import StoppedError
from fedlark_core.seeds import seed_for
from fedlark_core.wire.messages import Reply
from fedlark_edge.serving.shelf import model_key
from fedlark_edge.state import NodeState
from support.engine import Rig

CHANGES = {"model.hidden": [60, 60], "rounds": 12, "downlink_bits": 1}


def sizes(rig):
    return list(
        {order.round: len(order.payload) for order, _ in rig.exchanges if order.task_kind == "Train"}.values()
    )


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    rig = Rig(tmp_path_factory.mktemp("changes"), CHANGES)
    return rig, rig.run().methods["fedavg"]


def test_one_bit_a_weight_ends_near_the_exact_model_which_is_what_the_nodes_scored(undisturbed, tmp_path):
    rig, fedavg = undisturbed
    exact = Rig(tmp_path, {**CHANGES, "downlink_bits": None})
    exact.run()
    start = rig.model().blueprint.initial(seed_for(0, "initial")).weights
    assert np.linalg.norm(rig.weights() - exact.weights()) < 0.15 * np.linalg.norm(exact.weights() - start)
    assert sizes(rig)[0] < 100 and max(sizes(rig)) < len(start) / 8 + 120
    kept = NodeState(rig.agent.options.state_dir, "simulated", "link03").get(
        model_key(rig.record.id, "fedavg")
    )
    assert kept == rig.model().to_bytes() and not fedavg.dropped


def test_after_a_node_has_missed_a_change_all_get_the_whole_difference_once(tmp_path):
    def miss(order, reply):
        is_missed = (order.task_kind, order.round, reply.node) == ("Train", 4, "link01")
        return Reply(reply.node, absence="missing", reason="away") if is_missed else reply

    rig = Rig(tmp_path, CHANGES, miss)
    rig.run()
    assert [size > 2 * sizes(rig)[1] for size in sizes(rig)] == [number == 5 for number in range(1, 13)]
    assert [record.round for record in rig.rounds() if record.dropped] == [4]


def test_a_node_that_has_lost_its_state_sits_out_one_round(tmp_path):
    def wipe(order, reply):
        if (order.task_kind, order.round, reply.node) == ("ReportChannel", 6, "link02"):
            shutil.rmtree(next(tmp_path.glob("state/*/link02*")))
        return reply

    rig = Rig(tmp_path, CHANGES, wipe)
    assert "its state was lost" in rig.run().methods["fedavg"].dropped["link02"]
    assert [record.round for record in rig.rounds() if record.dropped] == [6]


@pytest.mark.parametrize("moment", [("Train", 7), ("Evaluate", 0)])
def test_a_crash_changes_neither_the_model_nor_the_bill(undisturbed, tmp_path, moment):
    def stop(order, reply):
        if (order.task_kind, order.round) == moment and reply.node == "link03":
            rig.stop.set()
        return reply

    rig = Rig(tmp_path, CHANGES, stop)
    with pytest.raises(StoppedError):
        rig.run()
    rig.meddle = None
    rig.stop.clear()
    assert rig.run().methods["fedavg"] == undisturbed[1]
    np.testing.assert_array_equal(rig.weights(), undisturbed[0].weights())
