from contextlib import closing
from dataclasses import replace

import pytest
from grpc import StatusCode

from fedlark_cloud.gateway.service import MAX_HELLO_BYTES, MAX_JOINS_PER_MINUTE
from fedlark_core.errors import FedlarkError, UnavailableError
from fedlark_core.v1 import fleet_pb2 as pb
from fedlark_core.wire.credentials import Identity
from fedlark_core.wire.orders import PROTOCOL, VERSION
from support.deployment import until
from support.gateway import Gateway


def test_serve_is_the_only_rpc():
    assert list(pb.DESCRIPTOR.services_by_name["Fleet"].methods_by_name) == ["Serve"]


@pytest.mark.parametrize("kind", ["missing", "empty", "wrong", "revoked"])
def test_a_bad_credential_is_refused(gateway, kind):
    device, credential = gateway.issue("a")
    gateway.fleet.devices.revoke(device.id)
    metadata = {
        "missing": (),
        "empty": (("authorization", "Bearer "),),
        "wrong": replace(credential, token="0" * 48).metadata,
        "revoked": credential.metadata,
    }[kind]
    assert gateway.puppet(metadata=metadata).ending()[0] == StatusCode.UNAUTHENTICATED
    assert gateway.fleet.agents() == []


def test_an_agent_trusts_only_the_pinned_certificate(gateway, tmp_path):
    other = replace(Identity.load(tmp_path / "other").credential, token=gateway.identity.credential.token)
    code, details = gateway.puppet(other).ending()
    assert code == StatusCode.UNAVAILABLE
    assert "CERTIFICATE_VERIFY_FAILED" in details


def test_revoking_cuts_a_live_stream_and_outlasts_a_restart(gateway, tmp_path):
    (device, credential), (_, kept) = gateway.issue("a"), gateway.issue("b")
    puppet = gateway.joined(credential)
    gateway.fleet.devices.revoke(device.id)
    assert puppet.ending() == (StatusCode.UNAUTHENTICATED, "the credential was revoked")
    assert gateway.fleet.agents() == []
    with closing(Gateway(tmp_path)) as restarted:
        assert restarted.puppet(credential).ending()[0] == StatusCode.UNAUTHENTICATED
        assert restarted.puppet(kept).take("welcome").nodes == ["b"]
    assert not any(kept.token.encode() in path.read_bytes() for path in tmp_path.iterdir())


def test_a_device_cannot_offer_another_node(gateway):
    device = gateway.joined(gateway.issue("a")[1])
    roster = gateway.open()
    device.offer(["a", "b"])
    with pytest.raises(UnavailableError, match="an agent that has"):
        roster.result()


def test_a_device_cannot_answer_for_another_node(gateway):
    first, second = (gateway.joined(gateway.issue(node)[1]) for node in "ab")
    roster = gateway.open()
    first.offer(["a"])
    second.offer(["b"])
    assert roster.result().devices == ("a", "b")
    replies = gateway.ask("ab", timeout_s=0.5)
    first.answer(first.take("order"), b"forged", nodes=["b"])
    assert [reply.absence for reply in replies.result()] == ["missing", "missing"]


def test_a_device_that_joins_again_replaces_itself(gateway):
    _, credential = gateway.issue("a")
    earlier = gateway.joined(credential)
    gateway.joined(credential, name="someone else")
    assert earlier.ending()[0] == StatusCode.ALREADY_EXISTS
    until(lambda: [agent.name for agent in gateway.fleet.agents()] == ["a"])


def test_a_device_may_join_only_so_often(gateway):
    _, credential = gateway.issue("a")
    for _ in range(MAX_JOINS_PER_MINUTE):
        gateway.joined(credential).close()
    assert gateway.puppet(credential).ending()[0] == StatusCode.RESOURCE_EXHAUSTED


def test_another_protocol_version_is_named(gateway):
    code, details = gateway.puppet(protocol=1, version="0.0.7").ending()
    assert code == StatusCode.FAILED_PRECONDITION
    assert "0.0.7 (protocol 1)" in details and f"{VERSION} (protocol {PROTOCOL})" in details


def test_another_release_of_the_same_protocol_joins_and_is_named(gateway, caplog):
    gateway.joined(name="current")
    assert gateway.puppet(name="older", version="0.0.7").take("welcome").version == VERSION
    until(lambda: "'older' runs fedlark '0.0.7'" in caplog.text)
    assert "'current' runs" not in caplog.text
    assert [agent.version for agent in gateway.fleet.agents()] == [VERSION, "0.0.7"]


def test_an_oversized_hello_is_refused(gateway):
    code, details = gateway.puppet(name="x" * MAX_HELLO_BYTES).ending()
    assert code == StatusCode.INVALID_ARGUMENT
    assert "limit" in details


@pytest.mark.parametrize(
    "chunk",
    [
        pb.Chunk(data=b"\xff\xff\xff"),
        pb.Chunk(more=True),
        pb.Chunk(),
        pb.Chunk(data=pb.AgentMessage(replies=pb.Replies(replies=[pb.Reply()])).SerializeToString()),
    ],
    ids=["not protobuf", "empty chunk", "empty message", "unasked reply"],
)
def test_a_message_out_of_turn_ends_only_that_stream(gateway, chunk):
    gateway.joined(name="good")
    bad = gateway.joined()
    bad.outbox.put(chunk)
    assert bad.ending()[0] == StatusCode.INVALID_ARGUMENT
    assert [agent.name for agent in gateway.fleet.agents()] == ["good"]


@pytest.mark.parametrize("nodes", [[], [""], ["x" * 300], ["a\n"]])
def test_a_credential_must_name_real_nodes(gateway, nodes):
    with pytest.raises(FedlarkError, match="node"):
        gateway.fleet.devices.issue(nodes)
