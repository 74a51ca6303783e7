"""OLLA's picture of a link, as a predictor: the SINR is the report plus a bias, give or take a spread."""

import math
from dataclasses import dataclass

_SPREAD_DB = 1.6  # A spread that adapts would follow the controller's habits, and differ from the logs'.
_DRIFT_DB2 = 5e-5  # of the bias, an outcome. It is small, so that a burst does not pass for a bias.
_LEAST_INFORMATION = 0.05


def plain_chance(demand_db: float) -> float:
    """Of an error, for an MCS whose threshold lies this far above the report plus its bias."""
    return 0.5 + 0.5 * math.tanh(demand_db / (2 * _SPREAD_DB))


def backoff_db(error_rate: float) -> float:
    """How far below the SINR a threshold lies, if it fails this often."""
    return _SPREAD_DB * math.log((1 - error_rate) / error_rate)


@dataclass(slots=True)
class Tracker:
    """An extended Kalman filter, whose steps are long at first. So a new link finds its bias at once."""

    bias_db: float = 0.0
    bias_variance: float = 9.0

    def observe(self, above_report_db: float, error: bool) -> float:
        """Learns from a frame with such a threshold, and gives the surprise: its outcome less its chance."""
        chance = plain_chance(above_report_db - self.bias_db)
        information = max(chance * (1 - chance), _LEAST_INFORMATION) / _SPREAD_DB**2
        self.bias_variance = 1 / (1 / self.bias_variance + information) + _DRIFT_DB2
        self.bias_db -= self.bias_variance * (error - chance) / _SPREAD_DB
        return error - chance
