"""The price on errors that holds a link to its target.

The most that can be carried at a given error rate comes from sending, in every frame, the MCS with the
highest (1 - chance of an error) * (rate + price), at one steady price. An error then costs about the mean
rate plus the price. That cost is what is steered, since it differs far less between links than the price.
Rates here are shares of the table's highest.
"""

import math
from dataclasses import dataclass

AIM = 0.97
"""The share of the target that is aimed at, so that a long run ends just under it."""
_FIRST_FRAMES, _SETTLED_FRAMES = 2000, 3000  # The cost is a running mean over this many.
_REPAY_FRAMES = 4000
_MOST_DEBT_FRAMES = 600  # The debt is at most the errors that are due in this many.
_LEAST_PACE = 0.005  # Under a lower target errors are so rare that all those spans must stretch.
_MOST_COST_AT_TARGET = 0.25
_RATE_FRAMES = 1000


@dataclass(slots=True)
class Pricing:
    log_cost: float
    mean_rate: float = 0.5
    debt_frames: float = 0.0
    """Errors beyond the aim, as the frames in which that many are due. Later frames make up for them."""
    count: int = 0

    @property
    def is_overdrawn(self) -> bool:
        return self.debt_frames > 0.8 * _MOST_DEBT_FRAMES

    def price(self) -> float:
        return max(math.exp(self.log_cost + self.debt_frames / _REPAY_FRAMES) - self.mean_rate, 0.0)

    def observe(self, target: float, rate: float, error: float) -> None:
        self.count += 1
        self.mean_rate += (rate - self.mean_rate) / min(self.count, _RATE_FRAMES)
        excess = (error - AIM * target) / max(target, _LEAST_PACE)
        self.debt_frames = min(max(self.debt_frames + excess, -_MOST_DEBT_FRAMES), _MOST_DEBT_FRAMES)
        excess += self.debt_frames / _REPAY_FRAMES
        log_cost = self.log_cost + excess / min(_FIRST_FRAMES + self.count, _SETTLED_FRAMES)
        self.log_cost = min(max(log_cost, math.log(0.9 * self.mean_rate)), math.log(most_cost(target)))


def most_cost(target: float) -> float:
    """Where even the lowest MCS fails too often, a higher cost would only starve the good frames."""
    return max(_MOST_COST_AT_TARGET / target, 1.0)
