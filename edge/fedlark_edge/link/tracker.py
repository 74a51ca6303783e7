"""OLLA's picture of a link, as a predictor: the SINR is the report plus a bias, give or take a spread."""

import math
from dataclasses import dataclass

BROAD_DB, UNKNOWN_BIAS_DB2 = 1.6, 9.0
_DRIFT_DB3 = 2.5e-5
"""The bias's variance grows by this over the spread. A broad link's bursts must not pass for a bias."""
_LEAST_INFORMATION = 0.05
_FOUND_DB2, _MODEL_WEIGHT = 0.1, 2.0
_MISS_FRAMES, _CHANGED_MISS, _CHANGED_DRIFT_DB2 = 400, 0.05, 1e-3  # Lasting misses mean a changed link.


@dataclass(slots=True)
class Tracker:
    """An extended Kalman filter, whose steps are long at first. So a new link finds its bias at once."""

    spread_db: float = BROAD_DB
    """The fleet's. One that adapted would follow the controller's habits, and differ from the logs'."""
    bias_db: float = 0.0
    bias_variance: float = UNKNOWN_BIAS_DB2
    olla_bias_db: float = 0.0
    """The bias as it would be with no model."""
    mean_miss: float = 0.0

    def chance(self, demand_db: float) -> float:
        """Of an error, for an MCS whose threshold lies this far above the report plus its bias."""
        return 0.5 + 0.5 * math.tanh(demand_db / (2 * self.spread_db))

    def backoff_db(self, error_rate: float) -> float:
        """How far below the SINR a threshold lies, if it fails this often."""
        return self.spread_db * math.log((1 - error_rate) / error_rate)

    def observe(self, above_report_db: float, error: bool, foreseen: float | None = None) -> float:
        """Learns from a frame with such a threshold, and gives the surprise: its outcome less its chance.

        `foreseen` is the chance that a trusted model gave it. A model dodges errors that OLLA expects, which
        would pass for a rising bias and make it too hopeful. So once found, the bias follows its misses.
        """
        chance, spread_db = self.chance(above_report_db - self.bias_db), self.spread_db
        olla_miss = error - self.chance(above_report_db - self.olla_bias_db)
        information = max(chance * (1 - chance), _LEAST_INFORMATION) / spread_db**2
        self.bias_variance = 1 / (1 / self.bias_variance + information) + _DRIFT_DB3 / spread_db
        miss = error - chance
        if foreseen is not None and self.bias_variance < _FOUND_DB2:
            miss = _MODEL_WEIGHT * (error - foreseen)
            self.mean_miss += (error - foreseen - self.mean_miss) / _MISS_FRAMES
            self.bias_variance += _CHANGED_DRIFT_DB2 * (abs(self.mean_miss) > _CHANGED_MISS)
        self.bias_db -= self.bias_variance * miss / spread_db
        self.olla_bias_db -= self.bias_variance * olla_miss / spread_db
        return error - chance

    def gained(self, gain_db: float) -> None:
        """The link is better by about this much, and its reports have not said so."""
        self.bias_db += gain_db
        self.olla_bias_db += gain_db
        self.bias_variance = max(self.bias_variance, _FOUND_DB2)
