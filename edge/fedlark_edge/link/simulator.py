"""Seeded links for closed-loop runs: fading, bursts of interference, and stale, biased and noisy reports.

Every figure here is an assumption of a usual size. Half of the links measure their SINR on pilots that the
interference misses, so only their outcomes show it.
"""

import numpy as np

from fedlark_core.arrays import Floats
from fedlark_core.config.link import LinkSettings
from fedlark_core.config.mcs_tables import mcs_table
from fedlark_core.seeds import generator_for
from fedlark_edge.link.closed_loop import Link, run_olla

_REPORT_EVERY, _REPORT_DELAY = 5, 4  # frames
_SUB_BANDS, _PATHS = 4, 16
_WATERFALL_DB = 0.25
_LOGGED_STEP_DB = 0.5


def simulate_link(
    settings: LinkSettings, node: str, seed: int, frames: int, loss_db: float | Floats = 0
) -> Link:
    """From the seed and the node's id alone. `loss_db`, for all frames or for each, is not in the reports."""
    generator, table = generator_for(seed, "closed loop", node), mcs_table(settings.table)
    count = frames + _REPORT_DELAY  # The first report was measured before the first frame.
    mean_db = np.interp(
        generator.uniform(0.55, 0.95), (0, 1), (table.thresholds_db[0], table.thresholds_db[-1])
    )
    snr = 10 ** (mean_db / 10) * _fading(generator, count)
    sinr_db = _effective_db(snr / _noise_rise(generator, count))
    measured_db = sinr_db if generator.random() < 0.5 else _effective_db(snr)
    measured_db = (
        measured_db + generator.uniform(-3, 3) + generator.normal(0, generator.uniform(0.5, 2), count)
    )
    reports_db = measured_db[np.arange(frames) // _REPORT_EVERY * _REPORT_EVERY].round(1)
    shortfall_db = np.array(table.thresholds_db) - (sinr_db[_REPORT_DELAY:] - loss_db)[:, None]
    return Link(
        table=table,
        chances=0.5 + 0.5 * np.tanh(shortfall_db / (2 * _WATERFALL_DB)),
        draws=generator.random(frames),
        columns={"sinr_db": reports_db},
        reports_db=reports_db,
        known_at=np.arange(frames) + max(settings.feedback_delay, 1),
    )


def olla_log(settings: LinkSettings, link: Link) -> dict[str, Floats]:
    """What a radio that runs plain OLLA would have written."""
    return link.log(run_olla(link, settings.target, _LOGGED_STEP_DB))


def _fading(generator: np.random.Generator, count: int) -> Floats:
    """(sub-bands, frames): Rician power gains with a mean of 1, from paths that arrive from all around."""
    doppler_cycles = 10 ** generator.uniform(-2.5, -1)  # a frame: 1 to 30 km/h, at 3.5 GHz and 1 ms
    direct_share = generator.uniform(0, 0.8)
    scattered = np.zeros((_SUB_BANDS, count), complex)
    for angles, phases in generator.uniform(0, 2 * np.pi, (_PATHS, 2, _SUB_BANDS, 1)):
        scattered += np.exp(1j * (2 * np.pi * doppler_cycles * np.cos(angles) * np.arange(count) + phases))
    return np.asarray(np.abs(np.sqrt(direct_share) + np.sqrt((1 - direct_share) / _PATHS) * scattered) ** 2)


def _noise_rise(generator: np.random.Generator, count: int) -> Floats:
    """A neighbour that transmits in bursts, each of its own strength."""
    on_frames, strength_db = generator.uniform(15, 60), generator.uniform(4, 10)
    off_frames = on_frames * generator.uniform(2, 6)
    rise, end = np.ones(count), 0
    while end < count:
        start = end + generator.geometric(1 / off_frames)
        end = start + generator.geometric(1 / on_frames)
        rise[start:end] += 10 ** (generator.normal(strength_db, 2) / 10)
    return rise


def _effective_db(sinr: Floats) -> Floats:
    """The flat SINR with the same capacity as these sub-bands."""
    return np.asarray(10 * np.log10(np.expm1(np.log1p(sinr).mean(0))))
