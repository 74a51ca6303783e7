"""How `lean` steers: its target, its step size, and its forecast of the rounds that remain."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from pydantic import TypeAdapter

from fedlark_methods.api import Fit, Job

REFERENCE = "bs-uav-dyni"
"""The published proposal, whose final loss is the default target."""
_MOST_GROWTH, _MOST_SHRINKAGE, _BACK_OFF = 1.5, 0.7, 0.25
_LARGEST_STEP_SIZE = 100.0
_MOST_FAILURES = 8
_RATE_MEMORY = 0.7
_FIRST_RATE, _LEAST_RATE = 0.15, 1e-3
_FORECAST_MARGIN, _SPARE_ROUNDS = 1.2, 2
"""A round's energy is nearly flat in its length, so ending early costs little and guards the deadline."""
_TINY = 1e-9


@dataclass(frozen=True)
class Target:
    rows: Mapping[str, int]
    losses: Mapping[str, float]
    """By vehicle, so that a round which some sit out is held to the mean over the rest."""
    accuracy: float | None = None

    @classmethod
    def of(cls, job: Job, loss: float | None, accuracy: float | None) -> "Target":
        """The user's, or else the reference's final loss. Its work is charged to it alone."""
        rows = {node: summary.train_rows for node, summary in job.nodes.items()}
        if accuracy is not None:
            return cls(rows, {}, accuracy)
        if loss is not None:
            return cls(rows, dict.fromkeys(rows, loss))
        reference = job.outcome_of(REFERENCE, charged=False)
        losses = TypeAdapter(dict[str, float]).validate_python(reference.details["train_losses"])
        return cls(rows, {node: losses.get(node, reference.train_loss or 0.0) for node in rows})

    def loss(self, nodes: Collection[str]) -> float:
        return fmean([self.losses[node] for node in nodes], [self.rows[node] for node in nodes])

    def distance(self, fit: Fit, nodes: Collection[str]) -> float:
        """The log of the loss, or the error rate, over its target: 0 or less once that is met."""
        if self.accuracy is None:
            return math.log((fit.loss + _TINY) / (self.loss(nodes) + _TINY))
        half_a_row = 0.5 / sum(self.rows.values())
        return math.log((1 - fit.accuracy + half_a_row) / (1 - self.accuracy + half_a_row))


class Pacer(NamedTuple):
    step_size: float
    distance: float
    """To the target, as last reported."""
    rate: float = _FIRST_RATE
    """A running mean of the distance covered in a round."""
    failures: float = 0
    """Rounds in a row that did not lower the loss."""

    @property
    def rounds_left(self) -> int:
        forecast = max(self.distance, 0) / max(self.rate, _LEAST_RATE)
        return math.ceil(_FORECAST_MARGIN * forecast) + _SPARE_ROUNDS

    @property
    def is_stuck(self) -> bool:
        return self.failures >= _MOST_FAILURES

    def after(self, before: Fit, now: Fit, distances: tuple[float, float], pace: float | None) -> "Pacer":
        """Given the same vehicles' fits and distances before and after a round."""
        rate = _RATE_MEMORY * self.rate + (1 - _RATE_MEMORY) * (distances[0] - distances[1])
        if now.loss >= before.loss:
            return Pacer(self.step_size * _BACK_OFF, distances[1], rate, self.failures + 1)
        fall = math.log((before.loss + _TINY) / (now.loss + _TINY)) + _TINY
        factor = min(max(pace / fall, _MOST_SHRINKAGE), _MOST_GROWTH) if pace else 1
        return Pacer(min(self.step_size * factor, _LARGEST_STEP_SIZE), distances[1], rate)
