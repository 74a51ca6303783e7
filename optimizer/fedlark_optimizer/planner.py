"""One round's plan, from that round's channels and the progress and time that remain."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedlark_core.arrays import Bools, Floats
from fedlark_core.errors import FedlarkError
from fedlark_core.radio.planning import Plan, PlanRequest, arrays_of, only
from fedlark_optimizer.band import share_band
from fedlark_optimizer.batteries import allowance_j, ration
from fedlark_optimizer.placement import best_site, current_site, links_from
from fedlark_optimizer.problem import Problem
from fedlark_optimizer.routes import Routes, least_worst, servable
from fedlark_optimizer.schedule import (
    Schedule,
    all_schedules,
    cheapest_schedule,
    rounds_needed,
    soonest_schedule,
    spread_over,
)
from fedlark_optimizer.vehicle import DEADLINE_SLACK, allocate

LEAST_PROGRESS = 1e-9


class DirectPlanner:
    """Plans in this process. It keeps no state between rounds."""

    def plan(self, request: PlanRequest) -> Plan:
        served = servable(request.links)
        while served.any():
            asked = request if served.all() else only(request, served)
            plan = _plan_with_options(asked)
            if plan.served.all():
                return plan if asked is request else _spread(plan, served)
            served[served] = plan.served
        return _idle(request)


def _plan_with_options(request: PlanRequest) -> Plan:
    if request.placement is None:
        return _plan_round(request)
    links, placement = request.links, request.placement
    site = current_site(placement)
    plan = _plan_round(replace(request, links=links_from(site, links, placement), share_band=False))
    round_s = max(plan.round_s, request.remaining_s / plan.rounds_left)
    site = best_site(links, placement, Routes.of(links).cycles(plan.steps.astype(float)), round_s)
    links = links_from(site, links, placement)
    plan = _plan_round(replace(request, links=links, previous_rounds=plan.rounds_left + 1))
    return replace(plan, uav_m=(float(site[0]), float(site[1]), placement.uav_m[2]), gain_uav=links.gain_uav)


def _plan_round(request: PlanRequest) -> Plan:
    """A node whose battery cannot pay for the round is planned with the rest, and marked as not served."""
    routes = Routes.of(request.links)
    progress = max(request.remaining_progress, LEAST_PROGRESS)
    problem = Problem(routes, progress, request.remaining_s, request.steps_per_halving)
    given = _given_schedule(request, problem)
    schedule = given or _best_schedule(request, problem)
    cycles = routes.cycles(np.asarray(schedule.steps, float))
    shortest_s = float(least_worst(routes.fastest_round_s(cycles), routes.relay_slots))
    round_s = max(request.remaining_s / schedule.rounds if request.objective == "energy" else 0, shortest_s)
    allocation, band_share = allocate(routes, cycles, round_s), None
    allowed_j: Floats | float = np.inf
    if (allocation.node_j > allowance_j(request, routes.battery_j, schedule.rounds)).any():
        is_free = not (given or request.rounds_left)
        if rationed := ration(request, routes, all_schedules(problem) if is_free else [schedule]):
            schedule, round_s, allowed_j = rationed
            cycles, shortest_s = routes.cycles(np.asarray(schedule.steps, float)), round_s
            allocation = allocate(routes, cycles, round_s, allowed_j)
    if request.share_band:
        band_share, allocation = share_band(request.links, cycles, round_s, allowed_j)
    late = shortest_s * schedule.rounds > request.remaining_s * (1 + DEADLINE_SLACK)
    return Plan(
        schedule.eta,
        np.full(len(routes), schedule.steps),
        allocation.f_hz,
        allocation.p_w,
        allocation.relayed,
        served=(allocation.node_j <= routes.battery_j) | np.isinf(routes.battery_j),
        round_s=min(float((allocation.radio_s + cycles / allocation.f_hz).max()), round_s),
        rounds_left=schedule.rounds,
        late=late,
        shortest_s=shortest_s * schedule.rounds if late else 0.0,
        energy_j=float(allocation.energy_j),
        band_share=band_share,
    )


def _given_schedule(request: PlanRequest, problem: Problem) -> Schedule | None:
    """What follows from the request's steps or rounds, if anything does."""
    rounds = request.rounds_left
    if request.steps is not None:
        fewest_steps = int(request.steps.min())
        if rounds is None and fewest_steps == 0:
            raise FedlarkError("a round with no local steps makes no progress, so it needs rounds_left")
        eta = 2 ** (-fewest_steps / request.steps_per_halving)
        return Schedule(rounds or rounds_needed(problem, fewest_steps), eta, request.steps)
    return spread_over(problem, rounds) if rounds is not None and rounds > problem.progress else None


def _best_schedule(request: PlanRequest, problem: Problem) -> Schedule:
    """Rounds that are too few for the progress are kept, with the steps that would be chosen freely."""
    if request.objective == "time":
        best = soonest_schedule(problem)
    else:
        best = cheapest_schedule(
            problem, request.solver, request.previous_rounds and request.previous_rounds - 1
        )
    return best._replace(rounds=request.rounds_left or best.rounds)


def _idle(request: PlanRequest) -> Plan:
    """Nobody can be served, so one round's time passes without progress."""
    nodes = len(request.links.gain_bs)
    rounds = request.rounds_left or math.floor(max(request.remaining_progress, 0)) + 1
    return Plan(
        eta=1.0,
        steps=np.zeros(nodes, dtype=np.int64),
        f_hz=np.zeros(nodes),
        p_w=np.zeros(nodes),
        relayed=np.zeros(nodes, dtype=bool),
        served=np.zeros(nodes, dtype=bool),
        round_s=max(request.remaining_s, 0.0) / rounds,
        rounds_left=rounds,
        late=False,
        shortest_s=0.0,
        energy_j=0.0,
    )


def _spread(plan: Plan, served: Bools) -> Plan:
    """From the served nodes to all."""

    def padded(values: NDArray[Any]) -> Any:
        everyone = np.zeros(len(served), dtype=values.dtype)
        everyone[served] = values
        return everyone

    return replace(plan, **{name: padded(values) for name, values in arrays_of(plan).items()})
