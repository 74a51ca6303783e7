"""What a stage of rounds asks of each node, as far as the optimizer needs to know."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from fedlark_core.arrays import Floats
from fedlark_core.config.model import Recipe
from fedlark_core.config.radio import PlanningConfig
from fedlark_core.learning.trained_model import TrainedModel
from fedlark_core.results import NodeSummary
from fedlark_core.wire.codecs import Codec

N = TypeVar("N", int, float)
SCORE_BYTES = 160
"""The most that a Score takes as JSON."""


@dataclass(frozen=True)
class Workload:
    """It only steers the plan: nodes are charged for what they really do."""

    upload_bytes: int | Mapping[str, int]
    """The most that a node sends in a round."""
    step_rows: Mapping[str, float]
    """The rows of one step, for each node that takes part."""
    rounds: int | None = None
    """Unset, the optimizer chooses."""
    steps: Mapping[str, int] | None = None
    """Each node's local steps in a round. Unset, the optimizer chooses them through eta."""
    download_bytes: int = 0
    row_flops: float | None = None
    """Of one row in a step. Unset, it is planned as `planning.cycles_per_row`."""
    other_flops: float | Mapping[str, float] = 0.0
    """Of a node's round, beside its steps."""
    model: TrainedModel | None = None
    """The global model that the rounds start from. Time is kept for scoring it, and it gets a test curve."""
    scheduler: str | Callable[[Any], Any] | None = None
    """A name or a function. Unset, all nodes take part."""
    participation: float = 1.0
    keeps_nodes: bool = False
    """The scheduler picks the same nodes in every round, so they store the model and get only its change."""
    admits_all: bool = False
    """A node with no channel just now works too, and is charged for the weakest usable link."""
    deadline_share: float = 1.0
    """This stage's share of the method's deadline."""
    planning: PlanningConfig | None = None
    """In place of the run's own constants and solver."""
    uses_uav: bool = True
    up: Codec | None = None
    """For the updates of `Round.train` and `Round.average`. Unset, they are plain floats."""
    down: Codec | None = None
    """For the model that those send."""
    stops_moving: bool = False
    """Past the deadline, channels are read as they were at it."""
    share_band: bool = False
    """Let the optimizer divide the nodes' bands among them by need."""
    uav_speed_m_s: float = 0
    """Above 0, the optimizer moves the UAV between rounds."""

    def with_more_bytes(self, count: int, down: int = 0) -> "Workload":
        """For rounds in which each node also sends, or gets, something else."""
        return replace(
            self, upload_bytes=_raised(self.upload_bytes, count), download_bytes=self.download_bytes + down
        )

    def with_more_flops(self, count: float) -> "Workload":
        return replace(self, other_flops=_raised(self.other_flops, count))


def _raised(values: N | Mapping[str, N], more: N) -> N | Mapping[str, N]:
    return (
        {node: own + more for node, own in values.items()} if isinstance(values, Mapping) else values + more
    )


def by_node(values: float | Mapping[str, float], nodes: Sequence[str]) -> Floats:
    if isinstance(values, Mapping):
        return np.fromiter(map(values.__getitem__, nodes), np.float64, len(nodes))
    return np.full(len(nodes), values, np.float64)


def step_rows(nodes: Mapping[str, NodeSummary], recipe: Recipe) -> dict[str, float]:
    return {node: min(own.train_rows, recipe.batch_rows or own.train_rows) for node, own in nodes.items()}


def epoch_steps(nodes: Mapping[str, NodeSummary], recipe: Recipe) -> dict[str, int]:
    return {node: math.ceil(nodes[node].train_rows / rows) for node, rows in step_rows(nodes, recipe).items()}
