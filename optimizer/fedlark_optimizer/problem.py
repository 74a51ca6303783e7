"""The problem solved before a round, with real-valued rounds and steps, and its answer."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from fedlark_core.arrays import Floats
from fedlark_optimizer.routes import Routes
from fedlark_optimizer.vehicle import Allocation


@dataclass(frozen=True)
class Problem:
    """Make `progress` within `deadline_s`, in rounds of real-valued length and step count."""

    routes: Routes
    progress: float
    deadline_s: float
    steps_per_halving: float

    @property
    def cycles_per_nat(self) -> Floats:
        """A round costs each node this many cycles times ln(1 / eta), beside its other cycles."""
        return self.routes.cycles_per_step * (self.steps_per_halving / math.log(2))


class Solution(NamedTuple):
    eta: float
    rounds: float
    allocation: Allocation

    @property
    def energy_j(self) -> float:
        """Over all rounds."""
        return self.rounds * float(self.allocation.energy_j)
