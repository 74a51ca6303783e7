"""Vehicles on straight arms that meet at one junction."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from fedlark_core.arrays import Floats, Ints
from fedlark_core.config.radio import RadioConfig
from fedlark_core.seeds import seed_for


def positions(nodes: Sequence[str], time_s: float, radio: RadioConfig, seed: int) -> Floats:
    """(K, 2) in metres, a function of the seed, each node's id and the time alone.

    A vehicle starts on a random arm, drives to the junction and leaves by a random other arm.
    At an arm's end it turns round, and so shuttles between the two.
    """
    keys = _trip_keys(seed, tuple(nodes))
    arms, length_m = len(radio.arm_bearings_deg), radio.arm_length_m
    entry_arm = keys % arms
    exit_arm = (entry_arm + 1 + keys // arms % (arms - 1)) % arms
    nearest_m = min(radio.nearest_start_m, length_m)
    start_m = nearest_m + (length_m - nearest_m) * (keys >> 23) / 2**40
    from_entry_end_m = (length_m - start_m + radio.speed_m_s * time_s) % (4 * length_m)
    past_junction_m = length_m - np.abs(from_entry_end_m - 2 * length_m)
    bearing = np.radians(radio.arm_bearings_deg)[np.where(past_junction_m < 0, entry_arm, exit_arm)]
    heading = np.stack([np.cos(bearing), np.sin(bearing)], axis=1)
    where_m: Floats = np.abs(past_junction_m)[:, None] * heading + radio.junction_m
    return where_m


@lru_cache(maxsize=16)
def _trip_keys(seed: int, nodes: tuple[str, ...]) -> Ints:
    return np.array([seed_for(seed, "trip", node) for node in nodes], dtype=np.int64)
