"""What a link remembers of its reports."""

import math
from dataclasses import dataclass, field

_KEPT = 6
_LEAST_WEIGHT = 0.02  # of a new report, in the means over reports
_PEAK_FALL_DB = 0.03  # a frame


@dataclass(slots=True)
class Reports:
    """A log may repeat a report until the next one, or leave the cells empty. Both read the same."""

    latest_db: list[float] = field(default_factory=list)
    """The last different values, newest first."""
    frames: int = 0
    changes: int = 0
    age: int = 0
    usual_age: float = 1.0
    quick_db: float = 0.0
    medium_db: float = 0.0
    slow_db: float = 0.0
    peak_db: float = 0.0
    jump_square: float = 0.0
    swing_square: float = 0.0

    def advance(self, report_db: float) -> list[float]:
        """The next frame's inputs, each of about unit size."""
        self.frames += 1
        self.age += 1
        if not self.latest_db:
            self.latest_db, self.age = [report_db] * _KEPT, 0
            self.quick_db = self.peak_db = report_db
        elif report_db != self.latest_db[0]:
            self._change(report_db)
        self.quick_db += 0.15 * (report_db - self.quick_db)
        self.medium_db += max(0.03, 1 / self.frames) * (report_db - self.medium_db)
        self.slow_db += max(0.005, 1 / self.frames) * (report_db - self.slow_db)
        self.peak_db = max(report_db, self.peak_db - _PEAK_FALL_DB)
        return [
            *[(earlier_db - report_db) / 4 for earlier_db in self.latest_db[1:]],
            (self.quick_db - report_db) / 3,
            (self.medium_db - report_db) / 4,
            (self.slow_db - report_db) / 4,
            (self.peak_db - report_db) / 5 - 1,
            min(self.age / self.usual_age, 3) - 0.5,
            min(math.log(self.usual_age), 4) - 1,
            math.sqrt(self.jump_square) / 2 - 1,
            math.sqrt(self.swing_square) / 2 - 1,
        ]

    def _change(self, report_db: float) -> None:
        self.changes += 1
        weight = max(1 / self.changes, _LEAST_WEIGHT)
        self.jump_square += weight * ((report_db - self.latest_db[0]) ** 2 - self.jump_square)
        self.swing_square += weight * ((report_db - self.slow_db) ** 2 - self.swing_square)
        self.usual_age += weight * (self.age - self.usual_age)
        self.latest_db, self.age = [report_db, *self.latest_db[:-1]], 0
