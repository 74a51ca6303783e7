"""Says whether the model may decide, or OLLA must."""

import math
from dataclasses import dataclass

_LEAST_CHANCE = 0.005
_MOST_LEAD, _MOST_LAG = 15.0, 25.0
_FALL_BACK_LAG, _RETURN_LEAD = 10.0, 5.0
_SOON_FRAMES, _MOST_RELAPSES = 50, 5
_ALLOWANCE = 0.03
"""A frame, while the model decides. It then acts on what it foresees, which leaves less to foresee."""


def log_loss(chance: float, error: bool) -> float:
    likelihood = chance if error else 1 - chance
    return -math.log(likelihood if likelihood > _LEAST_CHANCE else _LEAST_CHANCE)


@dataclass(slots=True)
class Guard:
    """What OLLA would have carried is never seen, but how well it foresees each outcome is.

    So the model races OLLA's predictor in log loss, whichever of them decides. The lead is capped, so that a
    good past hides no bad present.
    """

    lead: float = _RETURN_LEAD
    is_trusted: bool = True
    trusted_frames: int = _SOON_FRAMES  # so that a first fall is no relapse
    relapses: int = 0
    """Falls in a row that came soon after it was trusted. With each, it must go on winning for longer."""

    def race(self, model_loss: float, olla_loss: float, is_reckless: bool) -> None:
        """A model may foresee errors well and still cause them, so a reckless one counts against it too."""
        gain = olla_loss - model_loss + _ALLOWANCE * self.is_trusted - is_reckless
        most_lag = _MOST_LAG * 2**self.relapses
        self.lead = min(max(self.lead + gain, -most_lag), _MOST_LEAD)
        was_trusted = self.is_trusted
        self.is_trusted = self.lead > (-_FALL_BACK_LAG if was_trusted else _RETURN_LEAD)
        if was_trusted and not self.is_trusted:
            is_soon = self.trusted_frames < _SOON_FRAMES
            self.relapses = min(self.relapses + 1, _MOST_RELAPSES) if is_soon else 0
            self.lead = -_FALL_BACK_LAG * 2**self.relapses
        self.trusted_frames = (self.trusted_frames + 1) * self.is_trusted
