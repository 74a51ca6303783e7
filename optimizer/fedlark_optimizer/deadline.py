"""The shortest deadline at which a problem is feasible."""

import math
from dataclasses import replace

import numpy as np

from fedlark_core.arrays import Floats, Ints
from fedlark_optimizer.domain import in_time, within_batteries
from fedlark_optimizer.problem import Problem
from fedlark_optimizer.routes import DIRECT, least_worst

PRECISION = 1e-7
_LONGEST_STRETCH = 1e9
"""Batteries that do not last with this many times the shortest deadline are taken never to."""


def shortest_deadline_s(problem: Problem) -> float | None:
    """By bisection, erring on the feasible side; None if the batteries last at no deadline.

    Every node must have a route, slots allowing.
    """
    routes, slots = problem.routes, problem.routes.relay_slots
    too_short = problem.progress * float(least_worst(routes.fastest_radio_s, slots))
    cycles = problem.cycles_per_nat * math.log(2) + routes.other_cycles
    enough = 2 * problem.progress * float(least_worst(routes.fastest_round_s(cycles), slots))
    if np.isfinite(routes.battery_j).any():
        enough *= _LONGEST_STRETCH
        if not _feasible(replace(problem, deadline_s=enough)):
            return None
    while enough > too_short * (1 + PRECISION):
        middle = math.sqrt(too_short * enough)
        if _feasible(replace(problem, deadline_s=middle)):
            enough = middle
        else:
            too_short = middle
    return enough * (1 + PRECISION)


def _feasible(problem: Problem) -> bool:
    """Whether at some round count every node has a route, and enough of them the direct one."""
    routes, domain = problem.routes, in_time(problem)
    low, high = within_batteries(problem, domain) if np.isfinite(routes.battery_j).any() else domain
    # Any stretch of feasible counts starts where a route's does.
    starts = low[(low.min(axis=0).max() <= low) & (low <= high.max(axis=0).min())]

    def holding(low: Floats, high: Floats) -> Ints:
        is_open = low <= high
        opened: Ints = np.searchsorted(np.sort(low[is_open]), starts, side="right")
        closed: Ints = np.searchsorted(np.sort(high[is_open]), starts, side="left")
        return opened - closed

    routed = holding(low.ravel(), high.ravel()) - holding(low.max(axis=0), high.min(axis=0))
    direct = holding(low[DIRECT], high[DIRECT])
    return bool(((routed == len(routes)) & (direct >= len(routes) - routes.relay_slots)).any())
