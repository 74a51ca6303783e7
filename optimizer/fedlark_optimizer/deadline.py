"""The shortest deadline at which a problem is feasible."""

import math
from dataclasses import replace

import numpy as np

from fedlark_optimizer.problem import Problem
from fedlark_optimizer.routes import DIRECT, least_worst
from fedlark_optimizer.window import eta_window

PRECISION = 1e-7


def shortest_deadline_s(problem: Problem) -> float:
    """By bisection, erring on the feasible side. Every node must have a route, slots allowing."""
    routes = problem.routes
    too_short = problem.progress * float(least_worst(routes.fastest_upload_s, routes.relay_slots))
    enough = 2 * problem.progress * float(routes.shortest_round_s(problem.cycles_per_nat * math.log(2)))
    while enough > too_short * (1 + PRECISION):
        middle = math.sqrt(too_short * enough)
        if _feasible(replace(problem, deadline_s=middle)):
            enough = middle
        else:
            too_short = middle
    return enough * (1 + PRECISION)


def _feasible(problem: Problem) -> bool:
    """Whether at some eta every node has a route, and enough of them the direct one."""
    routes = problem.routes
    low, high = eta_window(problem, routes.f_max_hz, routes.fastest_upload_s)
    # A node's two windows are nested, and any stretch of feasible eta starts where a window does.
    first, last = low.min(axis=0).max(), high.max(axis=0).min()
    starts = low[(first <= low) & (low <= last)]
    is_open = low[DIRECT] <= high[DIRECT]
    opened = np.searchsorted(np.sort(low[DIRECT, is_open]), starts, side="right")
    closed = np.searchsorted(np.sort(high[DIRECT, is_open]), starts, side="left")
    return bool((opened - closed >= len(routes) - routes.relay_slots).any())
