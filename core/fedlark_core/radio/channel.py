"""Path loss and fading, as linear power gains. There is no interference: each node has its own band."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from fedlark_core.arrays import Floats
from fedlark_core.config.radio import RadioConfig
from fedlark_core.seeds import seed_for

LIGHT_M_S = 3e8
_PUBLISHED = RadioConfig()


def direct_gain(positions_m: Floats, bs_m: tuple[float, float], radio: RadioConfig = _PUBLISHED) -> Floats:
    """gain (wavelength / 4 pi d)^exponent at ground distance d >= 1 m, for positions of shape (K, 2)."""
    distance_m = np.hypot(positions_m[:, 0] - bs_m[0], positions_m[:, 1] - bs_m[1])
    free_space = LIGHT_M_S / radio.carrier_hz / (4 * math.pi * np.maximum(distance_m, 1.0))
    gain: Floats = radio.direct_gain * free_space**radio.direct_exponent
    return gain


def relay_gain(positions_m: Floats, uav_m: ArrayLike, radio: RadioConfig = _PUBLISHED) -> Floats:
    """(P + blocked (1 - P)) gain d^-exponent, where P is the chance of a line of sight to the UAV.

    Positions (K, 2) and UAV sites (..., 3) give gains (..., K).
    """
    x_m, y_m, height_m = np.moveaxis(np.asarray(uav_m, dtype=np.float64), -1, 0)[..., None]
    distance_m = np.hypot(np.hypot(positions_m[:, 0] - x_m, positions_m[:, 1] - y_m), height_m)
    elevation_deg = np.degrees(np.arcsin(height_m / distance_m))
    line_of_sight = 1 / (1 + 15 * np.exp(-0.5 * (elevation_deg - 15)))
    clear_share = radio.blocked_gain + (1 - radio.blocked_gain) * line_of_sight
    gain: Floats = clear_share * radio.relay_gain * distance_m**-radio.relay_exponent
    return gain


def fades(nodes: Sequence[str], time_s: float, radio: RadioConfig, seed: int) -> Floats:
    """Unit-mean power factors (2, K), direct then relayed, independent across nodes, routes and blocks."""
    if radio.fading == "none":
        return np.ones((2, len(nodes)))
    block = int(time_s // radio.fading_block_s)
    keys = np.array(
        [[seed_for(seed, "fading", node, block, route) for node in nodes] for route in range(2)], np.int64
    )
    # Each 63-bit key gives two uniforms, which is far cheaper than a generator for every node.
    scattered_power = -np.log(((keys >> 31) + 0.5) / 2**32)
    phase = 2 * math.pi * (keys % 2**31) / 2**31
    k_factor = 10 ** (radio.rician_k_db / 10) if radio.fading == "rician" else 0.0
    power: Floats = k_factor + scattered_power + 2 * np.sqrt(k_factor * scattered_power) * np.cos(phase)
    return power / (k_factor + 1)
