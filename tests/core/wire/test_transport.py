import subprocess
import sys
from contextlib import suppress

import grpc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedlark_core.errors import FedlarkError
from fedlark_core.radio.csi import Setting
from fedlark_core.v1 import fleet_pb2 as pb
from fedlark_core.wire import chunks, orders
from fedlark_core.wire.channels import SERVER_OPTIONS, listen
from fedlark_core.wire.credentials import Credential, Identity
from fedlark_core.wire.messages import Order, Reply
from support import REPOSITORY

NUMBERS, COUNTS = st.floats(allow_nan=False), st.integers(0, 2**62)
SETTINGS = st.builds(Setting, NUMBERS, NUMBERS, st.booleans(), COUNTS, NUMBERS)


@st.composite
def any_order(draw):
    nodes = tuple(draw(st.lists(st.text(), max_size=3, unique=True)))
    numbers = dict.fromkeys(["round", "exchange", "safe_exchange"], COUNTS)
    own = {
        "settings": st.fixed_dictionaries({}, optional=dict.fromkeys(nodes, SETTINGS)),
        "own_payloads": st.fixed_dictionaries(dict.fromkeys(nodes, st.binary())),
        "fences": st.just({node: draw(COUNTS) for node in nodes}),
    }
    return draw(st.builds(Order, nodes=st.just(nodes), codecs_json=st.text(), **numbers, **own))


@pytest.fixture(scope="module")
def credential(tmp_path_factory):
    return Identity.load(tmp_path_factory.mktemp("server")).credential


def test_the_committed_stubs_match_the_proto_files():
    subprocess.run([sys.executable, REPOSITORY / "scripts/generate_stubs.py", "--check"], check=True)


def test_a_server_keeps_its_identity_and_publishes_no_key(tmp_path):
    published = tmp_path / "access/credential"
    identity = Identity.load(tmp_path / "server", published)
    assert Identity.load(tmp_path / "server") == identity != Identity.load(tmp_path / "other")
    assert Credential.read(published) == identity.credential
    assert list(published.parent.iterdir()) == [published]
    assert {path.stat().st_mode & 0o077 for path in tmp_path.rglob("*")} == {0}
    assert identity.credential.token not in repr(identity)


def test_a_credential_survives_being_wrapped_and_saved_on_windows(credential, tmp_path):
    text = credential.text
    (tmp_path / "file").write_bytes(f"{text[:76]}\r\n{text[76:]}\r\n".encode("utf-8-sig"))
    assert Credential.read(tmp_path / "file") == credential


def test_a_newer_or_cut_credential_is_refused(credential):
    with pytest.raises(FedlarkError, match="format 2"):
        Credential.parse(credential.text.replace("fedlark1", "fedlark2"))
    with pytest.raises(FedlarkError, match="damaged"):
        Credential.parse(credential.text[:200])


@given(place=st.integers(0, 500), text=st.text(max_size=3))
def test_a_damaged_credential_raises_nothing_but_a_fedlark_error(credential, place, text):
    with suppress(FedlarkError):
        assert Credential.parse(credential.text[:place] + text + credential.text[place + 1 :]).token


def test_two_servers_cannot_share_a_port(tmp_path):
    first, second = (grpc.server(None, options=SERVER_OPTIONS) for _ in range(2))
    port = listen(first, "127.0.0.1:0", Identity.load(tmp_path))
    first.start()
    with pytest.raises(FedlarkError, match="in use"):
        listen(second, f"127.0.0.1:{port}", Identity.load(tmp_path))
    first.stop(None)


@given(st.lists(st.lists(st.binary(max_size=30), min_size=1, max_size=3), max_size=4))
def test_chunks_join_into_the_messages_that_were_split(messages):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunks, "CHUNK_BYTES", 8)
        stream = [chunk for parts in messages for chunk in chunks.split(*parts)]
    assert all(len(chunk.data) <= 8 for chunk in stream)
    joined = map(chunks.Joiner().add, stream)
    assert [whole for whole in joined if whole is not None] == [b"".join(parts) for parts in messages]


def test_a_message_is_refused_as_soon_as_it_passes_the_limit():
    joiner = chunks.Joiner(limit_bytes=10)
    joiner.add(pb.Chunk(data=bytes(10), more=True))
    with pytest.raises(FedlarkError, match="limit of 10 bytes"):
        joiner.add(pb.Chunk(data=b"x", more=True))


@given(any_order())
def test_an_order_crosses_the_wire_unchanged(order):
    sent = orders.shared_part(order) + orders.own_part(7, order, order.fences, order.context)
    arrived = pb.CloudMessage.FromString(sent).order
    assert (arrived.id, orders.read_order(arrived)) == (7, order)


@given(
    st.builds(
        Reply,
        *(st.text(), st.binary(), st.text(), COUNTS, st.none() | NUMBERS),
        *(st.sampled_from([None, "refused", "skipped", "failed"]), st.text()),
    )
)
def test_a_reply_crosses_the_wire_unchanged(reply):
    assert orders.read_reply(pb.Reply.FromString(orders.write_reply(reply).SerializeToString())) == reply


def test_an_agent_cannot_claim_an_absence_that_only_the_cloud_sets():
    assert orders.read_reply(pb.Reply(node="a", absence="missing")).absence == "rejected"
