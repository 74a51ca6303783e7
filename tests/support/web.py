"""A cloud's real REST server over a real queue and engine, with its agent in this process."""

import threading
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace

import httpx

from fedlark.client import Client
from fedlark.direct_fleet import DirectFleet
from fedlark.report.html import render_html
from fedlark.report.terminal import format_result
from fedlark_cloud.gateway.devices import Devices
from fedlark_cloud.gateway.link import AgentView
from fedlark_cloud.rest.access import Access
from fedlark_cloud.rest.app import create_app
from fedlark_cloud.rest.monitor import Monitor
from fedlark_cloud.rest.server import serving
from fedlark_cloud.rounds.run import Services
from fedlark_cloud.runs.queue import RunQueue
from fedlark_cloud.storage.run_store import RunStore, bucket, round_key
from fedlark_cloud.storage.store import SqliteStore
from fedlark_core.errors import FedlarkError, UnavailableError
from fedlark_core.wire.credentials import Identity
from fedlark_core.wire.messages import DEFAULT_DATASET
from fedlark_edge.agent import Agent
from fedlark_edge.catalog import Catalog
from fedlark_edge.options import EdgeOptions
from fedlark_optimizer.planner import DirectPlanner

TOKEN = "the-admin-token"
SMALL = {
    "methods": ["local", "fedavg"],
    "rounds": 3,
    "local_epochs": 1,
    "data.nodes": 4,
    "data.rows": 200,
    "alone.max_steps": 10,
}


class OneAgent:
    """A fleet that a test can disconnect, break, or hold at a round."""

    def __init__(self, folder, store):
        self._agent = Agent(Catalog(), EdgeOptions(state_dir=folder / "edge", share_position=True))
        self.devices = Devices(
            store, Identity.load(folder / "cloud").credential.certificate_pem, lambda _: None
        )
        self.public_port = 50123
        self.nodes = ()
        self.is_connected = True
        self.fault = None
        self.held_round = None
        self.released = threading.Event()

    def agents(self):
        return [AgentView("agent-1", False, self.nodes)] if self.is_connected else []

    def links(self):
        return []

    def open(self, reading, dataset):
        if not self.is_connected:
            raise UnavailableError("waiting for an agent to connect")
        if self.fault:
            raise FedlarkError(self.fault)
        roster = DirectFleet(self._agent, reading.data.source or DEFAULT_DATASET).open(reading, dataset)
        self.nodes = roster.nodes
        return roster

    def ask(self, order, timeout_s, check):
        while order.round == self.held_round and not self.released.wait(0.02):
            check()
        return self._agent.handle(order)

    def silence(self, is_silent):
        """From now on a node gives no reply to an order if `is_silent(order, node)`."""
        ask = self.ask
        self.ask = lambda order, *rest: [
            replace(reply, absence="missing", reason="no agent holds it")
            if is_silent(order, reply.node)
            else reply
            for reply in ask(order, *rest)
        ]


@dataclass
class Cloud:
    url: str
    link: str
    app: object
    queue: RunQueue
    fleet: OneAgent
    client: Client
    http: httpx.Client
    """It sends the token."""

    def finished_run(self, **settings):
        run_id = self.client.submit(settings=SMALL | settings).id
        self.client.wait(run_id, timeout_s=120)
        return run_id

    def store_run(self, result, rounds=(), name="", error=None):
        """Stores a made-up run as finished, or with an error as failed."""
        runs = self.queue.runs
        record = runs.create(result.config, name, result.run_id)
        record.state, record.error = "failed" if error else "finished", error
        record.finished_methods = [*result.methods, *result.refused]
        writes = {(bucket(record.id, "results"), "result"): result.model_dump_json().encode()}
        for one in rounds:
            record.method, record.round, record.rounds[one.method] = one.method, one.round, one.round
            writes[bucket(record.id, "rounds"), round_key(one.method, one.round)] = (
                one.model_dump_json().encode()
            )
        runs.save(record, writes)


@contextmanager
def running_cloud(folder, port=0, run_store=None):
    with closing(SqliteStore(folder / "store.sqlite")) as store:
        runs, fleet = RunStore(run_store or store), OneAgent(folder, store)
        monitor = Monitor(runs, fleet, format_result)
        queue = RunQueue(Services(runs, fleet, DirectPlanner(), monitor.observers))
        app = create_app(queue, monitor, Access(TOKEN, store), render_html)
        queue.start()
        with closing(queue), serving(app, "127.0.0.1", port) as port:
            url = f"http://127.0.0.1:{port}"
            headers = {"Authorization": f"Bearer {TOKEN}"}
            with (
                Client(url, TOKEN) as client,
                httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=60) as http,
            ):
                yield Cloud(
                    url, f"{url}/sign-in?code={app.state.access.link_code}", app, queue, fleet, client, http
                )
