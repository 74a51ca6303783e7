"""Quick corrections to the SINR that the model expects, for as long as its weights take to catch up."""

from dataclasses import dataclass

from fedlark_edge.link.tracker import Tracker

_STEP_DB, _MEMORY = 0.04, 0.995
_QUIET_ERRORS = 13  # The link is quiet once this many errors were due, and none came.
_LIFT_DB, _KEPT_LIFT = 0.12, 0.4
_GAIN_DB = 3.5  # A lift that gets this far before an error has found a real gain.
_BIAS_SHARE = 0.4


@dataclass(slots=True)
class Trim:
    offset_db: float = 0.0
    """Steers the predicted error rate to the true one."""
    lift_db: float = 0.0
    """Grows while the link is quiet. A model that is too timid would meet no error to learn from."""
    errors_due: float = 0.0

    def observe(self, chance: float, error: bool) -> None:
        self.offset_db = _MEMORY * self.offset_db + _STEP_DB * (chance - error)

    def probe(self, target: float, error: bool, is_highest: bool, tracker: Tracker) -> None:
        """For a frame that the model chose. A gain that it finds goes to the tracker, where it lasts."""
        if error:
            if self.lift_db > _GAIN_DB:
                tracker.gained(_BIAS_SHARE * self.lift_db)
            self.errors_due, self.lift_db = 0.0, max(_KEPT_LIFT * self.lift_db - _LIFT_DB / 6, 0.0)
        elif not is_highest:
            self.errors_due += target
            self.lift_db += _LIFT_DB * (self.errors_due > _QUIET_ERRORS)
