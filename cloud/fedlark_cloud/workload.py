"""What a stage of rounds asks of each node, as far as the optimizer needs to know."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from fedlark_cloud.account import Account
from fedlark_core import codec
from fedlark_core.arrays import Tensors
from fedlark_core.compression import Quantizer
from fedlark_core.config.model import Recipe
from fedlark_core.config.radio import PlanningConfig, RadioConfig
from fedlark_core.planning import Links, Plan
from fedlark_core.trained_model import TrainedModel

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
    update_bits: float | None = None
    """Bits a weight to which `Round.train` has updates packed. Unset, they are plain floats."""
    stops_moving: bool = False
    """Past the deadline, channels are read as they were at it."""
    share_band: bool = False
    """Let the optimizer divide the nodes' bands among them by need."""
    uav_speed_m_s: float = 0
    """Above 0, the optimizer moves the UAV between rounds."""
    amend: Callable[[list[str], Links, Plan], Plan] | None = None
    """Changes the optimizer's plan for these nodes, before it is sent and charged."""


def federated(account: Account, recipe: Recipe, upload_bytes: int) -> Workload:
    """Rounds of training under the run's `rounds`, `local_epochs` and `participation`."""
    config = account.session.config
    epochs = config.local_epochs
    steps = None if epochs is None else {node: epochs * n for node, n in epoch_steps(account, recipe).items()}
    rows = step_rows(account, recipe)
    return Workload(
        upload_bytes, rows, config.rounds, steps, config.participation, update_bits=config.update_bits
    )


def train_bytes(model: TrainedModel, update_bits: float | None, monitor: bool) -> int:
    """The most that a node sends in `Round.train`."""
    upload: Tensors = {"update": model.weights}
    if update_bits:
        upload["update"] = np.zeros(quantizer_for(model, update_bits).most_bytes, np.uint8)
    if monitor:
        upload["monitor"] = np.zeros(2, np.float32)
    return len(codec.encode(upload))


def quantizer_for(model: TrainedModel, bits: float) -> Quantizer:
    return Quantizer(len(model.weights), model.blueprint.architecture.parameter_count, bits)


def alone(account: Account, deadline_share: float = 1.0) -> Workload:
    """One round in which each node trains by itself, within the `alone` limits, and sends its score."""
    limits = account.session.config.alone
    steps = {
        node: min(limits.max_epochs * n, limits.max_steps or limits.max_epochs * n)
        for node, n in epoch_steps(account, limits.recipe).items()
    }
    return Workload(SCORE_BYTES, step_rows(account, limits.recipe), 1, steps, deadline_share=deadline_share)


def step_rows(account: Account, recipe: Recipe) -> dict[str, float]:
    return {
        node: min(summary.train_rows, recipe.batch_rows or summary.train_rows)
        for node, summary in account.nodes.items()
    }


def epoch_steps(account: Account, recipe: Recipe) -> dict[str, int]:
    rows = step_rows(account, recipe)
    return {node: math.ceil(summary.train_rows / rows[node]) for node, summary in account.nodes.items()}
