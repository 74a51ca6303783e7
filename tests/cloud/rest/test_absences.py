from dataclasses import replace

import pytest

from support.deployment import until
from support.web import SMALL, running_cloud

FEDAVG = SMALL | {"methods": ["fedavg"], "rounds": 6}


def entries(cloud, run_id):
    return [(one.method, one.when, one.rounds, one.nodes) for one in cloud.client.absences(run_id).left_out]


def test_a_node_that_came_back_is_listed_with_its_rounds_and_is_no_longer_out(cloud):
    cloud.fleet.silence(lambda order, node: node == "link01" and order.round in (2, 3, 5))
    run_id = cloud.finished_run(**FEDAVG)
    assert entries(cloud, run_id) == [("fedavg", "rounds", [(2, 3), (5, 5)], ["link01"])]
    assert not any(node.left_out for node in cloud.client.nodes())


def test_nodes_that_the_run_waited_for_missed_nothing(cloud):
    cloud.fleet.silence(lambda order, node: order.round == 2 and not cloud.fleet.released.is_set())
    run_id = cloud.client.submit(settings=FEDAVG).id
    until(lambda: cloud.client.run(run_id).activity.startswith("waiting for a quorum"))
    assert [node.left_out for node in cloud.client.nodes()] == ["no agent holds it"] * 4
    cloud.fleet.released.set()
    cloud.client.wait(run_id)
    assert entries(cloud, run_id) == [] and not any(node.left_out for node in cloud.client.nodes())


def test_a_node_without_a_score_is_out_though_it_missed_no_round(cloud):
    cloud.fleet.silence(lambda order, node: (node, order.task_kind) == ("link02", "Evaluate"))
    assert entries(cloud, cloud.finished_run(**FEDAVG)) == [("fedavg", "outside rounds", [], ["link02"])]
    assert [node.id for node in cloud.client.nodes() if node.left_out] == ["link02"]


def test_a_refused_method_is_named_and_leaves_no_node_out(cloud):
    run_id = cloud.finished_run(methods=["local", "kd-scr"])
    assert "sharing level 'raw'" in cloud.client.absences(run_id).refused["kd-scr"]
    assert entries(cloud, run_id) == [] and not any(node.left_out for node in cloud.client.nodes())


@pytest.mark.parametrize("state", ["failed", "cancelled"])
def test_absences_survive_a_run_that_never_finished_a_method_and_a_restart(tmp_path, state):
    with running_cloud(tmp_path) as cloud:
        cloud.fleet.silence(
            lambda order, node: (
                (node, order.task_kind) == ("link03", "Describe") or (node, order.round) == ("link01", 2)
            )
        )
        ask = cloud.fleet.ask

        def break_down(order, *rest):
            absence = "failed" if state == "failed" else "missing"
            for reply in ask(order, *rest):
                is_spoilt = order.round == 4
                yield replace(reply, absence=absence, reason="it broke down") if is_spoilt else reply

        cloud.fleet.ask = break_down
        run_id = cloud.client.submit(settings=FEDAVG).id
        until(lambda: (run := cloud.client.run(run_id)).error or "quorum" in run.activity)
        assert cloud.client.cancel(run_id).state == state
    with running_cloud(tmp_path) as cloud:
        assert entries(cloud, run_id) == [
            (None, "whole run", [], ["link03"]),
            ("fedavg", "rounds", [(2, 2)], ["link01"]),
            ("fedavg", "latest", [], ["link00", "link01", "link02"]),
        ]
