"""How a DP method's target is divided between the survey and the method's own releases."""

from functools import lru_cache

from fedlark_core.config.privacy import CAP_DELTA, PrivacyConfig
from fedlark_core.errors import FedlarkError
from fedlark_edge.privacy.accountant import Cost, calibrate, gaussian


def training_series(run_id: str, stage: str) -> str:
    """Names the rounds of one DP-SGD stage in the ledger."""
    return f"{run_id}/{stage}"


def naming_failure(privacy: PrivacyConfig) -> float:
    """The chance allowed that a survey releases a name which only one row holds."""
    return min(privacy.delta, CAP_DELTA) / 1000


@lru_cache(maxsize=16)
def survey_noise(privacy: PrivacyConfig) -> float:
    """The multiplier of one Gaussian release that would use all of the survey's budget."""
    return _least_noise(
        privacy.epsilon * privacy.survey_share, privacy, Cost(failure=naming_failure(privacy))
    )


def survey_cost(privacy: PrivacyConfig) -> Cost:
    """What every DP method sets aside. The survey spends less where the config declares what it seeks."""
    return gaussian(survey_noise(privacy)) + Cost(failure=naming_failure(privacy))


@lru_cache(maxsize=4096)
def method_noise(privacy: PrivacyConfig, releases: int, sample_rate: float = 1.0) -> float:
    """The multiplier with which this many releases, and the survey, just meet the target."""
    return _least_noise(privacy.epsilon, privacy, survey_cost(privacy), releases, sample_rate)


def _least_noise(
    epsilon: float, privacy: PrivacyConfig, spent: Cost, releases: int = 1, sample_rate: float = 1.0
) -> float:
    noise = calibrate(epsilon, privacy.delta, spent, releases, sample_rate)
    if noise is None:
        raise FedlarkError(
            f"no noise is enough for privacy.epsilon = {privacy.epsilon:g}: raise it, or delta"
        )
    return noise
