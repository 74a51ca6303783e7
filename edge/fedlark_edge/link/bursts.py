"""Whether interference is on, and how strong, as the outcomes tell it."""

import math
from dataclasses import dataclass, field
from operator import mul

_DEPTHS_DB = (0.0, 3.5, 7.0, 10.5, 14.0)
_SHARES = (0.25, 0.35, 0.28, 0.12)  # of new bursts, at each depth but the first
_CLEAR_DB = 1.5  # Between bursts the SINR is about this much above its usual level.
_BLUR_DB = 1.2
_LEAST_CHANCE = 0.01
_MEMORY = 0.95  # of an outcome, for each frame that it is late


@dataclass(slots=True)
class Bursts:
    """The forward filter of a hidden Markov model. A `Dip` fades away, but a burst holds until it ends."""

    start_chance: float
    end_chance: float
    """Both are for a frame."""
    beliefs: list[float] = field(default_factory=lambda: [1.0, 0.0, 0.0, 0.0, 0.0])
    """For each depth."""

    def advance(self) -> tuple[float, float, float]:
        """The next frame's inputs, each of about unit size."""
        clear, *depths = self.beliefs
        started, kept = clear * self.start_chance, 1 - self.end_chance
        depths = [belief * kept + started * share for belief, share in zip(depths, _SHARES, strict=True)]
        is_on = sum(depths)
        self.beliefs = [clear - started + (1 - clear) * self.end_chance, *depths]
        depth_db = sum(map(mul, self.beliefs, _DEPTHS_DB))
        return 3 * is_on - 0.5, depth_db / 3 - 0.4, 4 * (depths[2] + depths[3]) - 0.3

    def observe(self, margin_db: float, error: bool, lateness: int) -> None:
        """`margin_db` is how far the usual SINR lay above the frame's threshold."""
        trust = (-1 if error else 1) * (1 - 2 * _LEAST_CHANCE) * _MEMORY**lateness
        margin_db += _CLEAR_DB
        weights = [
            belief * (1 + trust * math.tanh((margin_db - depth_db) / (2 * _BLUR_DB)))
            for belief, depth_db in zip(self.beliefs, _DEPTHS_DB, strict=True)
        ]
        total = sum(weights)
        self.beliefs = [weight / total for weight in weights]
