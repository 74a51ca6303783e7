"""A real agent's link: what it costs when idle, when it counts as lost, and its ways to a cloud."""

import base64
import ctypes
import threading
import time
from contextlib import closing, contextmanager

import grpc
import pytest

from fedlark_cloud.gateway import liveness
from fedlark_core.tasks import HANDLERS
from fedlark_core.tasks.basic import Describe
from fedlark_core.wire.channels import open_channel
from fedlark_core.wire.hosts import proxy_for
from fedlark_edge.agent import Agent
from fedlark_edge.catalog import Catalog
from fedlark_edge.options import EdgeOptions
from fedlark_edge.service import serve
from fedlark_edge.uplink import Uplink
from support.deployment import fork_server, free_port, until
from support.gateway import Gateway
from support.relay import relay_to
from support.tables import frames_table


def agent_in(folder):
    return Agent(Catalog({"own": {"a": frames_table()}}), EdgeOptions(folder))


@contextmanager
def connected(gateway, folder, address=None, **options):
    uplink = Uplink(address or gateway.address, lambda: gateway.identity.credential, "agent", **options)
    thread = threading.Thread(target=serve, args=(agent_in(folder), uplink))
    thread.start()
    try:
        until(gateway.fleet.agents)
        gateway.open().result()
        yield
    finally:
        uplink.close()
        thread.join()


@pytest.fixture
def quick_ticks(monkeypatch):
    monkeypatch.setattr(liveness, "_TICK_S", 0.2)


def test_a_silent_link_is_kept_while_idle_and_cut_once_it_owes_an_answer(quick_ticks, gateway, tmp_path):
    with relay_to(gateway.fleet.port) as relay, connected(gateway, tmp_path, relay.address):
        relay.is_silent = True
        time.sleep(2)
        assert gateway.fleet.agents()
        (reply,) = gateway.ask("a", timeout_s=5).result()
        assert (reply.absence, reply.reason) == ("missing", "no connected agent serves it")


def test_a_slow_download_is_not_taken_for_silence(quick_ticks, gateway, tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO")
    monkeypatch.setattr("fedlark_edge.uplink._RECEIPT_S", 0.2)
    with relay_to(gateway.fleet.port) as relay, connected(gateway, tmp_path, relay.address):
        relay.bytes_per_s = 500_000
        assert gateway.ask("a", payload=bytes(1_500_000)).result()[0].absence != "missing"
        assert " left: " not in caplog.text


def serve_without_letting_python_run(address, credential, folder):
    kind, describe = HANDLERS["Describe"]

    def handler(node, task):
        ctypes.PyDLL(None).sleep(3)  # Holds the interpreter's lock.
        return describe(node, task)

    HANDLERS["Describe"] = kind, handler
    serve(agent_in(folder), Uplink(address, lambda: credential, "agent"))


def test_an_agent_whose_python_is_held_up_is_not_taken_for_silent(quick_ticks, gateway, tmp_path, caplog):
    caplog.set_level("INFO")
    script = f"import runpy; runpy.run_path({__file__!r})['serve_without_letting_python_run'](*given)"
    given = gateway.address, gateway.identity.credential, tmp_path
    process = fork_server().Process(target=exec, args=(script, {"given": given}))
    process.start()
    try:
        until(gateway.fleet.agents)
        gateway.open().result()
        assert gateway.ask("a").result()[0].absence is None
        assert " left: " not in caplog.text
    finally:
        process.kill()


@pytest.mark.long
def test_an_idle_link_carries_one_ping_a_minute(gateway, tmp_path):
    with relay_to(gateway.fleet.port) as relay, connected(gateway, tmp_path, relay.address):
        gateway.ask("a", timeout_s=0, payload=bytes(10**7)).result()  # Cancelled, so never answered.
        time.sleep(15)
        before = relay.carried_bytes
        time.sleep(120)
        ping_and_answer_bytes = 2 * 39
        assert relay.carried_bytes - before == 2 * ping_and_answer_bytes
        assert gateway.ask("a").result()[0].absence is None


def test_a_health_watch_with_no_agent_behind_it_is_ended(gateway, monkeypatch):
    monkeypatch.setattr(liveness, "_STRAY_S", 0.1)
    with open_channel(gateway.address, gateway.identity.credential) as channel:
        call = channel.unary_stream("/grpc.health.v1.Health/Watch")(b"", timeout=30)
        with pytest.raises(grpc.RpcError):
            list(call)
        assert call.code() == grpc.StatusCode.UNIMPLEMENTED


def test_an_agent_with_no_direct_way_joins_through_the_proxy(gateway, tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO")
    closed = f"127.0.0.1:{free_port()}"
    with relay_to(gateway.fleet.port, is_proxy=True) as proxy:
        monkeypatch.setattr("os.environ", {"HTTPS_PROXY": f"ann:a-password@{proxy.address}"})
        found = proxy_for(closed)
        monkeypatch.undo()
        with connected(gateway, tmp_path, closed, proxy=found):
            assert gateway.ask("a").result()[0].absence is None
    assert proxy.requests[0].startswith(f"CONNECT {closed} ")
    assert base64.b64encode(b"ann:a-password").decode() in proxy.requests[0]
    assert f"through the proxy {proxy.address}" in caplog.text and "a-password" not in caplog.text


def test_a_cloud_in_direct_reach_is_not_asked_of_the_proxy(gateway, tmp_path):
    with (
        relay_to(gateway.fleet.port, is_proxy=True) as proxy,
        connected(gateway, tmp_path, proxy=f"http://{proxy.address}"),
    ):
        assert proxy.requests == []


def test_no_proxy_exempts_a_cloud(monkeypatch):
    monkeypatch.setattr("os.environ", {"https_proxy": "http://127.0.0.1:3128", "no_proxy": ".lab.example"})
    assert proxy_for("cloud.lab.example:50051") is None
    assert proxy_for("cloud.example:50051") == "http://127.0.0.1:3128"


def test_a_device_goes_back_to_its_first_cloud_after_a_newer_one(gateway, tmp_path, monkeypatch):
    _, describe = HANDLERS["Describe"]

    def handler(node, task):
        node.store.put("visited", b"")
        return describe(node, task)

    monkeypatch.setitem(HANDLERS, "Describe", (Describe, handler))
    with closing(Gateway(tmp_path / "newer")) as newer:
        for cloud in (gateway, newer, gateway):
            with connected(cloud, tmp_path / "state"):
                (reply,) = cloud.ask("a").result()
                assert (reply.absence, reply.reason) == (None, "")
            until(lambda cloud=cloud: not cloud.fleet.agents())
