"""Outer-loop link adaptation (Sampath et al., VTC 1997): the fallback, and the baseline."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

_MOST_OFFSET_DB = 20.0


@dataclass(slots=True)
class Olla:
    """The offset falls by a step with each error, and rises with each success by what holds the target."""

    step_db: float
    offset_db: float = 0.0

    def place(self, thresholds_db: Sequence[float], report_db: float) -> int:
        """Of the highest MCS that the corrected report allows, or else of the lowest."""
        return max(bisect_right(thresholds_db, report_db + self.offset_db) - 1, 0)

    def observe(self, target: float, error: float) -> None:
        offset_db = self.offset_db + self.step_db * (target - error) / (1 - target)
        self.offset_db = min(max(offset_db, -_MOST_OFFSET_DB), _MOST_OFFSET_DB)
