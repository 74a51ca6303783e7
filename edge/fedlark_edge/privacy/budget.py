"""How a DP method's target is divided between the survey, the score and the method's own releases."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

from fedlark_core.config.privacy import CAP_DELTA, PrivacyConfig
from fedlark_core.errors import FedlarkError
from fedlark_edge.privacy.accountant import Cost, calibrate, dp_sgd_step, gaussian

_SCORE_NOISE_FACTOR = 7
"""Over the noise of a release that would take the whole target, so the score takes a fiftieth of it."""


@dataclass(frozen=True)
class Allowance:
    """Multipliers here are of what one changed record can move a release by."""

    privacy: PrivacyConfig
    reach: int
    """The most rows that differ if one record of the user's file does."""
    has_noisy_score: bool

    @property
    def count_sensitivity(self) -> float:
        """Of a histogram: a changed row leaves one bin and enters another."""
        return math.sqrt(2) * self.reach

    @property
    def naming_failure(self) -> float:
        """The chance allowed that a survey releases a name which only one record holds."""
        return min(self.privacy.delta, CAP_DELTA) / 1000

    @cached_property
    def survey_noise(self) -> float:
        """The multiplier of one release that would use all of the survey's budget."""
        failure = Cost(failure=self.naming_failure)
        return self._least_noise(lambda noise: gaussian(noise) + failure, self.privacy.survey_share)

    @cached_property
    def score_noise(self) -> float:
        return _SCORE_NOISE_FACTOR * self._least_noise(gaussian)

    @cached_property
    def score_cost(self) -> Cost:
        """A changed time moves a row between the training and the test rows, so the two costs add up."""
        return gaussian(self.score_noise) if self.has_noisy_score else Cost()

    @cached_property
    def set_aside(self) -> Cost:
        """For the survey and the score. The survey spends less where the settings declare what it seeks."""
        return gaussian(self.survey_noise) + Cost(failure=self.naming_failure) + self.score_cost

    @cached_property
    def own_noise(self) -> float:
        """The multiplier of one release that would use all that is not set aside."""
        return self._least_noise(lambda noise: self.set_aside + gaussian(noise))

    def step_noise(self, steps: int, sample_rate: float) -> float:
        """DP-SGD's multiplier, in clips, with which this many steps just meet the target."""
        return _step_noise(self, steps, sample_rate)

    def _least_noise(self, cost_at: Callable[[float], Cost], share: float = 1.0) -> float:
        noise = calibrate(share * self.privacy.epsilon, self.privacy.delta, cost_at)
        if noise is None:
            raise FedlarkError(
                f"no noise is enough for privacy.epsilon = {self.privacy.epsilon:g}: raise it, or delta"
            )
        return noise


allowance = lru_cache(maxsize=16)(Allowance)


@lru_cache(maxsize=4096)
def _step_noise(own: Allowance, steps: int, sample_rate: float) -> float:
    return own._least_noise(lambda noise: own.set_aside + dp_sgd_step(noise, sample_rate, own.reach) * steps)
