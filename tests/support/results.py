"""Made-up results of any size, for the report and the dashboard."""

import numpy as np

from fedlark_core.config.run import RunConfig
from fedlark_core.results import (
    DataSummary,
    MethodResult,
    NodeSummary,
    Result,
    RoundChannel,
    RoundPlan,
    RoundRecord,
    Score,
)

HOSTILE_NAME = "<img src=x onerror=alert(1)>[bold]$\\frac{$\x1b[31m車"


def method_result(accuracies, **changes):
    mean = float(np.mean(list(accuracies.values())))
    fields = {
        "edge_accuracy": mean,
        "frame_accuracy": mean,
        "nodes": {node: Score(accuracy=value, test_rows=100) for node, value in accuracies.items()},
        "energy_j": 0.0123,
        "time_s": 19.5,
        "deadline_s": 20,
        "missed_deadline": False,
        "rounds": 3,
        "uplink_bytes": 4_560_000,
        "other_bytes": 0,
    }
    return MethodResult(**fields | changes)


def made_up_result(accuracies, error_rates=None, run_id="made-up", **changes):
    """`accuracies` is by method, then by node."""
    nodes = sorted({node for values in accuracies.values() for node in values})
    rates = error_rates or dict.fromkeys(nodes, 0.3)
    fields = {
        "run_id": run_id,
        "config": RunConfig(methods=tuple(accuracies)),
        "data": DataSummary(dataset="simulated", simulated=True),
        "versions": {"fedlark": "0"},
        "share": "updates",
        "nodes": {
            node: NodeSummary(
                train_rows=80,
                validation_rows=20,
                test_rows=100,
                error_rate=rates[node],
                majority_accuracy=max(rates[node], 1 - rates[node]),
                repeat_accuracy=0.6,
            )
            for node in nodes
        },
        "methods": {name: method_result(values) for name, values in accuracies.items()},
    }
    return Result(**fields | changes)


def random_result(nodes, methods=("local", "fedavg", "personal"), **changes):
    random = np.random.default_rng(0)
    alone = random.uniform(0.6, 0.98, len(nodes))
    accuracies = {
        name: dict(zip(nodes, np.clip(alone + random.normal(0.01, 0.04, len(nodes)), 0, 1), strict=True))
        for name in methods
    }
    return made_up_result(accuracies, dict(zip(nodes, random.random(len(nodes)), strict=True)), **changes)


def made_up_round(nodes, method="fedavg", number=1, **changes):
    """The first node is relayed."""
    fields = {
        "method": method,
        "stage": method,
        "round": number,
        "wall_s": 0.2,
        "solver_s": 0.01,
        "energy_j": 0.5,
        "time_s": 2.0,
        "remaining_s": 20 - 2.0 * number,
        "uplink_bytes": 1000,
        "late": False,
        "plan": RoundPlan(
            eta=0.5,
            steps=10,
            f=dict.fromkeys(nodes, 1e9),
            p=dict.fromkeys(nodes, 0.01),
            x={node: int(index == 0) for index, node in enumerate(nodes)},
        ),
        "channel": RoundChannel(
            gain_bs=dict.fromkeys(nodes, 1e-11),
            gain_uav=dict.fromkeys(nodes, 1e-9),
            position_m={node: (index % 40 * 10.0, index // 40 * 10.0) for index, node in enumerate(nodes)},
        ),
        "metrics": {"loss": 1 / number, "accuracy": 1 - 0.5 / number},
    }
    return RoundRecord(**fields | changes)
