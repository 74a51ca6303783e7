"""A seeded link simulator: frames that fail when the SINR falls short of their MCS's threshold.

Every feature is known before the frame is sent. What a link hides (its receiver's loss, how fast it fades,
how it drifts) differs by node, so that nodes gain both from each other and from a model of their own.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fedlark_core.arrays import Floats, Ints
from fedlark_core.config.data import DataConfig
from fedlark_core.seeds import generator_for
from fedlark_edge.data.frame import Frame, Stacked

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
_BANDWIDTHS_MHZ = np.array([5, 10, 20])


class _Traits(NamedTuple):
    """What a link hides."""

    drift_channel: float
    drift_receiver: float
    mean_db: float
    k_factor: float
    busy_above: float
    neighbour_db: float
    snr_error_db: float
    margin_db: float
    loss_db: float
    loss_a_step_db: float


class _Series(NamedTuple):
    """A link's random series. The channel's have one more value than it has frames."""

    bandwidth: Ints
    payload: Floats
    shadowing: Floats
    in_phase: Floats
    quadrature: Floats
    activity: Floats
    strength: Floats
    snr_error: Floats
    interference_error: Floats
    probing: Floats
    luck: Floats


@lru_cache(16)
def _reversed_kernel(memory_frames: float) -> Floats:
    kernel = np.exp(np.arange(-int(5 * memory_frames), 1.0) / memory_frames)
    return np.asarray(kernel / math.sqrt(kernel.dot(kernel)))


def _draw(node: str, rows: int, seed: int) -> tuple[_Traits, _Series]:
    """The order of the draws fixes the rows that a seed gives."""
    generator = generator_for(seed, "link", node)
    random, normal = generator.random, generator.standard_normal

    def uniform(low: float, high: float) -> float:
        return low + (high - low) * random()

    def correlated(memory_frames: float) -> Floats:
        """A Gauss-Markov process of unit variance."""
        kernel = _reversed_kernel(memory_frames)
        return np.correlate(normal(count + len(kernel)), kernel)

    count = round(rows * uniform(0.4, 1.6))
    bandwidth, payload = generator.integers(3, size=count // 50 + 1).repeat(50)[:count], random(count)
    drift = normal(), normal()
    mean_db, shadowing = uniform(3, 20), correlated(100)
    k_factor, fading_frames = 10 ** uniform(0, 1.2), uniform(3, 30)
    fading = correlated(fading_frames), correlated(fading_frames)
    activity, busy_above = correlated(uniform(4, 20)), uniform(0.2, 2)
    neighbour_db, strength = uniform(0, 10), correlated(10)
    snr_error_db, errors = uniform(0.5, 1.5), (normal(count), normal(count))
    margin_db, probing = uniform(-0.5, 7), normal(count)
    loss = 1.5 + 1.5 * normal(), uniform(0, 0.25)
    return (
        _Traits(*drift, mean_db, k_factor, busy_above, neighbour_db, snr_error_db, margin_db, *loss),
        _Series(bandwidth, payload, shadowing, *fading, activity, strength, *errors, probing, random(count)),
    )


def _channel_and_noise_rise_db(link: Any, drawn: _Series) -> tuple[Floats, Floats]:
    """Rician fading about a shadowed mean, and a neighbour that transmits in bursts."""
    in_phase, quadrature = np.sqrt(link.k_factor) + drawn.in_phase / np.sqrt(2), drawn.quadrature / np.sqrt(2)
    fading_db = 10 * np.log10((in_phase**2 + quadrature**2) / (link.k_factor + 1))
    is_busy, rise_db = drawn.activity > link.busy_above, np.zeros(len(fading_db))
    rise_db[is_busy] = 10 * np.log10(1 + 10 ** ((link.neighbour_db + 2 * drawn.strength)[is_busy] / 10))
    return link.mean_db + 3 * drawn.shadowing + fading_db, rise_db


def simulate_links(nodes: Sequence[str], config: DataConfig, seed: int) -> Stacked:
    """Each node's frames come from the seed and its id alone."""
    traits, series = zip(*(_draw(node, config.rows, seed) for node in nodes), strict=True)
    counts, by_trait = np.array([len(own.luck) for own in series]), np.array(traits).T
    drawn = _Series._make(map(np.concatenate, zip(*series, strict=True)))
    channel_db, rise_db = _channel_and_noise_rise_db(_Traits._make(by_trait.repeat(counts + 1, 1)), drawn)
    link: Any = _Traits._make(by_trait.repeat(counts, 1))
    place = np.arange(counts.sum())
    number = place - (counts.cumsum() - counts).repeat(counts)

    # A frame is planned on the measurement taken one frame earlier.
    planned = place + np.arange(len(nodes)).repeat(counts)
    drift_db = config.drift * _DRIFT_DB * number / (counts - 1).repeat(counts)
    offset_db = link.drift_channel * drift_db - 10 * np.log10(_BANDWIDTHS_MHZ / 10)[drawn.bandwidth]
    snr_db = channel_db[planned] + offset_db + link.snr_error_db * drawn.snr_error
    interference_db = np.abs(rise_db[planned] + 0.5 * drawn.interference_error)

    # Link adaptation is blind to interference, keeps a margin of its own, and probes around it.
    mcs = np.maximum(THRESHOLDS_DB.searchsorted(snr_db - link.margin_db + 3 * drawn.probing) - 1, 0)
    receiver_loss_db = link.loss_db + link.drift_receiver * drift_db + link.loss_a_step_db * mcs
    margin_db = (channel_db - rise_db)[planned + 1] + offset_db - receiver_loss_db - THRESHOLDS_DB[mcs]
    block_survives = 0.5 * (1 + np.tanh(margin_db / (2 * _WATERFALL_DB)))
    payload_bytes = np.rint(np.exp2(6 + 5 * drawn.payload))
    error = (drawn.luck > block_survives ** (payload_bytes / 512)).astype(np.int64)

    earlier = error.cumsum() - error
    columns = {
        "t": number * _FRAME_MS,
        "snr_db": snr_db.round(2),
        "mcs": mcs,
        "bandwidth_mhz": _BANDWIDTHS_MHZ[drawn.bandwidth],
        "interference_db": interference_db.round(2),
        "payload_bytes": payload_bytes,
        "recent_error_rate": (earlier - earlier[place - np.minimum(number, _RECENT_FRAMES)]) / _RECENT_FRAMES,
        "error": error,
    }
    return Stacked(Frame(columns, units={"t": "ms"}), dict(zip(nodes, counts.tolist(), strict=True)))


def simulate_link(node: str, config: DataConfig, seed: int) -> pd.DataFrame:
    return simulate_links([node], config, seed).frame.to_pandas()
