import os
from contextlib import closing

import pytest

from fedlark_core.errors import FedlarkError, UnavailableError
from support.deployment import until
from support.gateway import Gateway


def nodes_of(order):
    return sorted(own.node for own in order.nodes)


def test_an_order_is_shared_out_and_each_node_answers_once(gateway):
    agents = gateway.pool(2, list("abcd"))
    replies = gateway.ask("abcd", payload=b"model")
    orders = [agent.take("order") for agent in agents]
    for agent, order in zip(agents, orders, strict=True):
        assert (len(order.nodes), order.payload) == (2, b"model")
        agent.answer(order, b"update")
    assert [(reply.node, reply.payload) for reply in replies.result()] == [(n, b"update") for n in "abcd"]


def test_the_order_of_a_lost_agent_goes_to_another_under_a_higher_fence(gateway):
    lost, other = gateway.pool(2, list("abcd"))
    replies = gateway.ask("abcd")
    dropped = lost.take("order")
    done, undone = nodes_of(dropped)
    other.answer(other.take("order"))
    lost.answer(dropped, b"before the crash", [done])
    lost.outbox.put(None)
    again = other.take("order")
    assert nodes_of(again) == [undone]
    assert again.nodes[0].fence > dropped.nodes[0].fence
    other.answer(again, b"moved")
    payloads = {reply.node: reply.payload for reply in replies.result()}
    assert (len(payloads), payloads[done], payloads[undone]) == (4, b"before the crash", b"moved")


def test_a_late_reply_is_not_taken_for_the_next_order(gateway):
    (agent,) = gateway.pool(1, ["a"])
    (reply,) = gateway.ask("a", timeout_s=0.1).result()
    assert (reply.absence, reply.reason) == ("missing", "it did not answer within 0.1 s")
    late = agent.take("order")
    assert agent.take("cancel").order_id == late.id
    replies = gateway.ask("a")
    current = agent.take("order")
    agent.answer(late, b"late")
    agent.answer(current, b"in time")
    assert [reply.payload for reply in replies.result()] == [b"in time"]


def test_an_agent_that_joins_during_an_order_gets_nodes_after_it(gateway):
    (first,) = gateway.pool(1, list("abcd"))
    replies = gateway.ask("abcd")
    order = first.take("order")
    gateway.joined().offer(list("abcd"))
    first.answer(order)
    assert [reply.absence for reply in replies.result()] == [None] * 4
    assert len(first.take("retain").nodes) == 2
    until(lambda: [len(agent.nodes) for agent in gateway.fleet.agents()] == [2, 2])


def test_an_agent_that_restarts_within_the_grace_time_loses_no_node(tmp_path):
    with closing(Gateway(tmp_path, grace_s=30)) as gateway:
        (agent,) = gateway.pool(1, ["a"])
        replies = gateway.ask("a")
        agent.take("order")
        agent.close()
        until(lambda: not gateway.fleet.agents())
        restarted = gateway.joined()
        restarted.offer(["a"])
        restarted.answer(restarted.take("order"), b"update")
        assert [reply.payload for reply in replies.result()] == [b"update"]


def test_a_node_with_no_agent_is_missing_after_the_grace_time_and_not_the_round_limit(gateway):
    (agent,) = gateway.pool(1, ["a"])
    agent.close()
    (reply,) = gateway.ask("a", timeout_s=3600).result(timeout=30)
    assert (reply.absence, reply.reason) == ("missing", "no connected agent serves it")


def test_tensors_larger_than_a_grpc_message_travel_both_ways(gateway):
    (agent,) = gateway.pool(1, ["a"])
    model, own, update = os.urandom(9_000_000), os.urandom(5_000_000), os.urandom(9_000_001)
    replies = gateway.ask("a", payload=model, own=own)
    order = agent.take("order")
    assert (order.payload == model, order.nodes[0].payload == own) == (True, True)
    agent.answer(order, update)
    assert replies.result()[0].payload == update


def test_a_model_over_the_limit_is_refused(gateway, monkeypatch):
    monkeypatch.setattr("fedlark_cloud.gateway.grpc_fleet.MAX_TENSOR_BYTES", 100)
    with pytest.raises(FedlarkError, match="over the limit of 100"):
        gateway.ask("a", payload=bytes(101)).result()


def test_own_data_goes_before_the_built_in(gateway):
    pool, device = gateway.joined(), gateway.joined(gateway.issue("car")[1])
    roster = gateway.open()
    pool.offer(["x", "y"], "simulated", simulated=True)
    device.offer(["car"])
    assert (roster.result().dataset, roster.result().nodes, roster.result().simulated) == (
        "own",
        ("car",),
        False,
    )


def test_unreadable_own_data_fails_the_run_and_is_not_replaced_by_the_built_in(gateway):
    broken, other = gateway.joined(), gateway.joined()
    roster = gateway.open()
    broken.offer([], error="a.csv has no column 'error'")
    other.offer(["x"], "simulated")
    with pytest.raises(FedlarkError, match="no column 'error'"):
        roster.result()


def test_a_device_with_unreadable_data_does_not_fail_the_run(gateway):
    broken, good = (gateway.joined(gateway.issue(node)[1]) for node in "ab")
    roster = gateway.open()
    broken.offer([], error="broken")
    good.offer(["b"])
    assert roster.result().nodes == ("b",)


@pytest.mark.parametrize(
    ("offer", "cause"),
    [
        ({"nodes": ["a\x1b[2J"]}, "printable"),
        ({"nodes": ["a" * 129]}, "1 to 128"),
        ({"nodes": ["a", "a"]}, "both stand for"),
        ({"nodes": list(map(str, range(100_001)))}, "limit of 100,000"),
        ({"nodes": ["a"], "dataset": "other"}, "not asked for"),
        ({"nodes": ["a"], "credit": "c" * 1001}, "limit of 1,000"),
    ],
)
def test_an_offer_is_checked(gateway, offer, cause):
    agent = gateway.joined()
    roster = gateway.open()
    agent.offer(**offer)
    with pytest.raises(FedlarkError, match=cause):
        roster.result()


def test_with_no_agent_the_run_waits(gateway):
    with pytest.raises(UnavailableError, match="an agent to connect"):
        gateway.open().result()
