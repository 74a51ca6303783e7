"""Method (b): the global optimum, by branch and bound over the number of rounds n.

Each route's least whole-run energy is convex in n, so its tangents lie below it. The minimum over relay
sets is not convex, but the relay pick on tangents is concave, so its values at an interval's ends bound
the whole interval from below. The search runs on the surplus n - a.
"""

import math
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fedlark_core.arrays import Bools, Floats
from fedlark_optimizer.domain import Domain, Tangents, in_time, tangents, within_batteries
from fedlark_optimizer.problem import Problem, Solution
from fedlark_optimizer.routes import least_total, least_worst, on_route, pick_relays
from fedlark_optimizer.vehicle import Operation, choose_routes

RELATIVE_GAP = 1e-10
NARROWEST = 1e-12
# A count that rounding error has pushed just past a whole number is still that number.
ROUNDING = 1e-9
# An interval is cut at its estimated minimum and this share of its width to either side.
CUT_OFFSETS = np.array([-1 / 32, 0.0, 1 / 32])


class _Best(NamedTuple):
    """The best surplus so far, and the range of those that may yet beat it."""

    surplus: float
    operation: Operation
    usable: Bools
    low: float = 0.0
    high: float = math.inf


def solve_global(problem: Problem) -> Solution | None:
    """The least-energy plan, or None if there is none."""
    domain = in_time(problem)
    best = _solve(problem, domain)
    if best and (best.rounds * best.allocation.node_j > problem.routes.battery_j).any():
        return _solve(problem, within_batteries(problem, domain))
    return best


def _solve(problem: Problem, domain: Domain) -> Solution | None:
    last_pass = deque(_passes(problem, domain, None), maxlen=1)
    if not last_pass:
        return None
    surplus, operation, usable, _, _ = last_pass[0]
    rounds = problem.progress + surplus
    return Solution(surplus / rounds, rounds, choose_routes(problem.routes, operation, usable))


def whole_rounds_below_optimum(problem: Problem, near_rounds: float | None) -> int | None:
    """floor(n) at the optimum, batteries apart: fewer passes than n itself. `near_rounds` only saves time."""
    below = None
    for best in _passes(problem, in_time(problem), near_rounds):
        below = math.floor(problem.progress + best.low + ROUNDING)
        if problem.progress + best.high <= below + 1 + ROUNDING:
            break
    return below


def _passes(problem: Problem, domain: Domain, near_rounds: float | None) -> Iterator[_Best]:
    """Narrows the search until no interval can hold a better plan. Yields nothing if none is feasible."""
    routes, slots = problem.routes, problem.routes.relay_slots
    first, last = float(least_worst(domain.low, slots)), -float(least_worst(-domain.high, slots))
    if first > last:
        return

    knots = _first_knots(first, last, (near_rounds or 0) - problem.progress, len(routes))
    split: Floats | float = 1.0
    best, best_j = None, np.inf
    while True:
        # One row of knots for each interval that may still hold the optimum.
        at = knots[..., None, None]
        lines = tangents(problem, np.minimum(np.maximum(at, domain.low), domain.high), split)
        usable = domain.holds(at)
        energy_j = np.where(usable, lines.energy_j, np.inf)
        relayed = pick_relays(energy_j, slots)
        total_j = on_route(energy_j, relayed).sum(axis=-1)
        least = divmod(int(total_j.argmin()), knots.shape[1])
        if total_j[least] < best_j:
            best_j = total_j[least]
            best = _Best(float(knots[least]), Operation(*(x[least] for x in lines.operation)), usable[least])

        live = _lower_bounds(at, lines, domain, slots) < best_j * (1 - RELATIVE_GAP)
        row, left = np.nonzero(live & (knots[:, 1:] > knots[:, :-1] * (1 + NARROWEST)))
        ends = row[:, None], left[:, None] + (0, 1)
        if best:
            yield best._replace(
                low=knots[ends].min(initial=best.surplus), high=knots[ends].max(initial=best.surplus)
            )
        if not len(row):
            return
        slope_j = on_route(lines.slope_j[ends], relayed[ends]).sum(axis=-1)
        knots = _cut(knots[ends], total_j[ends], slope_j)
        split = lines.operation.split[row, left][:, None]


def _first_knots(first: float, last: float, near: float, nodes: int) -> Floats:
    if first < near < last:
        # The optimum seldom moves by a whole round between rounds, so these tend to settle it in one pass.
        inner = np.sort(np.clip([near / 2, near - 1, near, near + 1, near * 2], first, last))
    else:
        # On a small fleet a knot costs less than another pass; on a large one it is the other way round.
        count = 15 if nodes <= 100 else 6
        inner = first * (last / first) ** (np.arange(1, count) / count)
    return np.concatenate([[first], inner, [last]])[None]


def _lower_bounds(at: Floats, lines: Tangents, domain: Domain, slots: int) -> Floats:
    """For each interval between knots, the better of the bounds from the tangents at its two ends."""
    ends = np.array([at[:, :-1], at[:, 1:]])
    shut_j = np.where((domain.low < ends[1]) & (ends[0] < domain.high), 0.0, np.inf)
    lines_j = [
        lines.energy_j[:, side] + shut_j + lines.slope_j[:, side] * (ends - lines.surplus[:, side])
        for side in (slice(None, -1), slice(1, None))
    ]
    bounds: Floats = least_total(np.array(lines_j), slots).min(axis=1).max(axis=0)
    return bounds


def _cut(ends: Floats, energy_j: Floats, slope_j: Floats) -> Floats:
    """New knots for each interval: around the minimum of a cubic through its ends, and at its middle."""
    width = np.log(ends[:, 1:] / ends[:, :1])
    slopes = slope_j * ends * width
    left, right = slopes[:, :1], slopes[:, 1:]
    with np.errstate(all="ignore"):
        bend = left + right - 3 * (energy_j[:, 1:] - energy_j[:, :1])
        root = np.sqrt(bend * bend - left * right)
        minimum = 1 - (right + root - bend) / (right - left + 2 * root)
    shares = np.empty((len(ends), 6))
    shares[:, :3] = 0.0, 0.5, 1.0
    around = np.minimum(np.maximum(minimum + CUT_OFFSETS, minimum / 2), (1 + minimum) / 2)
    shares[:, 3:] = np.where((minimum > 0) & (minimum < 1), around, (0.125, 0.25, 0.75))
    shares.sort()
    knots: Floats = ends[:, :1] * np.exp(shares * width)
    knots[:, -1] = ends[:, 1]
    return knots
