"""Schedules under which the nodes' batteries last to the end."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedlark_core.arrays import Floats
from fedlark_core.radio.planning import PlanRequest
from fedlark_optimizer.domain import BATTERY_MARGIN
from fedlark_optimizer.routes import Routes, least_total, least_worst
from fedlark_optimizer.schedule import Schedule, batches
from fedlark_optimizer.vehicle import operate

_MAX_STEPS = 100


class Rationed(NamedTuple):
    schedule: Schedule
    round_s: float
    allowed_j: Floats
    """What each node may spend in a round."""


def allowance_j(request: PlanRequest, battery_j: Floats, rounds: Floats | int) -> Floats:
    return battery_j / np.maximum(rounds * request.turn_share, 1)


def ration(request: PlanRequest, routes: Routes, schedules: Sequence[Schedule]) -> Rationed | None:
    """The best of these schedules that the batteries last through; None if there is none.

    A battery that lasts through no schedule is not waited for: its node works until it is flat.
    """
    is_hurried = request.objective == "time"

    def costs(battery_j: Floats, rounds: Floats, cycles: Floats) -> Floats:
        """Each route's time or energy for the whole run, and infinity where its battery does not last."""
        allowed_j = allowance_j(request, battery_j, rounds)
        if is_hurried:
            return rounds * _affordable_round_s(routes, cycles, allowed_j)
        best = operate(routes, cycles, max(request.remaining_s, 0) / rounds)
        return np.where(best.feasible & (best.energy_j <= allowed_j), rounds * best.energy_j, np.inf)

    battery_j, fleet_cost = routes.battery_j, least_worst if is_hurried else least_total
    for _ in range(2):
        lasts, by_batch = np.zeros(len(routes), bool), []
        for batch in batches(routes, schedules):
            by_route = costs(battery_j, *batch)
            lasts |= np.isfinite(by_route).any(axis=(0, 1))
            by_batch.append(fleet_cost(by_route, routes.relay_slots))
        if lasts.all():
            break
        battery_j = np.where(lasts, battery_j, np.inf)
    totals = np.concatenate(by_batch)
    if np.isinf(totals.min()):
        return None
    best = schedules[int(totals.argmin())]
    whole_s = float(totals.min()) if is_hurried else request.remaining_s
    return Rationed(best, whole_s / best.rounds, allowance_j(request, battery_j, best.rounds))


def _affordable_round_s(routes: Routes, cycles: Floats, allowed_j: Floats) -> Floats:
    """The shortest round that each route can pay for. Energy is convex in it, so Newton never overshoots."""
    round_s = routes.fastest_round_s(cycles)
    is_hopeless = np.zeros(round_s.shape, bool)
    for _ in range(_MAX_STEPS):
        best = operate(routes, cycles, round_s)
        is_over = best.energy_j > allowed_j * BATTERY_MARGIN
        is_hopeless |= is_over & (best.price_w * round_s <= 1e-13 * best.energy_j)
        if not (is_moving := is_over & ~is_hopeless).any():
            break
        excess_j = np.where(is_moving, best.energy_j - allowed_j * BATTERY_MARGIN**2, 0.0)
        round_s = round_s + excess_j / np.where(is_moving, best.price_w, 1.0)
    return np.where(is_over, np.inf, round_s)
