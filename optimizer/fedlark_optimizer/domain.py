"""Each route's least whole-run energy as a function of the round count n, and where it is allowed.

The variable is the surplus n - a, which keeps its digits as eta nears 0. The energy is convex in it, so the
deadline and the battery each allow one interval.
"""

from typing import NamedTuple

import numpy as np

from fedlark_core.arrays import Bools, Floats
from fedlark_optimizer.problem import Problem
from fedlark_optimizer.vehicle import Operation, operate
from fedlark_optimizer.window import eta_window

# Newton's method comes from outside an interval, so it aims a little inside.
BATTERY_MARGIN = 1 - 1e-11
_MAX_STEPS = 200
_NOWHERE = 1e30


class Domain(NamedTuple):
    """The surpluses (2, K) between which each route is allowed. Where it never is, low > high."""

    low: Floats
    high: Floats

    def holds(self, surplus: Floats) -> Bools:
        return (self.low <= surplus) & (surplus <= self.high)


class Tangents(NamedTuple):
    """Each route's whole-run energy and its slope."""

    surplus: Floats
    energy_j: Floats
    slope_j: Floats
    operation: Operation


def in_time(problem: Problem) -> Domain:
    """Where each route meets the deadline at full speed and power."""
    etas = eta_window(problem, problem.routes.f_max_hz, problem.routes.fastest_radio_s)
    return Domain(*(problem.progress * eta / (1 - eta) for eta in etas))


def within_batteries(problem: Problem, domain: Domain) -> Domain:
    """Each end moves inwards along its tangent, which cannot pass the point at which the battery suffices."""
    battery_j, ends = problem.routes.battery_j, np.array(domain)
    is_empty, inwards = domain.low > domain.high, np.array([1.0, -1.0])[:, None, None]
    for _ in range(_MAX_STEPS):
        at = tangents(problem, ends, 1.0)
        is_over = (at.energy_j > battery_j) & ~is_empty
        if not is_over.any():
            break
        falls = at.slope_j * inwards < 0
        excess_j = np.where(is_over & falls, at.energy_j - battery_j * BATTERY_MARGIN, 0.0)
        moved = ends - excess_j / np.where(falls, at.slope_j, 1.0)
        # From far above, the step would cancel all digits of the end. So it is taken in parts.
        moved = np.where(is_over & (moved < ends * 1e-6), ends * 1e-6, moved)
        is_empty |= (is_over & ~falls).any(axis=0) | (moved[0] > moved[1])
        ends = np.where(is_empty, ends, moved)
    else:
        is_empty |= is_over.any(axis=0)
    return Domain(np.where(is_empty, _NOWHERE, ends[0]), np.where(is_empty, 1 / _NOWHERE, ends[1]))


def tangents(problem: Problem, surplus: Floats, split: Floats | float) -> Tangents:
    routes, progress, cycles_per_nat = problem.routes, problem.progress, problem.cycles_per_nat
    rounds, excess = progress + surplus, progress / surplus
    cycles = cycles_per_nat * np.log1p(excess) + routes.other_cycles
    best = operate(routes, cycles, problem.deadline_s / rounds, split)
    cycle_j = routes.kappa * best.f_hz * best.f_hz + (routes.static_w + best.price_w) / best.f_hz
    slope_j = best.radio_j + best.price_w * best.radio_s + cycle_j * (cycles - cycles_per_nat * excess)
    return Tangents(surplus, rounds * best.energy_j, slope_j, best)
