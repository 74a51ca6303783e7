"""The links of the link-adaptation benchmark. The controller was tuned on TUNING alone.

A slot is 1 ms at 3.5 GHz, and a link sends one frame in each. Times are in frames.
"""

from typing import NamedTuple

LOGGED_LINKS, TESTED_LINKS = 8, 8
LOGGED_FRAMES = 5000
CLEAR_FRAMES, LOSS_FRAMES = 5000, 3000
"""A tested link loses LOSS_DB for its last frames, and its reports do not show it."""
LOSS_DB = 3.0
STEPS_DB = (0.05, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0)
TARGET = 0.1
BLOCKS = 24
ELEMENTS = BLOCKS * 12 * 12  # 12 subcarriers of 15 kHz, and 12 symbols of data


class Scenario(NamedTuple):
    tdl: str
    spread_ns: float
    speed_kmh: float
    """Each link moves at 0.7 to 1.3 times this."""
    antennas: int
    report_every: int
    report_delay: int
    noise_db: float
    feedback_delay: int
    burst: tuple[float, float, float] | None
    """Mean frames on, mean frames off, and the mean rise over noise in dB. Each burst has its own rise."""
    reports_see_bursts: bool = True
    report: str | None = "sinr_db"
    """`sinr_db` (effective), `wideband_snr` (the mean, as a power ratio), `cqi` (0 to 15), or none."""
    bias_db: float = 3.0
    """Each link's reports are off by up to this."""
    snr_db: tuple[float, float] = (10, 22)
    missing_reports: float = 0.0
    lost_feedback: float = 0.0
    shuffled: int = 1
    """Feedback comes in a random order within blocks of this many frames."""
    table: int = 1
    logged_step_db: float = 1.0


IMPAIRED = {
    "walk": Scenario("A", 100, 3, 1, 5, 4, 1.0, 4, (20, 80, 8)),
    "cycle": Scenario("C", 300, 12, 2, 5, 4, 1.5, 4, (40, 120, 8), reports_see_bursts=False),
    "town": Scenario("A", 300, 30, 2, 10, 4, 1.5, 6, (30, 100, 6)),
    "highway": Scenario("C", 100, 100, 2, 10, 6, 2.0, 8, (50, 200, 10)),
    "line of sight": Scenario("E", 30, 5, 1, 20, 8, 1.0, 4, (60, 180, 10)),
    "CQI": Scenario("C", 100, 6, 1, 4, 3, 1.0, 5, (25, 100, 7), report="cqi"),
    "lossy": Scenario(
        "A", 30, 5, 2, 5, 5, 2.0, 3, (30, 150, 9), missing_reports=0.2, lost_feedback=0.1, shuffled=4
    ),
    "256-QAM": Scenario("C", 300, 8, 2, 8, 4, 1.0, 8, (15, 90, 6), snr_db=(16, 26), table=2),
}
"""Stale, biased and noisy reports, delayed feedback and bursts."""
SWAPPED = {
    f"{name}, swapped": each._replace(reports_see_bursts=not each.reports_see_bursts)
    for name, each in IMPAIRED.items()
}
"""So that each of those runs both with reports that show the bursts, and with reports that miss them."""
PLAIN = {
    "fresh reports": Scenario("A", 100, 3, 2, 1, 1, 0.0, 1, None, bias_db=0, snr_db=(5, 15)),
    "still": Scenario("E", 30, 0.1, 1, 10, 4, 0.3, 4, None, snr_db=(5, 17)),
    "fast, no bursts": Scenario("C", 300, 60, 2, 5, 4, 1.0, 4, None, snr_db=(5, 17)),
    "no reports": Scenario("A", 300, 2, 2, 1, 1, 0.0, 4, (50, 200, 6), report=None),
    "cell edge": Scenario("C", 100, 10, 1, 5, 4, 1.5, 4, (30, 120, 5), snr_db=(2, 8)),
}
"""Where there is little to gain, or little to go by."""

TUNING = {
    "t1": Scenario("B", 60, 2, 1, 4, 5, 1.2, 3, (25, 70, 7)),
    "t2": Scenario("B", 200, 7, 2, 6, 3, 0.7, 5, (35, 160, 10), reports_see_bursts=False),
    "t3": Scenario("B", 400, 18, 1, 2, 2, 1.0, 2, (12, 60, 6), logged_step_db=0.3),
    "t4": Scenario("B", 150, 45, 2, 8, 5, 1.8, 7, (70, 150, 9), report="wideband_snr"),
    "t5": Scenario("D", 50, 9, 1, 16, 6, 1.4, 3, (45, 220, 12), logged_step_db=0.5),
    "t6": Scenario("B", 40, 4, 2, 7, 2, 0.8, 6, (18, 110, 5), report="cqi", logged_step_db=0.2),
    "t7": Scenario(
        "B", 250, 10, 1, 3, 6, 2.5, 4, (55, 130, 8), missing_reports=0.3, lost_feedback=0.15, shuffled=3
    ),
    "t8": Scenario("D", 120, 25, 2, 12, 7, 1.1, 10, (10, 120, 8), snr_db=(14, 24), table=2),
    "t9": Scenario("B", 80, 1.5, 1, 2, 1, 0.2, 2, None, bias_db=1, snr_db=(8, 18)),
    "t10": Scenario("D", 20, 0.3, 2, 6, 3, 0.5, 3, None, snr_db=(2, 14), logged_step_db=0.3),
    "t11": Scenario("B", 500, 80, 1, 4, 3, 0.6, 5, None, snr_db=(8, 20)),
    "t12": Scenario("B", 180, 4, 2, 1, 1, 0.0, 2, (80, 250, 8), report=None, logged_step_db=0.5),
    "t13": Scenario("B", 120, 14, 1, 6, 2, 1.0, 6, (20, 140, 6), snr_db=(3, 10)),
    "t14": Scenario("B", 90, 16, 2, 4, 4, 1.6, 3, (16, 64, 7), reports_see_bursts=False, logged_step_db=0.3),
    "t15": Scenario("D", 70, 3, 1, 9, 3, 1.0, 7, (90, 210, 6), reports_see_bursts=False, report="cqi"),
    "t16": Scenario(
        "B", 320, 4, 1, 5, 7, 0.9, 2, (22, 180, 12), reports_see_bursts=False, logged_step_db=0.1
    ),
    "t17": Scenario("B", 70, 6, 1, 4, 3, 1.2, 3, (40, 130, 6), snr_db=(1, 9)),
    "t18": Scenario("B", 250, 20, 1, 8, 5, 1.0, 5, (25, 110, 4), reports_see_bursts=False, snr_db=(1, 7)),
    "t19": Scenario("B", 150, 2, 2, 1, 1, 0.0, 2, None, bias_db=0, snr_db=(4, 13), logged_step_db=0.5),
    "t20": Scenario("D", 60, 4, 1, 1, 1, 0.1, 1, None, bias_db=0, snr_db=(7, 17)),
}

SCENARIOS = IMPAIRED | SWAPPED | PLAIN | TUNING
