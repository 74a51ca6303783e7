"""An agent's health, and its Prometheus metrics of what it serves."""

from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from fedlark_edge.serving.desk import Desk
from fedlark_edge.serving.kept import is_for_any_node
from fedlark_edge.serving.link_metrics import link_metrics
from fedlark_edge.serving.links import Links
from fedlark_edge.serving.watch import LATENCY_BOUNDS_S

_NODE = ("dataset", "node")
_GAUGES = {
    "error_rate": "The share of the latest outcomes that were errors.",
    "predicted_error_rate": "The share that had been predicted for them.",
    "accuracy": "The share of the latest outcomes that had been predicted right.",
    "mae": "A regression's mean absolute error on the latest outcomes.",
    "drift": "The furthest that the mean of an input has moved, in deviations.",
}


def health(desk: Desk) -> dict[str, Any]:
    """The cloud may be away: a node goes on serving without it."""
    served = [file for file, shelf in desk.shelves().items() if shelf.all_served()]
    nodes = sum(not is_for_any_node(file) for file in served) or len(served)  # The fleet's is no extra node.
    return {"status": "ok" if nodes else "no model", "serving_nodes": nodes, "connected": desk.is_connected}


class Metrics:
    def __init__(self, desk: Desk, links: Links) -> None:
        self._desk, self._links = desk, links

    def text(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("fedlark_edge_connected", "1 while the cloud is.", self._desk.is_connected)
        served = GaugeMetricFamily(
            "fedlark_edge_model",
            "1 for each served model.",
            labels=[*_NODE, "run", "method", "origin", "pinned"],
        )
        held = GaugeMetricFamily(
            "fedlark_edge_held_back", "1 if the newest model was held back.", labels=_NODE
        )
        latency = HistogramMetricFamily("fedlark_edge_prediction_seconds", "To make one.", labels=_NODE)
        outcomes = CounterMetricFamily("fedlark_edge_outcomes", "Taken by the served model.", labels=_NODE)
        gauges = {
            name: GaugeMetricFamily(f"fedlark_edge_{name}", text, labels=_NODE)
            for name, text in _GAUGES.items()
        }
        for file, shelf in self._desk.shelves().items():
            names = shelf.dataset, shelf.node
            for entry in shelf.all_served():
                pinned = str(shelf.is_pinned(entry)).lower()
                served.add_metric([*names, entry.run, entry.method, entry.origin, pinned], 1)
            if shelf.entries:
                held.add_metric(names, shelf.entries[-1].verdict == "held back")
            if watch := self._desk.watch(file, shelf):
                bounds, live = [*map(str, LATENCY_BOUNDS_S), "+Inf"], watch.live()
                buckets = list(zip(bounds, accumulate(watch.latency_counts), strict=True))
                latency.add_metric(names, buckets, watch.latency_sum_s)
                outcomes.add_metric(names, live.outcomes)
                for name, gauge in gauges.items():
                    if (value := getattr(live, name)) is not None:
                        gauge.add_metric(names, value)
        yield from (served, held, latency, outcomes, *gauges.values())
        yield from link_metrics(self._desk.shelves(), self._links.watches())
