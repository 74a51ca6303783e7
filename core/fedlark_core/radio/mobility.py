"""Vehicles on straight arms that meet at one junction."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from fedlark_core.arrays import Floats
from fedlark_core.config.radio import RadioConfig
from fedlark_core.seeds import seed_for

# Multiples of irrational numbers spread evenly modulo 1.
STRIDES = np.array([(5**0.5 - 1) / 2, 3**0.5 - 1, 2**0.5 - 1])
SEED_STRIDES = np.roll(STRIDES, 1)
SEEDS_IN_BLOCK = 50


def positions(nodes: Sequence[str], time_s: float, radio: RadioConfig, seed: int) -> Floats:
    """(K, 2) in metres, a function of the seed, each node's id and the time alone.

    A vehicle starts on a random arm, drives to the junction and leaves by a random other arm.
    At an arm's end it turns round, and so shuttles between the two.
    """
    entry_draw, exit_draw, start_draw = _trip_draws(seed, tuple(nodes)).T
    arms, length_m = len(radio.arm_bearings_deg), radio.arm_length_m
    entry_arm = (entry_draw * arms).astype(int)
    exit_arm = (entry_arm + 1 + (exit_draw * (arms - 1)).astype(int)) % arms
    nearest_m = min(radio.nearest_start_m, length_m)
    start_m = nearest_m + (length_m - nearest_m) * start_draw
    from_entry_end_m = (length_m - start_m + radio.speed_m_s * time_s) % (4 * length_m)
    past_junction_m = length_m - np.abs(from_entry_end_m - 2 * length_m)
    bearing = np.radians(radio.arm_bearings_deg)[np.where(past_junction_m < 0, entry_arm, exit_arm)]
    heading = np.stack([np.cos(bearing), np.sin(bearing)], axis=1)
    where_m: Floats = np.abs(past_junction_m)[:, None] * heading + radio.junction_m
    return where_m


@lru_cache(maxsize=16)
def _trip_draws(seed: int, nodes: tuple[str, ...]) -> Floats:
    """Three uniforms a node. They are stratified over ids that differ in a final number, and over seeds.

    So a small fleet covers the road evenly, and a mean over a few seeds is close to the mean over many.
    """
    block, turn = divmod(seed, SEEDS_IN_BLOCK)
    keys, numbers = [], []
    for node in nodes:
        stem = node[: max(len(node.rstrip("0123456789")), len(node) - 6)]
        keys.append(seed_for(block, "trip", stem))
        numbers.append(int(node[len(stem) :] or 0))
    shifts = (np.array(keys, dtype=np.int64)[:, None] >> [0, 21, 42]) % 2**21 / 2**21
    draws: Floats = (shifts + np.outer(numbers, STRIDES) + turn * SEED_STRIDES) % 1
    return draws
