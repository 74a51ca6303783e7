"""Whole numbers of rounds and steps for the progress that remains."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fedlark_core.arrays import Floats, Ints
from fedlark_core.config.radio import Solver
from fedlark_optimizer.alternating import solve_alternating
from fedlark_optimizer.global_search import ROUNDING, whole_rounds_below_optimum
from fedlark_optimizer.problem import Problem
from fedlark_optimizer.routes import Routes, least_worst
from fedlark_optimizer.vehicle import BATCH_VALUES, DEADLINE_SLACK, allocate


class Schedule(NamedTuple):
    rounds: int
    eta: float
    steps: int | Ints
    """One count for all nodes, or each node's."""


def spread_over(problem: Problem, rounds: int) -> Schedule:
    """Equal progress in each of `rounds`, which must be more than the progress."""
    eta = 1 - problem.progress / rounds
    return Schedule(rounds, eta, max(math.ceil(-problem.steps_per_halving * math.log2(eta) - ROUNDING), 1))


def rounds_needed(problem: Problem, steps: int) -> int:
    gain = -math.expm1(-steps * math.log(2) / problem.steps_per_halving)
    return max(math.ceil(problem.progress / gain - ROUNDING), 1)


def all_schedules(problem: Problem) -> list[Schedule]:
    """Those worth trying: for a given step count, more rounds than it needs only cost time and energy."""
    fewest = math.floor(problem.progress) + 1
    step_counts = range(1, int(spread_over(problem, fewest).steps) + 1)
    round_counts = sorted({max(rounds_needed(problem, steps), fewest) for steps in step_counts})
    return [spread_over(problem, rounds) for rounds in round_counts]


def cheapest_schedule(problem: Problem, solver: Solver, near_rounds: float | None) -> Schedule:
    """The cheaper whole neighbour of the solver's answer, batteries apart.

    If neither is feasible, the cheapest schedule that is; and if there is none, the one that ends soonest.
    """
    if problem.deadline_s > 0:
        if solver == "global":
            below = whole_rounds_below_optimum(problem, near_rounds)
        else:
            solution = solve_alternating(problem)
            below = math.floor(solution.rounds) if solution else None
        if below is not None:
            fewest = math.floor(problem.progress) + 1
            neighbours = [spread_over(problem, max(rounds, fewest)) for rounds in (below, below + 1)]
            energy_j = _energies_j(problem, neighbours)
            if energy_j.min() < np.inf:
                return neighbours[energy_j.argmin()]
    schedules = all_schedules(problem)
    shortest_s = _shortest_s(problem.routes, schedules)
    in_time = [schedules[i] for i in np.flatnonzero(shortest_s <= problem.deadline_s * (1 + DEADLINE_SLACK))]
    return in_time[_energies_j(problem, in_time).argmin()] if in_time else schedules[shortest_s.argmin()]


def soonest_schedule(problem: Problem) -> Schedule:
    """Batteries apart."""
    schedules = all_schedules(problem)
    return schedules[_shortest_s(problem.routes, schedules).argmin()]


def batches(routes: Routes, schedules: Sequence[Schedule]) -> Iterator[tuple[Floats, Floats]]:
    """Round counts (n, 1, 1), and the cycles (n, 1, K) of one round."""
    size = max(BATCH_VALUES // len(routes), 1)
    for start in range(0, len(schedules), size):
        rounds, _, steps = zip(*schedules[start : start + size], strict=True)
        shape = len(rounds), 1, -1
        yield np.array(rounds, float).reshape(shape), routes.cycles(np.array(steps, float).reshape(shape))


def _shortest_s(routes: Routes, schedules: list[Schedule]) -> Floats:
    return np.concatenate(
        [
            rounds.ravel() * least_worst(routes.fastest_round_s(cycles), routes.relay_slots)
            for rounds, cycles in batches(routes, schedules)
        ]
    )


def _energies_j(problem: Problem, schedules: list[Schedule]) -> Floats:
    return np.concatenate(
        [
            rounds.ravel() * allocate(problem.routes, cycles, problem.deadline_s / rounds).energy_j
            for rounds, cycles in batches(problem.routes, schedules)
        ]
    )
