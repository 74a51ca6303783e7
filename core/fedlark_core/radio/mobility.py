"""Vehicles on straight arms that meet at one junction."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from fedlark_core.arrays import Floats, Ints
from fedlark_core.config.radio import RadioConfig
from fedlark_core.seeds import generator_for

# Trips are drawn ten at a time, for ids that differ in a final digit. The first ten vehicles draw from the
# bare seed, so their trips are those of the reference results and of the solved instances, seed for seed.
GROUP = 10
REFERENCE_STEM = "vehicle"


def positions(nodes: Sequence[str], time_s: float, radio: RadioConfig, seed: int) -> Floats:
    """(K, 2) in metres, a function of the seed, each node's id and the time alone.

    A vehicle starts on a random arm, drives to the junction and leaves by a random other arm.
    At an arm's end it turns round, and so shuttles between the two.
    """
    length_m = radio.arm_length_m
    entry_arm, exit_arm, start_draw = _trips(seed, tuple(nodes), len(radio.arm_bearings_deg))
    nearest_m = min(radio.nearest_start_m, length_m)
    start_m = nearest_m + (length_m - nearest_m) * start_draw
    from_entry_end_m = (length_m - start_m + radio.speed_m_s * time_s) % (4 * length_m)
    past_junction_m = length_m - np.abs(from_entry_end_m - 2 * length_m)
    bearing = np.radians(radio.arm_bearings_deg)[np.where(past_junction_m < 0, entry_arm, exit_arm)]
    heading = np.stack([np.cos(bearing), np.sin(bearing)], axis=1)
    where_m: Floats = np.abs(past_junction_m)[:, None] * heading + radio.junction_m
    return where_m


@lru_cache(maxsize=2**14)
def _draws(seed: int, stem: str, group: int, arms: int) -> Floats:
    is_reference = (stem, group) == (REFERENCE_STEM, 0)
    generator = np.random.default_rng(seed) if is_reference else generator_for(seed, "trip", stem, group)
    entry, turn = generator.integers(0, arms, GROUP), generator.integers(1, arms, GROUP)
    return np.column_stack([entry, (entry + turn) % arms, generator.random(GROUP)])


@lru_cache(maxsize=16)
def _trips(seed: int, nodes: tuple[str, ...], arms: int) -> tuple[Ints, Ints, Floats]:
    """Each node's entry arm, its exit arm, and a uniform that places its start. All are independent."""
    trips = np.empty((len(nodes), 3))
    for index, node in enumerate(nodes):
        stem = node.rstrip("0123456789")
        group, place = divmod(int(node[len(stem) :] or -1), GROUP)
        trips[index] = _draws(seed, stem, group, arms)[place]
    return trips[:, 0].astype(np.int64), trips[:, 1].astype(np.int64), trips[:, 2]
