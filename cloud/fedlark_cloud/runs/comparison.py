"""How each method serves each node, against training alone and against answering without a model."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean

from fedlark_core.config.link import LINK_METHOD
from fedlark_core.results import Result

REFERENCE = "local"
GAIN_EDGES_POINTS = (-25, -15, -5, 5, 15, 25)
GAIN_BINS = ("< -25", "-25..-15", "-15..-5", "within 5", "5..15", "15..25", "> 25")
QUARTERS = ("0-25%", "25-50%", "50-75%", "75-100%")
HARM_POINTS = 5

ByNode = Mapping[str, float]
"""The result's headline metric."""


def by_method(result: Result, everyone: bool = False) -> dict[str, ByNode]:
    """On the nodes that all methods scored, or on `everyone` that each did."""
    shown, metric = (
        set(result.nodes if everyone else result.compared_nodes or result.nodes),
        result.headline.name,
    )
    return {
        name: {
            node: value
            for node, score in method.nodes.items()
            if node in shown and (value := score.figures.get(metric)) is not None
        }
        for name, method in result.methods.items()
    }


def baselines(result: Result, metric: str | None = None) -> dict[str, ByNode]:
    """Those that the nodes reported, by default in the headline metric. At level `private` there are none."""
    if list(result.methods) == [LINK_METHOD]:  # There the last outcome is not known in time to repeat it.
        return {}
    metric, found = metric or result.headline.name, defaultdict[str, dict[str, float]](dict)
    for node in result.compared_nodes or result.nodes:
        facts = result.nodes[node]
        accuracies = {"majority class": facts.majority_accuracy, "repeat last": facts.repeat_accuracy}
        values = {str(name): own.get(metric) for name, own in facts.baselines.items()}
        for name, value in (accuracies if metric == "accuracy" else values).items():
            if value is not None:
                found[name][node] = value
    return dict(found)


def gains_points(result: Result) -> dict[str, dict[str, float]]:
    """Each node's `Headline.gain` over its own `local` model, by method. Empty if `local` was not run."""
    scores, gain = by_method(result), result.headline.gain
    alone = scores.pop(REFERENCE, None)
    if alone is None:
        return {}
    # Rounded, so that a loss of exactly 5 points is not pushed over the edge by floating point.
    return {
        name: {node: round(gain(value, alone[node]), 9) for node, value in values.items() if node in alone}
        for name, values in scores.items()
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


def mean_over(scores: ByNode, nodes: list[str]) -> float | None:
    values = [scores[node] for node in nodes if node in scores]
    return fmean(values) if values else None


def scored_nodes(result: Result) -> list[str]:
    """From the worst score to the best: that of `local`, or else of the first method."""
    scores, sign = by_method(result, everyone=True), 1 if result.headline.higher_is_better else -1
    key = scores.get(REFERENCE) or next(iter(scores.values()), {})
    nodes = {node for values in scores.values() for node in values}
    return sorted(nodes, key=lambda node: (sign * key[node] if node in key else -math.inf, node))
