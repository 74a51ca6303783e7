"""The real engine, agent and planner in one process, with a seam for meddling with replies."""

import threading
from dataclasses import replace

from fedlark.direct_fleet import DirectFleet
from fedlark_cloud.rounds.run import Services
from fedlark_cloud.runs.execution import execute
from fedlark_cloud.storage.run_store import RunStore
from fedlark_cloud.storage.store import SqliteStore
from fedlark_core.config.build import build_config
from fedlark_core.config.run import RunConfig
from fedlark_core.learning.trained_model import TrainedModel
from fedlark_edge.agent import Agent
from fedlark_edge.catalog import Catalog
from fedlark_edge.options import EdgeOptions
from fedlark_optimizer.planner import DirectPlanner

SMALL = {
    "methods": ["fedavg"],
    "rounds": 3,
    "local_epochs": 1,
    "data.nodes": 5,
    "data.rows": 300,
    "model.hidden": [8],
    "alone.max_steps": 20,
}
OWN_DATA = {"data.nodes": 24, "data.rows": 2500}
"""Takes back the simulator's settings, which other data would refuse."""


class Rig:
    """`meddle(order, reply)` returns the reply that the cloud sees. `settings` may be a whole config."""

    bundles = False
    """Whether the agent may answer for many nodes at once."""

    def __init__(self, folder, settings=None, meddle=None, planner=None, observers=(), data=None, **options):
        folder.mkdir(exist_ok=True)
        small = SMALL if data is None else SMALL | OWN_DATA
        is_whole = isinstance(settings, RunConfig)
        self.config = settings if is_whole else build_config("frames", small, settings or {})
        self.runs = RunStore(SqliteStore(folder / "run.sqlite"))
        self.record = self.runs.create(self.config, simulated_dp=True)
        self.meddle = meddle
        self.exchanges = []
        self.stop = threading.Event()
        catalog = data if isinstance(data, Catalog) else Catalog({"own": data})
        self.agent = Agent(catalog, EdgeOptions(folder / "state", simulated_dp=True, **options))
        self._fleet = DirectFleet(self.agent, "simulated" if data is None else "own")
        self.open = self._fleet.open
        self.services = Services(self.runs, self, planner or DirectPlanner(), observers)

    def ask(self, order, timeout_s, check):
        order = order if self.bundles else replace(order, bundling_json="")
        for reply in self._fleet.ask(order, timeout_s, check):
            reply = self.meddle(order, reply) if self.meddle else reply
            self.exchanges.append((order, reply))
            yield reply

    def run(self):
        """Starts from what the store holds, as a restarted cloud would."""
        self.record = self.runs.record(self.record.id)
        return execute(self.services, self.record, self.stop)

    def rounds(self):
        return list(self.runs.rounds(self.runs.record(self.record.id)))

    def model(self, method="fedavg"):
        return TrainedModel.from_bytes(self.runs.model(self.record.id, method))

    def weights(self, method="fedavg"):
        return self.model(method).weights

    def training(self, round_number):
        return [(o, r) for o, r in self.exchanges if o.task_kind == "Train" and o.round == round_number]
