"""The cheapest CPU speed and transmit power for one round's work, on each route of each node."""

from typing import NamedTuple

import numpy as np

from fedlark_core.arrays import Bools, Floats
from fedlark_optimizer.rates import LAST_STEP, MAX_NEWTON_STEPS, radio_curve
from fedlark_optimizer.routes import Routes, on_route, pick_relays

DEADLINE_SLACK = 1e-11
_ABOVE_CHEAPEST = 1 + 1e-9
# Large fleets are solved in blocks of about this many values, which stay in the processor's cache.
BLOCK_VALUES = 16_384
# Callers with many alternatives to compare pass about this many values at a time, to bound memory.
BATCH_VALUES = 1 << 18


class Operation(NamedTuple):
    """Arrays (..., 2, K). Where a route is not `feasible` the other fields mean nothing."""

    f_hz: Floats
    p_w: Floats
    radio_s: Floats
    """All of the round but its computing."""
    radio_j: Floats
    energy_j: Floats
    price_w: Floats
    """Energy that one more second in the round would save."""
    split: Floats
    """Airtime over computing time."""
    feasible: Bools


class Allocation(NamedTuple):
    """Arrays (..., K), on the routes picked."""

    f_hz: Floats
    p_w: Floats
    radio_s: Floats
    radio_j: Floats
    relayed: Bools
    node_j: Floats
    """Infinite for a node that cannot finish."""

    @property
    def energy_j(self) -> Floats:
        """(...): of one round over all nodes."""
        total_j: Floats = self.node_j.sum(axis=-1)
        return total_j


def allocate(
    routes: Routes, cycles: Floats, round_s: Floats | float, allowed_j: Floats | float = np.inf
) -> Allocation:
    """The least-energy f, p and relays for cycles (..., 1, K) within round_s (..., 1, 1)."""
    best = operate(routes, cycles, round_s)
    return choose_routes(routes, best, best.feasible & (best.energy_j <= allowed_j))


def choose_routes(routes: Routes, operation: Operation, usable: Bools) -> Allocation:
    energy_j = np.where(usable, operation.energy_j, np.inf)
    relayed = pick_relays(energy_j, routes.relay_slots)
    f_hz, p_w, radio_s, radio_j = (on_route(values, relayed) for values in operation[:4])
    return Allocation(f_hz, p_w, radio_s, radio_j, relayed, on_route(energy_j, relayed))


def operate(
    routes: Routes, cycles: Floats, round_s: Floats | float, split: Floats | float = 1.0
) -> Operation:
    """Minimise (p / efficiency + circuit) (t + delay) + cycles (kappa f^2 + static / f) within round_s.

    If the cheapest speed and rate end in time, they are the answer. If not, the deadline is tight, so the
    only unknown is how the time is split between the airtime t and computing, and the energy is convex in
    it. `split` is a first guess.
    """
    nodes = len(routes)
    block = max(BLOCK_VALUES * nodes // np.broadcast(cycles, round_s, routes.snr_per_w).size, 64)
    if nodes <= block:
        return _operate(routes, cycles, round_s, split)
    arrays = np.broadcast_arrays(cycles, round_s, split)
    blocks = [slice(start, start + block) for start in range(0, nodes, block)]
    parts = [_operate(routes[part], *(array[..., part] for array in arrays)) for part in blocks]
    return Operation(*(np.concatenate(field, axis=-1) for field in zip(*parts, strict=True)))


def _operate(routes: Routes, cycles: Floats, round_s: Floats | float, guess: Floats | float) -> Operation:
    usable_s = np.maximum(round_s - routes.fixed_s, 1e-30)
    # The rate and the speed that would be needed if either job had all of the time.
    least_nats, least_hz = routes.nat_s / usable_s, cycles / usable_s
    radio_share, cpu_share = least_nats / routes.top_nats, least_hz / routes.f_max_hz
    lowest = np.maximum(radio_share / np.maximum(1 - radio_share, cpu_share), routes.cheap_hz / least_hz - 1)
    highest = np.minimum(
        np.maximum(1 - cpu_share, radio_share) / cpu_share,
        least_nats / np.maximum(routes.cheap_nats - least_nats, 1e-200 * least_nats),
    )
    # With time to spare the bounds cross, and the split stays where the rate is the cheapest.
    split = _balanced(routes, least_nats, least_hz, np.minimum(lowest, highest), highest, guess)

    nats = np.minimum(np.maximum(least_nats + least_nats / split, routes.cheap_nats), routes.top_nats)
    f_hz = np.minimum(np.maximum(least_hz * (1 + split), routes.cheap_hz), routes.f_max_hz)
    radio = radio_curve(nats, routes.delay_weight, routes.is_lossy)
    p_w = np.minimum(np.maximum(radio.snr() / routes.snr_per_w, routes.p_min_w), routes.p_max_w)
    airtime_s, cycle_j = routes.nat_s / nats, routes.kappa * f_hz * f_hz
    sending_s = airtime_s + routes.delay_weight * routes.nat_s
    radio_j = (p_w / routes.efficiency + routes.circuit_w) * sending_s + routes.download_j
    radio_price_w = (
        np.exp(radio.lead) * radio.curve / (routes.snr_per_w * routes.efficiency) - routes.circuit_w
    )
    return Operation(
        f_hz,
        p_w,
        airtime_s + routes.fixed_s,
        radio_j,
        radio_j + cycles * (cycle_j + routes.static_w / f_hz),
        np.maximum(  # A job that is held at its lowest speed says nothing of what time is worth.
            radio_price_w * (nats > routes.cheap_nats * _ABOVE_CHEAPEST),
            (2 * cycle_j * f_hz - routes.static_w) * (f_hz > routes.cheap_hz * _ABOVE_CHEAPEST),
        ),
        split,
        radio_share + cpu_share <= 1 + DEADLINE_SLACK * round_s / usable_s,
    )


def _balanced(
    routes: Routes,
    least_nats: Floats,
    least_hz: Floats,
    lowest: Floats,
    highest: Floats,
    guess: Floats | float,
) -> Floats:
    """The split at which a second is worth as much to the radio as to the CPU, or the nearer bound.

    Newton's method runs in ln(split), on the log of the ratio between the radio's worth plus the CPU's
    static power, and the CPU's worth, 2 kappa f^3, plus the radio's circuit power.
    """
    if not (lowest < highest).any():
        return highest
    cpu_w = least_hz * least_hz * least_hz * (2 * routes.kappa)
    level = np.log(cpu_w * (routes.snr_per_w * routes.efficiency))
    split = np.minimum(np.maximum(guess, lowest), highest)
    for _ in range(MAX_NEWTON_STEPS):
        whole = 1 + split
        spare_nats, cube = least_nats / split, whole * whole * whole
        radio = radio_curve(least_nats + spare_nats, routes.delay_weight, routes.is_lossy)
        gap = radio.lead + np.log(radio.curve / cube) - level
        radio_slope, cpu_slope = radio.growth * spare_nats, 3 * split / whole
        if routes.has_unequal_draws:
            extra = (routes.static_w - routes.circuit_w) / (cpu_w * cube)
            radio_lift = 1 + np.maximum(extra, 0) * np.exp(np.minimum(-gap, 300))
            cpu_lift = 1 - np.minimum(extra, 0)
            gap = gap + np.log(radio_lift / cpu_lift)
            radio_slope, cpu_slope = radio_slope / radio_lift, cpu_slope / cpu_lift
        step = np.minimum(gap / (radio_slope + cpu_slope), 50)
        before, split = split, np.minimum(np.maximum(split * np.exp(step), lowest), highest)
        if np.abs(split / before - 1).max() < LAST_STEP:
            break
    return split
