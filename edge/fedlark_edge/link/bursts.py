"""Whether interference is on, and how strong, as the outcomes tell it."""

from dataclasses import dataclass, field
from math import tanh

_STEP_DB = 3.5  # from each depth to the next
_SHARES = (0.25, 0.35, 0.28, 0.12)  # of new bursts, at each depth but the first
_CLEAR_DB = 1.5  # Between bursts the SINR is about this much above its usual level.
_BLUR_DB = 2.4
_LEAST_CHANCE = 0.01
_MEMORY = 0.95  # of an outcome, for each frame that it is late


@dataclass(slots=True)
class Bursts:
    """The forward filter of a hidden Markov model. A `Dip` fades away, but a burst holds until it ends.

    The five depths are written out: loops would take three times as long, in every frame.
    """

    start_chance: float
    end_chance: float
    """Both are for a frame."""
    beliefs: list[float] = field(default_factory=lambda: [1.0, 0.0, 0.0, 0.0, 0.0])
    """For each depth."""

    def advance(self) -> tuple[float, float, float]:
        """The next frame's inputs, each of about unit size."""
        clear, first, second, third, fourth = self.beliefs
        started, kept = clear * self.start_chance, 1 - self.end_chance
        first = first * kept + started * _SHARES[0]
        second = second * kept + started * _SHARES[1]
        third = third * kept + started * _SHARES[2]
        fourth = fourth * kept + started * _SHARES[3]
        self.beliefs = [clear - started + (1 - clear) * self.end_chance, first, second, third, fourth]
        depth_db = _STEP_DB * (first + 2 * second + 3 * third + 4 * fourth)
        return 3 * (first + second + third + fourth) - 0.5, depth_db / 3 - 0.4, 4 * (third + fourth) - 0.3

    def observe(self, margin_db: float, error: bool, lateness: int) -> None:
        """`margin_db` is how far the usual SINR lay above the frame's threshold."""
        trust = (-1 if error else 1) * (1 - 2 * _LEAST_CHANCE) * _MEMORY**lateness
        margin, step = (margin_db + _CLEAR_DB) / _BLUR_DB, _STEP_DB / _BLUR_DB
        clear, first, second, third, fourth = self.beliefs
        clear *= 1 + trust * tanh(margin)
        first *= 1 + trust * tanh(margin - step)
        second *= 1 + trust * tanh(margin - 2 * step)
        third *= 1 + trust * tanh(margin - 3 * step)
        fourth *= 1 + trust * tanh(margin - 4 * step)
        total = clear + first + second + third + fourth
        self.beliefs = [clear / total, first / total, second / total, third / total, fourth / total]
