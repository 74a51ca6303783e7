"""One round's plan, from that round's channels and the progress and time that remain."""

import math
from dataclasses import is_dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedlark_core.arrays import Bools, Floats, Ints
from fedlark_core.errors import FedlarkError
from fedlark_core.radio.planning import Links, Plan, PlanRequest
from fedlark_optimizer.band import share_band
from fedlark_optimizer.placement import best_site, current_site, links_from
from fedlark_optimizer.problem import Problem
from fedlark_optimizer.routes import Routes, servable
from fedlark_optimizer.schedule import best_schedule, rounds_needed, spread_over
from fedlark_optimizer.vehicle import DEADLINE_SLACK, allocate

LEAST_PROGRESS = 1e-9


class DirectPlanner:
    """Plans in this process. It keeps no state between rounds."""

    def plan(self, request: PlanRequest) -> Plan:
        served = servable(request.links)
        if not served.any():
            return _idle(request)
        if served.all():
            return _plan_with_options(request)
        plan = _plan_with_options(_only(request, served))
        return replace(plan, **{name: _spread(values, served) for name, values in _arrays(plan).items()})


def _plan_with_options(request: PlanRequest) -> Plan:
    if request.placement is None:
        return _plan_round(request)
    links, placement = request.links, request.placement
    site = current_site(placement)
    plan = _plan_round(replace(request, links=links_from(site, links, placement), share_band=False))
    site = best_site(links, placement, _cycles(links, plan.steps), plan.round_s)
    links = links_from(site, links, placement)
    plan = _plan_round(replace(request, links=links, previous_rounds=plan.rounds_left + 1))
    return replace(plan, uav_m=(float(site[0]), float(site[1]), placement.uav_m[2]), gain_uav=links.gain_uav)


def _plan_round(request: PlanRequest) -> Plan:
    routes = Routes.of(request.links)
    progress = max(request.remaining_progress, LEAST_PROGRESS)
    problem = Problem(routes, progress, request.remaining_s, request.steps_per_halving)
    rounds, eta, steps = _schedule(request, problem)
    cycles = _cycles(request.links, steps)
    shortest_round_s = float(routes.shortest_round_s(cycles))
    late = shortest_round_s * rounds > request.remaining_s * (1 + DEADLINE_SLACK)
    round_s = max(request.remaining_s / rounds, shortest_round_s)
    if request.share_band:
        band_share, allocation = share_band(request.links, cycles, round_s)
    else:
        band_share, allocation = None, allocate(routes, cycles, round_s)
    return Plan(
        eta,
        steps,
        allocation.f_hz,
        allocation.p_w,
        allocation.relayed,
        served=np.ones(len(routes), dtype=bool),
        round_s=round_s,
        rounds_left=rounds,
        late=late,
        shortest_s=shortest_round_s * rounds if late else 0.0,
        energy_j=float(allocation.energy_j),
        band_share=band_share,
    )


def _cycles(links: Links, steps: Ints) -> Floats:
    """At least one, so that a round which only uploads needs no case of its own."""
    return np.maximum(steps * links.cycles_per_step, 1.0)


def _schedule(request: PlanRequest, problem: Problem) -> tuple[int, float, Ints]:
    """The rounds left, eta and each node's steps, choosing whichever the request leaves open."""
    rounds = request.rounds_left
    if request.steps is not None:
        fewest_steps = int(request.steps.min())
        if rounds is None and fewest_steps == 0:
            raise FedlarkError("a round with no local steps makes no progress, so it needs rounds_left")
        eta = 2 ** (-fewest_steps / request.steps_per_halving)
        return rounds or rounds_needed(problem, fewest_steps), eta, request.steps
    if rounds is not None and rounds > problem.progress:
        schedule = spread_over(problem, rounds)
    else:
        near_rounds = request.previous_rounds and request.previous_rounds - 1
        schedule = best_schedule(problem, request.solver, near_rounds)
    return rounds or schedule.rounds, schedule.eta, np.full(len(problem.routes), schedule.steps)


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


def _arrays(record: object) -> dict[str, NDArray[Any]]:
    return {name: value for name, value in vars(record).items() if isinstance(value, np.ndarray)}


def _only(record: Any, nodes: Bools) -> Any:
    """A request, or a part of one, for some of its nodes."""
    changes = {name: values[nodes] for name, values in _arrays(record).items()}
    changes |= {name: _only(part, nodes) for name, part in vars(record).items() if is_dataclass(part)}
    return replace(record, **changes)


def _spread(values: NDArray[Any], served: Bools) -> Any:
    everyone = np.zeros(len(served), dtype=values.dtype)
    everyone[served] = values
    return everyone
