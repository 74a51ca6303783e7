"""Where the UAV should hover for the next round."""

import math
from dataclasses import replace

import numpy as np

from fedlark_core.arrays import Floats
from fedlark_core.config.radio import RadioConfig
from fedlark_core.radio.channel import relay_gain
from fedlark_core.radio.planning import Links, Placement
from fedlark_optimizer.routes import Routes
from fedlark_optimizer.vehicle import BATCH_VALUES, allocate

# Energy has a basin near each group of nodes, so the search is a grid that closes in on its best point.
GRID_SIDE = 7
ZOOMS = 4


def current_site(placement: Placement) -> Floats:
    return np.array(placement.from_m or placement.uav_m[:2])


def links_from(sites_m: Floats, links: Links, placement: Placement) -> Links:
    """The links with the UAV at sites (..., 2): measured gains, scaled as the path-loss model is."""
    heights_m = np.full((*sites_m.shape[:-1], 1), placement.uav_m[2])
    model = RadioConfig(relay_exponent=placement.relay_exponent, blocked_gain=placement.blocked_gain)
    moved = relay_gain(placement.positions_m, np.concatenate([sites_m, heights_m], axis=-1), model)
    change = moved / relay_gain(placement.positions_m, placement.uav_m, model)
    return replace(links, gain_uav=links.gain_uav * np.nan_to_num(change, nan=1.0))


def best_site(links: Links, placement: Placement, cycles: Floats, round_s: float) -> Floats:
    """The site within reach where this round costs least. Staying put is always a candidate."""
    start = best = current_site(placement)
    heard_m = placement.positions_m[links.gain_uav > 0]
    if not len(heard_m) or np.isnan(heard_m).any():
        return start
    half_width_m = min(placement.reach_m, float(np.abs(heard_m - start).max()))
    axis = np.linspace(-1, 1, GRID_SIDE)
    grid = np.array([(0.0, 0.0), *((x, y) for x in axis for y in axis)])
    for _ in range(ZOOMS if half_width_m else 0):
        flights_m = best + half_width_m * grid - start
        overshoot = np.maximum(np.hypot(*flights_m.T) / placement.reach_m, 1.0)
        sites_m = start + flights_m / overshoot[:, None]
        batches = np.array_split(sites_m, min(math.ceil(len(grid) * len(cycles) / BATCH_VALUES), len(grid)))
        energy_j = [
            allocate(Routes.of(links_from(batch, links, placement)), cycles, round_s).energy_j
            for batch in batches
        ]
        best = sites_m[np.concatenate(energy_j).argmin()]
        half_width_m *= 2 / (GRID_SIDE - 1)
    return best
