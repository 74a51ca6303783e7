"""Prometheus metrics. A label is a registered method's name or one of a fixed set, never a node or a run."""

from contextlib import suppress
from typing import Any, get_args

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)

from fedlark_cloud.rest.ports import FleetView, node_count
from fedlark_cloud.rounds.run import Observer
from fedlark_cloud.storage.run_store import RunRecord, RunStore, State
from fedlark_core.config.methods import METHODS
from fedlark_core.errors import FedlarkError
from fedlark_core.results import Cost, RoundRecord
from fedlark_core.wire.messages import Absence

_ROUND_BUCKETS_S = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300)
_SOLVER_BUCKETS_S = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10)


class Metrics(Observer):
    def __init__(self, runs: RunStore, fleet: FleetView) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        self._runs = runs
        self._scored: tuple[str, int] | None = None
        plain: dict[str, Any] = {"namespace": "fedlark", "registry": self.registry}
        by_method: dict[str, Any] = plain | {"labelnames": ["method"]}
        ProcessCollector(**plain)
        Gauge("agents", "Connected agents.", **plain).set_function(lambda: len(fleet.agents()))
        Gauge("nodes", "Nodes that connected agents hold.", **plain).set_function(
            lambda: node_count(fleet.agents())
        )
        self._state = Gauge("run_state", "1 for the state of the current or latest run.", ["state"], **plain)
        self._round = Gauge("run_round", "Rounds that the current method has finished.", **plain)
        self._remaining = Gauge("deadline_remaining_seconds", "Modelled time left to the deadline.", **plain)
        self._rounds = Counter("rounds", "Rounds run.", **by_method)
        self._round_time = Histogram(
            "round_duration_seconds", "Wall time of a round.", buckets=_ROUND_BUCKETS_S, **plain
        )
        self._solver_time = Histogram(
            "solver_duration_seconds", "Wall time of planning a round.", buckets=_SOLVER_BUCKETS_S, **plain
        )
        self._bytes = Counter("uplink_bytes", "Bytes that nodes sent in rounds.", **by_method)
        self._energy = Counter("energy_joules", "Modelled energy that nodes used.", **by_method)
        self._routes = Counter("node_rounds", "Nodes planned into a round, by route.", ["route"], **plain)
        self._relayed = Gauge("relayed_nodes", "Nodes that the UAV relayed in the latest round.", **plain)
        self._loss = Gauge("round_loss", "Loss reported in the latest round.", **by_method)
        self._accuracy = Gauge("round_accuracy_ratio", "Accuracy reported in the latest round.", **by_method)
        self._edge_accuracy = Gauge(
            "edge_accuracy_ratio", "Mean test accuracy of the nodes, in the method's latest run.", **by_method
        )
        self._rejected = Counter("rejected_updates", "Answers that failed the cloud's checks.", **plain)
        self._left_out = Counter(
            "nodes_left_out", "Times that a node gave no usable answer.", ["problem"], **plain
        )
        # A rate needs a scrape at zero, and a short method can start and end between two scrapes.
        for metric, values in (
            *((counter, tuple(METHODS)) for counter in (self._rounds, self._bytes, self._energy)),
            (self._state, get_args(State)),
            (self._routes, ("direct", "relayed")),
            (self._left_out, get_args(Absence)),
        ):
            for value in values:
                metric.labels(value)

    def status_changed(self, record: RunRecord) -> None:
        if record.state == "cancelled" and self._scored and self._scored[0] != record.id:
            return  # It was cancelled in the queue, and so was never the current run.
        for state in get_args(State):
            self._state.labels(state).set(state == record.state)
        self._round.set(record.round)
        if self._scored != (progress := (record.id, len(record.finished_methods))):
            self._scored = progress
            self._note_scores(record)

    def round_finished(self, run_id: str, record: RoundRecord) -> None:
        if not record.wall_s:
            return  # An earlier method ran this round, and it was counted then.
        method, relayed = record.method, sum(record.plan.x.values())
        self._rounds.labels(method).inc()
        self._round_time.observe(record.wall_s)
        self._solver_time.observe(record.solver_s)
        self._bytes.labels(method).inc(record.uplink_bytes)
        self._energy.labels(method).inc(record.energy_j)
        self._routes.labels("relayed").inc(relayed)
        self._routes.labels("direct").inc(len(record.plan.x) - relayed)
        self._relayed.set(relayed)
        self._remaining.set(record.remaining_s)
        for gauge, key in ((self._loss, "loss"), (self._accuracy, "accuracy")):
            if key in record.metrics:
                gauge.labels(method).set(record.metrics[key])

    def method_closed(self, run_id: str, method: str, scoring: Cost) -> None:
        self._energy.labels(method).inc(max(scoring.figures()["energy_j"], 0))

    def node_left_out(self, run_id: str, node: str, absence: Absence, reason: str) -> None:
        self._left_out.labels(absence).inc()
        self._rejected.inc(absence == "rejected")

    def _note_scores(self, record: RunRecord) -> None:
        with suppress(FedlarkError):  # A store that is down must not stop the run through its metrics.
            result = self._runs.result(record.id) if record.finished_methods else None
            for name, method in result.methods.items() if result else ():
                if method.edge_accuracy is not None:
                    self._edge_accuracy.labels(name).set(method.edge_accuracy)
