"""The agent's Prometheus metrics of its link controllers."""

from collections.abc import Iterator, Mapping
from itertools import accumulate
from pathlib import Path
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from fedlark_core.config.link import LINK_METHOD
from fedlark_edge.link.controller import Fallback
from fedlark_edge.serving.link_watch import LinkWatch
from fedlark_edge.serving.shelf import Shelf
from fedlark_edge.serving.watch import LATENCY_BOUNDS_S

_NAME, _NODE = "fedlark_edge_link_", ("dataset", "node")


def link_metrics(shelves: Mapping[Path, Shelf], watches: Mapping[Path, LinkWatch]) -> Iterator[Metric]:
    """For each node whose served link model has been asked anything."""
    latency = HistogramMetricFamily(f"{_NAME}choice_seconds", "To choose an MCS.", labels=_NODE)
    fallbacks = CounterMetricFamily(f"{_NAME}fallbacks", "Choices that OLLA made.", labels=[*_NODE, "reason"])
    outcomes = CounterMetricFamily(f"{_NAME}outcomes", "Taken by the served link model.", labels=_NODE)
    errors = GaugeMetricFamily(
        f"{_NAME}error_rate", "The share of the latest frames that failed.", labels=_NODE
    )
    predicted = GaugeMetricFamily(
        f"{_NAME}predicted_error_rate", "The share that had been predicted for them.", labels=_NODE
    )
    bounds = [*map(str, LATENCY_BOUNDS_S), "+Inf"]
    for file, shelf in shelves.items():
        watch, served, names = watches.get(file), shelf.served(LINK_METHOD), (shelf.dataset, shelf.node)
        if watch and served and watch.run == served.run:
            buckets = list(zip(bounds, accumulate(watch.latency_counts), strict=True))
            latency.add_metric(names, buckets, watch.latency_sum_s)
            for reason in get_args(Fallback):
                fallbacks.add_metric([*names, reason], watch.fallbacks[reason])
            outcomes.add_metric(names, watch.outcomes)
            if watch.outcomes:
                errors.add_metric(names, watch.error_rate)
                predicted.add_metric(names, watch.predicted_error_rate)
    yield from (latency, fallbacks, outcomes, errors, predicted)
