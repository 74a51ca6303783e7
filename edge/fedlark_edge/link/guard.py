"""Says whether the model may decide, or OLLA must."""

import math
from dataclasses import dataclass

_LEAST_CHANCE = 0.005
_MOST_LEAD, _MOST_LAG = 15.0, 25.0
_FALL_BACK_LAG, _RETURN_LEAD = 10.0, 5.0
_ALLOWANCE = 0.03
"""A frame, while the model decides. It then acts on what it foresees, which leaves less to foresee."""


def log_loss(chance: float, error: bool) -> float:
    return -math.log(max(chance if error else 1 - chance, _LEAST_CHANCE))


@dataclass(slots=True)
class Guard:
    """What OLLA would have carried is never seen, but how well it foresees each outcome is.

    So the model races OLLA's predictor in log loss, whichever of them decides. The lead is capped, so that a
    good past hides no bad present.
    """

    lead: float = _RETURN_LEAD
    is_trusted: bool = True

    def race(self, model_loss: float, olla_loss: float, is_reckless: bool) -> None:
        """A model may foresee errors well and still cause them, so a reckless one counts against it too."""
        gain = olla_loss - model_loss + _ALLOWANCE * self.is_trusted - is_reckless
        self.lead = min(max(self.lead + gain, -_MOST_LAG), _MOST_LEAD)
        self.is_trusted = self.lead > (-_FALL_BACK_LAG if self.is_trusted else _RETURN_LEAD)
