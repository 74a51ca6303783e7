"""The cheapest CPU speed and transmit power for one round's work, on each route of each node."""

from typing import NamedTuple

import numpy as np

from fedlark_core.arrays import Bools, Floats
from fedlark_optimizer.routes import Routes, on_route, pick_relays

DEADLINE_SLACK = 1e-11
# Newton's method converges quadratically, so the error left is about the square of this.
LAST_STEP = 1e-4
MAX_NEWTON_STEPS = 60
# Below this efficiency u + expm1(-u) loses its digits, and its series takes over.
SERIES_BELOW_NATS = 1e-4
# Large fleets are solved in blocks of about this many values, which stay in the processor's cache.
BLOCK_VALUES = 16_384
# Callers with many alternatives to compare pass about this many values at a time, to bound memory.
BATCH_VALUES = 1 << 18


class Operation(NamedTuple):
    """Arrays (..., 2, K). Where a route is not `feasible` the other fields mean nothing."""

    f_hz: Floats
    p_w: Floats
    radio_s: Floats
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
    relayed: Bools
    energy_j: Floats
    """(...): of one round over all nodes, and infinite if the round is infeasible."""


def allocate(routes: Routes, cycles: Floats, round_s: Floats | float) -> Allocation:
    """The least-energy f, p and relays for cycles (..., 1, K) within round_s (..., 1, 1)."""
    best = operate(routes, cycles, round_s)
    return choose_routes(routes, best, best.feasible)


def choose_routes(routes: Routes, operation: Operation, usable: Bools) -> Allocation:
    energy_j = np.where(usable, operation.energy_j, np.inf)
    relayed = pick_relays(energy_j, routes.relay_slots)
    return Allocation(
        on_route(operation.f_hz, relayed),
        on_route(operation.p_w, relayed),
        on_route(operation.radio_s, relayed),
        relayed,
        on_route(energy_j, relayed).sum(axis=-1),
    )


def operate(
    routes: Routes, cycles: Floats, round_s: Floats | float, split: Floats | float = 1.0
) -> Operation:
    """Minimise p (t + delay) + kappa cycles f^2 such that t + delay + cycles / f <= round_s.

    The airtime is t = A / ln(1 + b p). The deadline is always tight, so the only unknown is how the
    time is split, and the energy is convex in it. `split` is a first guess.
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
    usable_s = np.maximum(round_s - routes.delay_s, 1e-30)
    # The efficiency and the speed that would be needed if either job had all of the time.
    least_nats, least_hz = routes.nat_s / usable_s, cycles / usable_s
    radio_share, cpu_share = least_nats / routes.top_nats, least_hz / routes.f_max_hz
    lowest = radio_share / np.maximum(1 - radio_share, cpu_share)
    highest = np.maximum(1 - cpu_share, radio_share) / cpu_share
    delay_weight = routes.delay_s / routes.nat_s
    level = np.log(least_hz * least_hz * least_hz * (2 * routes.kappa * routes.snr_per_w))
    tiny = least_nats.min() < SERIES_BELOW_NATS

    # Newton's method, in ln(split), on the log of the ratio between what a second is worth to the
    # radio, e^u curve / b at efficiency u, and to the CPU, 2 kappa f^3.
    split = np.minimum(np.maximum(guess, lowest), highest)
    for _ in range(MAX_NEWTON_STEPS):
        whole = 1 + split
        spare_nats = least_nats / split
        nats = least_nats + spare_nats
        curve, curve_slope = _radio_curve(nats, delay_weight, tiny)
        gap = nats + np.log(curve / (whole * whole * whole)) - level
        step = gap / ((1 + curve_slope / curve) * spare_nats + 3 * split / whole)
        before, split = split, np.minimum(np.maximum(split * np.exp(np.minimum(step, 50)), lowest), highest)
        if np.abs(split / before - 1).max() < LAST_STEP:
            break

    nats = np.minimum(least_nats + least_nats / split, routes.top_nats)
    f_hz = np.minimum(least_hz * (1 + split), routes.f_max_hz)
    snr = np.expm1(nats)
    p_w = np.minimum(snr / routes.snr_per_w, routes.p_max_w)
    radio_s = routes.nat_s / nats + routes.delay_s
    cycle_j = routes.kappa * f_hz * f_hz
    radio_price_w = (1 + snr) * _radio_curve(nats, delay_weight, tiny)[0] / routes.snr_per_w
    return Operation(
        f_hz,
        p_w,
        radio_s,
        p_w * radio_s + cycles * cycle_j,
        np.maximum(radio_price_w, 2 * cycle_j * f_hz),
        split,
        radio_share + cpu_share <= 1 + DEADLINE_SLACK * round_s / usable_s,
    )


def _radio_curve(nats: Floats, delay_weight: Floats, tiny: bool) -> tuple[Floats, Floats]:
    """u + expm1(-u) + (delay / A) u^2, and its derivative."""
    decay = np.expm1(-nats)
    curve = nats + decay
    if tiny:
        curve = np.where(nats < SERIES_BELOW_NATS, nats * nats * (1 / 2 - nats * (1 / 6 - nats / 24)), curve)
    delay_term = delay_weight * nats
    return curve + delay_term * nats, 2 * delay_term - decay
