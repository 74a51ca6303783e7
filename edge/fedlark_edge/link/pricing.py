"""The price on errors that holds a link to its target.

The most that can be carried at a given error rate comes from sending, in every frame, the MCS with the
highest (1 - chance of an error) * (rate + price), at one steady price. An error then costs about the mean
rate plus the price. That cost is what is steered, since it differs far less between links than the price.
Rates here are shares of the table's highest.
"""

import math
from dataclasses import dataclass

AIM = 0.98
"""The share of the target that is aimed at, so that a long run ends just under it."""
_REPAY_FRAMES = 1200  # A debt of this many frames raises the cost by a factor of e at once,
_SETTLE_FRAMES = 4000  # and as much again for good if it stands for this many.
_MOST_DEBT_FRAMES, _MOST_CREDIT_FRAMES = 600, 300
_LEAST_PACE = 0.005  # Under a lower target errors are so rare that all those spans must stretch.
_DOUBT, _DOUBT_FRAMES = 0.2, 800
"""The first cost comes from the logs' forecasts. Those are too hopeful of the MCS that a model picks for
itself, until it has learned from its own choices. So the cost's logarithm starts higher by this much."""
_MOST_COST_AT_TARGET, _MOST_MEAN_RATES_AT_TARGET = 0.25, 0.4
_LEAST_MEAN_RATES = 3.0
_RATE_FRAMES, _UNSURE_FRAMES = 1000, 50


@dataclass(slots=True)
class Pricing:
    log_cost: float
    mean_rate: float = 0.5
    debt_frames: float = 0.0
    """Errors beyond the aim, as the frames in which that many are due. Later frames make up for them."""
    count: int = 0

    def is_overdrawn(self, target: float) -> bool:
        """Errors stay well above the target, and not because it is out of reach."""
        is_in_reach = math.exp(self.log_cost) < 0.98 * self._ceiling(target)
        return self.debt_frames > 0.8 * _MOST_DEBT_FRAMES and is_in_reach

    def price(self, target: float) -> float:
        doubt = _DOUBT * math.exp(-self.count / _DOUBT_FRAMES)
        cost = math.exp(self.log_cost + self.debt_frames / _REPAY_FRAMES + doubt)
        return max(min(cost, self._ceiling(target)) - self.mean_rate, 0.0)

    def observe(self, target: float, rate: float, error: float) -> None:
        self.count += 1
        self.mean_rate += (rate - self.mean_rate) / min(self.count, _RATE_FRAMES)
        excess = (error - AIM * target) / max(target, _LEAST_PACE)
        self.debt_frames = min(max(self.debt_frames + excess, -_MOST_CREDIT_FRAMES), _MOST_DEBT_FRAMES)
        log_cost = self.log_cost + self.debt_frames / _REPAY_FRAMES / _SETTLE_FRAMES
        if self.count >= _UNSURE_FRAMES:
            log_cost = min(max(log_cost, math.log(0.9 * self.mean_rate)), math.log(self._ceiling(target)))
        self.log_cost = log_cost

    def _ceiling(self, target: float) -> float:
        """Where even the lowest MCS fails too often, a higher cost would only starve the good frames."""
        return self.mean_rate * max(_MOST_MEAN_RATES_AT_TARGET / target, _LEAST_MEAN_RATES)


def most_first_cost(target: float) -> float:
    return max(_MOST_COST_AT_TARGET / target, 1.0)
