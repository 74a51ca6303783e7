"""What a link remembers of its outcomes. They may come late, in any order, or never."""

import math
from dataclasses import dataclass, field
from operator import mul

from fedlark_edge.link.bursts import Bursts

_SURPRISE_MEMORIES = (0.6, 0.85, 0.96, 0.99)  # the share that is kept each frame
_DIP_VARIANCE_DB2, _BLUR_DB2 = 9.0, 1.5
_ROOT_TWO, _ROOT_TWO_OVER_PI = math.sqrt(2), math.sqrt(2 / math.pi)
_KEPT = 3
_FAILURE_MEMORY = 0.95


@dataclass(slots=True)
class Dip:
    """A passing change of the SINR, such as a burst of interference, tracked by assumed-density filtering."""

    memory: float
    mean_db: float = 0.0
    variance: float = _DIP_VARIANCE_DB2

    def advance(self) -> float:
        self.mean_db *= self.memory
        self.variance = _DIP_VARIANCE_DB2 + (self.variance - _DIP_VARIANCE_DB2) * self.memory * self.memory
        return self.mean_db

    def observe(self, margin_db: float, error: bool, lateness: int) -> None:
        """An outcome says on which side of the threshold the SINR lay: the moments of a cut Gaussian."""
        width, side = math.sqrt(self.variance + _BLUR_DB2), -1 if error else 1
        if (t := side * (margin_db + self.mean_db) / width) < -4:
            t = -4
        push = _ROOT_TWO_OVER_PI * math.exp(-t * t / 2) / math.erfc(-t / _ROOT_TWO)
        gain = self.memory**lateness * self.variance / width
        self.mean_db += side * gain * push
        self.variance -= gain * gain * push * (push + t)


@dataclass(slots=True)
class Outcomes:
    surprises: list[float] = field(default_factory=lambda: [0.0] * len(_SURPRISE_MEMORIES))
    brief: Dip = field(default_factory=lambda: Dip(0.85))
    lasting: Dip = field(default_factory=lambda: Dip(0.97))
    level: Dip = field(default_factory=lambda: Dip(0.995))
    """Measured from the mean report, so it holds where single reports say little."""
    short_bursts: Bursts = field(default_factory=lambda: Bursts(0.012, 0.05))
    long_bursts: Bursts = field(default_factory=lambda: Bursts(0.008, 0.02))
    latest: list[tuple[int, bool, float]] = field(default_factory=list)
    """The frame, outcome and threshold of the newest frames whose outcome is known."""
    failure_weight: float = 0.0
    failure_threshold_db: float = 0.0
    failure_report_db: float = 0.0

    def advance(self, anchor_db: float, report_db: float, slow_db: float) -> list[float]:
        """The next frame's inputs, each of about unit size."""
        self.surprises = surprises = [*map(mul, self.surprises, _SURPRISE_MEMORIES)]
        self.failure_weight = weight = self.failure_weight * _FAILURE_MEMORY
        level_db = self.level.advance()
        inputs = [
            surprises[0] * 2,
            surprises[1],
            surprises[2] * 0.7,
            surprises[3] * 0.4,
            self.brief.advance() / 2,
            self.lasting.advance() / 2,
            self.lasting.variance / 4 - 1,
            level_db / 2,
            (level_db + slow_db - report_db) / 4,
            weight,
            weight * (self.failure_threshold_db - anchor_db) / 4,
            weight * (self.failure_report_db - report_db) / 4,
            *self.short_bursts.advance(),
            *self.long_bursts.advance(),
        ]
        for _, error, threshold_db in self.latest:
            demand = (threshold_db - anchor_db) / 4
            inputs += (1.8, demand, 0.0) if error else (-0.2, 0.0, demand + 0.5)
        return inputs + [0.0] * (3 * (_KEPT - len(self.latest)))

    def add_surprise(self, surprise: float, lateness: int) -> None:
        for place, memory in enumerate(_SURPRISE_MEMORIES):
            self.surprises[place] += surprise * memory**lateness

    def add_frame(self, frame: int, error: bool, threshold_db: float) -> None:
        self.latest.insert(0, (frame, error, threshold_db))
        self.latest.sort(reverse=True)
        del self.latest[_KEPT:]

    def add_failure(self, threshold_db: float, report_db: float, lateness: int) -> None:
        if (weight := _FAILURE_MEMORY**lateness) >= self.failure_weight:
            self.failure_weight, self.failure_threshold_db = weight, threshold_db
            self.failure_report_db = report_db
