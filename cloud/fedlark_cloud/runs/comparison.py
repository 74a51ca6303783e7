"""How each method serves each node, against training alone and against answering without a model."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from statistics import fmean

from fedlark_core.results import Result

REFERENCE = "local"
GAIN_EDGES_POINTS = (-25, -15, -5, 5, 15, 25)
GAIN_BINS = ("< -25", "-25..-15", "-15..-5", "within 5", "5..15", "15..25", "> 25")
QUARTERS = ("0-25%", "25-50%", "50-75%", "75-100%")
HARM_POINTS = 5

Accuracies = Mapping[str, float]
"""By node."""


def by_method(result: Result, everyone: bool = False) -> dict[str, Accuracies]:
    """On the nodes that all methods scored, or on `everyone` that each did."""
    shown = set(result.nodes if everyone else result.compared_nodes or result.nodes)
    return {
        name: {node: score.accuracy for node, score in method.nodes.items() if node in shown}
        for name, method in result.methods.items()
    }


def baselines(result: Result) -> dict[str, Accuracies]:
    """Those that the nodes reported; at sharing level `private` there are none."""
    nodes = [(node, result.nodes[node]) for node in result.compared_nodes or result.nodes]
    reported = {
        "majority class": {node: facts.majority_accuracy for node, facts in nodes},
        "repeat last": {node: facts.repeat_accuracy for node, facts in nodes},
    }
    known = {
        name: {node: value for node, value in values.items() if value is not None}
        for name, values in reported.items()
    }
    return {name: values for name, values in known.items() if values}


def gains_points(result: Result) -> dict[str, dict[str, float]]:
    """Each node's accuracy less that of its own `local` model, by method. Empty if `local` was not run."""
    accuracies = by_method(result)
    alone = accuracies.pop(REFERENCE, None)
    if alone is None:
        return {}
    # Rounded, so that a loss of exactly 5 points is not pushed over the edge by floating point.
    return {
        name: {node: round(100 * (value - alone[node]), 9) for node, value in values.items() if node in alone}
        for name, values in accuracies.items()
    }


def gain_counts(gains: Mapping[str, float]) -> list[int]:
    """Nodes in each of GAIN_BINS. One on an edge counts in the bin nearer to zero."""
    counts = [0] * len(GAIN_BINS)
    for gain in gains.values():
        counts[(bisect_right if gain < 0 else bisect_left)(GAIN_EDGES_POINTS, gain)] += 1
    return counts


def harmed(gains: Mapping[str, float]) -> int:
    return sum(gain < -HARM_POINTS for gain in gains.values())


def quarters(result: Result) -> dict[str, list[str]]:
    """The nodes in each quarter of the range of error rates, leaving out empty quarters."""
    groups: dict[str, list[str]] = {quarter: [] for quarter in QUARTERS}
    for node in result.compared_nodes or result.nodes:
        if (error_rate := result.nodes[node].error_rate) is not None:
            groups[QUARTERS[min(int(4 * error_rate), 3)]].append(node)
    return {quarter: nodes for quarter, nodes in groups.items() if nodes}


def mean_over(accuracies: Accuracies, nodes: list[str]) -> float | None:
    values = [accuracies[node] for node in nodes if node in accuracies]
    return fmean(values) if values else None


def scored_nodes(result: Result) -> list[str]:
    """From the lowest accuracy to the highest: that of `local`, or else of the first method."""
    accuracies = by_method(result, everyone=True)
    key = accuracies.get(REFERENCE) or next(iter(accuracies.values()), {})
    nodes = {node for values in accuracies.values() for node in values}
    return sorted(nodes, key=lambda node: (key.get(node, -1), node))
