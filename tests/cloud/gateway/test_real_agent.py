"""The real agent, behind a real gateway."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from fedlark_core.errors import FedlarkError
from fedlark_core.tasks import HANDLERS
from fedlark_core.tasks.basic import Describe
from fedlark_edge.agent import Agent
from fedlark_edge.catalog import Catalog
from fedlark_edge.options import EdgeOptions
from fedlark_edge.service import serve
from fedlark_edge.uplink import Uplink
from support.deployment import until
from support.tables import frames_table


@pytest.fixture
def start(gateway, tmp_path):
    """Starts an agent that has the nodes a and b, and gives the future of its end."""
    with ThreadPoolExecutor(1) as thread, ExitStack() as stack:

        def start(credential=gateway.identity.credential, share="updates"):
            agent = Agent(Catalog({"own": dict.fromkeys("ab", frames_table())}), EdgeOptions(tmp_path, share))
            uplink = stack.enter_context(closing(Uplink(gateway.address, lambda: credential, "agent")))
            ending = thread.submit(serve, agent, uplink)
            until(gateway.fleet.agents)
            return ending

        yield start


def fail_with(monkeypatch, error):
    def handler(node, task):
        raise error

    monkeypatch.setitem(HANDLERS, "Describe", (Describe, handler))


def test_a_device_serves_only_its_nodes_and_stops_when_revoked(gateway, start):
    device, credential = gateway.issue("b")
    ending = start(credential)
    assert gateway.open().result().nodes == ("b",)
    assert '"train_rows":16' in gateway.ask("b").result()[0].facts_json
    gateway.fleet.devices.revoke(device.id)
    with pytest.raises(FedlarkError, match="revoked"):
        ending.result(timeout=30)


def test_of_an_unexpected_error_only_the_type_leaves_and_the_agent_goes_on(gateway, start, caplog):
    start()
    gateway.open().result()
    with pytest.MonkeyPatch.context() as patch:
        fail_with(patch, KeyError("a secret cell"))
        reasons = {(reply.absence, reply.reason) for reply in gateway.ask("ab").result()}
    assert reasons == {("failed", "the agent met an unexpected KeyError: see its log")}
    assert "a secret cell" in caplog.text
    assert [reply.absence for reply in gateway.ask("ab").result()] == [None, None]


@pytest.mark.parametrize(
    ("is_device", "share", "is_told"),
    [(False, "updates", True), (False, "private", False), (True, "updates", False)],
)
def test_a_message_that_may_quote_a_cell_stays_on_a_device_and_at_level_private(
    gateway, start, monkeypatch, caplog, is_device, share, is_told
):
    start(gateway.issue("a")[1] if is_device else gateway.identity.credential, share)
    gateway.open().result()
    fail_with(monkeypatch, FedlarkError("line 3: 'a secret cell' is no number"))
    (reply,) = gateway.ask("a").result()
    assert (reply.absence, "a secret cell" in reply.reason) == ("failed", is_told)
    assert "a secret cell" in caplog.text
