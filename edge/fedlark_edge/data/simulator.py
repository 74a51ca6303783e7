"""A seeded link simulator: frames that fail when the SINR falls short of their MCS's threshold.

Every feature is known before the frame is sent. What a link hides (its receiver's loss, how fast it fades,
how it drifts) differs by node, so that nodes gain both from each other and from a model of their own.
"""

from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from fedlark_core.arrays import Floats
from fedlark_core.config.data import DataConfig
from fedlark_core.seeds import generator_for

# Bits a symbol of the 15 LTE CQI steps (3GPP TS 36.213, table 7.2.3-1).
_EFFICIENCY = np.array(
    [0.15, 0.23, 0.38, 0.6, 0.88, 1.18, 1.48, 1.91, 2.41, 2.73, 3.32, 3.9, 4.52, 5.12, 5.55]
)
_SHANNON_GAP_DB = 2.0
THRESHOLDS_DB = 10 * np.log10(2**_EFFICIENCY - 1) + _SHANNON_GAP_DB
_WATERFALL_DB = 0.8
_DRIFT_DB = 4.0
_FRAME_MS = 10
_RECENT_FRAMES = 8
_EARLIER_FRAMES = np.append(0, np.ones(_RECENT_FRAMES))
_BANDWIDTHS_MHZ = np.array([5, 10, 20])


@lru_cache(16)
def _reversed_kernel(memory_frames: float) -> Floats:
    kernel = np.exp(np.arange(0, -int(5 * memory_frames) - 1, -1) / memory_frames)
    return np.asarray(kernel[::-1] / np.sqrt(kernel.dot(kernel)))


def _correlated(generator: np.random.Generator, count: int, memory_frames: float) -> Floats:
    """A Gauss-Markov process of unit variance."""
    kernel = _reversed_kernel(memory_frames)
    return np.asarray(np.correlate(generator.standard_normal(count + len(kernel) - 1), kernel))


def _rician_db(generator: np.random.Generator, count: int) -> Floats:
    k_factor, memory_frames = 10 ** generator.uniform(0, 1.2), generator.uniform(3, 30)
    in_phase, quadrature = (_correlated(generator, count, memory_frames) / np.sqrt(2) for _ in range(2))
    return np.asarray(10 * np.log10(((np.sqrt(k_factor) + in_phase) ** 2 + quadrature**2) / (k_factor + 1)))


def _noise_rise_db(generator: np.random.Generator, count: int) -> Floats:
    """A neighbour that transmits in bursts."""
    busy = _correlated(generator, count, generator.uniform(4, 20)) > generator.uniform(0.2, 2)
    strength_db = generator.uniform(0, 10) + 2 * _correlated(generator, count, 10)
    return np.asarray(10 * np.log10(1 + busy * 10 ** (strength_db / 10)))


def link_columns(node: str, config: DataConfig, seed: int) -> dict[str, Any]:
    """One node's frames, from the seed and the node's id alone."""
    generator = generator_for(seed, "link", node)
    count = round(config.rows * generator.uniform(0.4, 1.6))
    bandwidth_mhz = _BANDWIDTHS_MHZ[generator.integers(3, size=count // 50 + 1)].repeat(50)[:count]
    payload_bytes = np.rint(2 ** generator.uniform(6, 11, count))
    drift_db = config.drift * _DRIFT_DB * generator.standard_normal((2, 1)) * np.linspace(0, 1, count)

    # One more value than frames: a frame is planned on the measurement taken one frame earlier.
    channel_db = generator.uniform(3, 20) + 3 * _correlated(generator, count + 1, 100)
    channel_db += _rician_db(generator, count + 1)
    rise_db = _noise_rise_db(generator, count + 1)
    offset_db = drift_db[0] - 10 * np.log10(bandwidth_mhz / 10)
    snr_db = channel_db[:-1] + offset_db + generator.normal(0, generator.uniform(0.5, 1.5), count)
    interference_db = np.abs(rise_db[:-1] + generator.normal(0, 0.5, count))

    # Link adaptation is blind to interference, keeps a margin of its own, and probes around it.
    aim_db = snr_db - generator.uniform(-0.5, 7) + generator.normal(0, 3, count)
    mcs = np.maximum(THRESHOLDS_DB.searchsorted(aim_db) - 1, 0)
    receiver_loss_db = generator.normal(1.5, 1.5) + drift_db[1] + generator.uniform(0, 0.25) * mcs
    margin_db = channel_db[1:] + offset_db - rise_db[1:] - receiver_loss_db - THRESHOLDS_DB[mcs]
    block_survives = 0.5 * (1 + np.tanh(margin_db / (2 * _WATERFALL_DB)))
    error = generator.random(count) > block_survives ** (payload_bytes / 512)

    recent = np.convolve(error, _EARLIER_FRAMES)[:count] / _RECENT_FRAMES
    return {
        "t": np.arange(count) * _FRAME_MS,
        "snr_db": snr_db.round(2),
        "mcs": mcs,
        "bandwidth_mhz": bandwidth_mhz,
        "interference_db": interference_db.round(2),
        "payload_bytes": payload_bytes,
        "recent_error_rate": recent,
        "error": error.astype(np.int64),
    }


def simulate_link(node: str, config: DataConfig, seed: int) -> pd.DataFrame:
    return pd.DataFrame(link_columns(node, config, seed))
