"""How a served link model is doing, over all the links that use it."""

from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field

from fedlark_edge.link.controller import Choice
from fedlark_edge.serving.watch import LATENCY_BOUNDS_S

_WINDOW = 1000


@dataclass
class LinkWatch:
    """Each mean is plain over its first outcomes, and then favours the latest."""

    run: str
    latency_counts: list[int] = field(default_factory=lambda: [0] * (len(LATENCY_BOUNDS_S) + 1))
    latency_sum_s: float = 0.0
    fallbacks: Counter[str | None] = field(default_factory=Counter)
    """Choices, by why OLLA made them."""
    outcomes: int = 0
    error_rate: float = 0.0
    predicted_error_rate: float = 0.0

    def chose(self, choice: Choice, latency_s: float) -> None:
        self.latency_counts[bisect_left(LATENCY_BOUNDS_S, latency_s)] += 1
        self.latency_sum_s += latency_s
        self.fallbacks[choice.fallback] += 1

    def observed(self, chance: float, error: bool) -> None:
        """`chance` was given beforehand to the MCS that was sent."""
        self.outcomes += 1
        weight = 1 / min(self.outcomes, _WINDOW)
        self.error_rate += weight * (error - self.error_rate)
        self.predicted_error_rate += weight * (chance - self.predicted_error_rate)
