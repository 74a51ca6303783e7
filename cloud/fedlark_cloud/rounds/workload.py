"""What a stage of rounds asks of each node, as far as the optimizer needs to know."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from fedlark_core.config.model import Recipe
from fedlark_core.config.radio import PlanningConfig, RadioConfig
from fedlark_core.radio.planning import Links, Plan
from fedlark_core.results import NodeSummary
from fedlark_core.wire.codecs import Codec

SCORE_BYTES = 160
"""The most that a Score takes as JSON."""


@dataclass(frozen=True)
class Workload:
    upload_bytes: int | Mapping[str, int]
    """The most that a node sends in a round."""
    step_rows: Mapping[str, float]
    """The rows of one step, for each node that takes part."""
    rounds: int | None = None
    """Unset, the optimizer chooses."""
    steps: Mapping[str, int] | None = None
    """Each node's local steps in a round. Unset, the optimizer chooses them through eta."""
    participation: float = 1.0
    deadline_share: float = 1.0
    """This stage's share of the method's deadline."""
    planning: PlanningConfig | None = None
    """In place of the run's own."""
    radio: RadioConfig | None = None
    """In place of the run's own, for planning and charging."""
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
    amend: Callable[[list[str], Links, Plan], Plan] | None = None
    """Changes the optimizer's plan for these nodes, before it is sent and charged."""

    def with_more_bytes(self, count: int) -> "Workload":
        """For rounds in which each node also sends something else."""
        sizes = self.upload_bytes
        more = (
            {node: size + count for node, size in sizes.items()}
            if isinstance(sizes, Mapping)
            else sizes + count
        )
        return replace(self, upload_bytes=more)


def step_rows(nodes: Mapping[str, NodeSummary], recipe: Recipe) -> dict[str, float]:
    return {node: min(own.train_rows, recipe.batch_rows or own.train_rows) for node, own in nodes.items()}


def epoch_steps(nodes: Mapping[str, NodeSummary], recipe: Recipe) -> dict[str, int]:
    return {node: math.ceil(nodes[node].train_rows / rows) for node, rows in step_rows(nodes, recipe).items()}
