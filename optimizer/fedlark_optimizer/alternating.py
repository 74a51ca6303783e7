"""Method (a), as published: alternate between the local accuracy and the radio resources.

It is a baseline. After a resource step eta sits on an end of every node's window, so the accuracy step
cannot trade it against f and p, and the method stalls above the optimum.
"""

import math

from fedlark_optimizer.problem import Problem, Solution
from fedlark_optimizer.routes import on_route, pick_relays
from fedlark_optimizer.vehicle import allocate
from fedlark_optimizer.window import eta_window

MAX_PASSES = 50
LEAST_IMPROVEMENT = 1e-9


def solve_alternating(problem: Problem) -> Solution | None:
    """None if its starting point is infeasible, which can happen when the problem is not."""
    routes = problem.routes
    f_hz, fastest_s = routes.f_max_hz, routes.fastest_radio_s
    relayed = pick_relays(fastest_s, routes.relay_slots)
    sending_s = routes.nat_s * (1 / routes.top_nats + routes.delay_weight)
    full_power_j = (routes.p_max_w / routes.efficiency + routes.circuit_w) * sending_s + routes.download_j
    radio_s, radio_j = on_route(fastest_s, relayed), on_route(full_power_j, relayed)
    last = None
    for _ in range(MAX_PASSES):
        lows, highs = eta_window(problem, f_hz, radio_s)
        low, high = float(lows.max()), float(highs.min())
        if low > high:
            break
        cycle_j = routes.kappa * f_hz**2 + routes.static_w / f_hz
        other_j = float(radio_j.sum() + routes.other_cycles @ cycle_j)
        eta = min(max(dinkelbach_eta(float(problem.cycles_per_nat @ cycle_j), other_j), low), high)
        rounds = problem.progress / (1 - eta)
        cycles = problem.cycles_per_nat * -math.log(eta) + routes.other_cycles
        allocation = allocate(routes, cycles, problem.deadline_s / rounds, routes.battery_j / rounds)
        solution = Solution(eta, rounds, allocation)
        if math.isinf(solution.energy_j):
            break
        if last and solution.energy_j > last.energy_j * (1 - LEAST_IMPROVEMENT):
            return solution
        last, f_hz, radio_s, radio_j = solution, allocation.f_hz, allocation.radio_s, allocation.radio_j
    return last


def dinkelbach_eta(compute_j: float, radio_j: float) -> float:
    """The eta that minimises (radio_j + compute_j ln(1/eta)) / (1 - eta)."""
    eta = 0.5
    for _ in range(200):
        before, eta = eta, compute_j * (1 - eta) / (radio_j - compute_j * math.log(eta))
        if abs(eta - before) < 1e-12 or eta >= 1:
            break
    return eta
