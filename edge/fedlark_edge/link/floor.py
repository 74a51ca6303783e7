"""Keeps a link off low MCS that its radio cannot send."""

from dataclasses import dataclass
from typing import Self

_TRIES = 2
_RETRY_EVERY = 64


@dataclass(slots=True)
class Floor:
    """Such an MCS always fails, which reads as a fade and drives any controller lower still.

    So below the lowest that ever got through, an MCS that keeps failing is passed over, but for a rare retry.
    All are places in the table.
    """

    proven: int
    failures: list[int]
    """For each place that the logs did not prove."""
    passed_over: int = 0

    @classmethod
    def of(cls, proven: int, places: int) -> Self:
        """Logs that come near the bottom of the table and stop there suggest such a floor."""
        return cls(proven, [_TRIES if proven < places / 5 else 0] * proven)

    def allowed(self, wanted: int) -> int:
        place = wanted
        while place < self.proven and self.failures[place] >= _TRIES:
            place += 1
        if place == wanted:
            return place
        self.passed_over += 1
        return place if self.passed_over % _RETRY_EVERY else wanted

    def observe(self, place: int, error: bool) -> None:
        if place < self.proven:
            if error:
                self.failures[place] += 1
            else:
                self.proven = place
