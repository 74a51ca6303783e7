"""One plan beside scipy's SLSQP at 10 and 50 vehicles, and its growth to 100,000. Times are CPU times."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from road import DEADLINE_S, PLANNING, road_links
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from fedlark_core.config.radio import RadioConfig
from fedlark_core.radio.planning import Links, PlanRequest
from fedlark_optimizer.global_search import solve_global
from fedlark_optimizer.planner import DirectPlanner
from fedlark_optimizer.problem import Problem
from fedlark_optimizer.routes import Routes

SEEDS = range(5)
A, V = PLANNING.progress, PLANNING.steps_per_halving


def ours(links: Links) -> float:
    return solve_global(Problem(Routes.of(links), A, DEADLINE_S, V)).energy_j


def slsqp(links: Links) -> float:
    """The same problem by SLSQP: relays relaxed to [0, 1], then rounded and held while the rest is solved.

    Variables are scaled to their limits, and gradients are scipy's finite differences.
    Infinite if the answer misses the deadline.
    """
    nodes = len(links.gain_bs)

    def totals(z: np.ndarray, relayed: np.ndarray) -> tuple[float, np.ndarray]:
        eta, f_hz, p_w = z[0], z[1 : nodes + 1] * links.f_max_hz, z[nodes + 1 : 2 * nodes + 1] * links.p_max_w
        gain = (1 - relayed) * links.gain_bs + relayed * links.gain_uav
        radio_s = links.payload_bits / (links.bandwidth_hz * np.log2(1 + gain * p_w / links.noise_w))
        cycles, rounds = -V * math.log2(eta) * links.cycles_per_step, A / (1 - eta)
        energy_j = rounds * np.sum(p_w * radio_s + links.kappa * cycles * f_hz**2)
        return energy_j, 1 - rounds * (radio_s + cycles / f_hz) / DEADLINE_S

    def solve(start: np.ndarray, relays: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        def slack(z: np.ndarray) -> np.ndarray:
            return np.append(totals(z, relays(z))[1], links.relay_slots - relays(z).sum())

        bounds = [(1e-3, 1 - 1e-3), *[(1e-4, 1)] * (2 * nodes), *[(0, 1)] * (len(start) - 2 * nodes - 1)]
        return minimize(
            lambda z: totals(z, relays(z))[0],
            start,
            method="SLSQP",
            bounds=bounds,
            constraints={"type": "ineq", "fun": slack},
            options={"maxiter": 1000, "ftol": 1e-9},
        ).x

    relaxed = solve(np.full(3 * nodes + 1, 0.5), lambda z: z[-nodes:])
    relayed = np.zeros(nodes)
    keenest = np.argsort(-relaxed[-nodes:])[: links.relay_slots]
    relayed[keenest] = relaxed[-nodes:][keenest] > 0.5
    energy_j, spare = totals(solve(relaxed[:-nodes], lambda z: relayed), relayed)
    return energy_j if spare.min() > -1e-8 else math.inf


def timed(work: Callable[[], object], repeats: int = 1) -> tuple[float, object]:
    started = time.process_time()
    for _ in range(repeats):
        result = work()
    return (time.process_time() - started) / repeats, result


def fleet(vehicles: int, seed: int = 0, time_s: float = 0.0) -> Links:
    return road_links(RadioConfig(relay_slots=vehicles // 2), seed, time_s, vehicles)


def against_slsqp(vehicles: int, target: int) -> str:
    our_s, their_s, excess = [], [], []
    for seed in SEEDS:
        links = fleet(vehicles, seed)
        seconds, our_j = timed(partial(ours, links), 30)
        our_s.append(seconds)
        seconds, their_j = timed(partial(slsqp, links))
        their_s.append(seconds)
        excess.append(their_j / our_j - 1)
    assert min(excess) > -1e-7, f"SLSQP found less energy: {excess}"
    mine, theirs = statistics.mean(our_s), statistics.mean(their_s)
    return (
        f"| one plan, {vehicles} vehicles | {mine * 1e3:.2f} ms | SLSQP {theirs:.2f} s, with "
        f"{max(min(excess), 0):.1%} to {max(excess):.1%} more energy | "
        f"{theirs / mine:,.0f}x (target {target:,}x) |"
    )


def growth() -> list[str]:
    base_s = timed(partial(ours, fleet(100)), 30)[0]
    rows = []
    for vehicles in (1_000, 100_000):
        seconds = timed(partial(ours, fleet(vehicles)), 1 + 10_000 // vehicles)[0]
        allowed = vehicles * math.log(vehicles) / (100 * math.log(100))
        rows.append(
            f"| one plan, {vehicles:,} vehicles | {seconds * 1e3:,.0f} ms | {base_s * 1e3:.2f} ms at 100 | "
            f"{seconds / base_s:,.1f}x the time (n log n allows {allowed:,.0f}x) |"
        )
    return rows


def next_round(vehicles: int) -> list[str]:
    planner, repeats = DirectPlanner(), 1 + 5_000 // (vehicles + 100)
    first = planner.plan(PlanRequest(fleet(vehicles), A, DEADLINE_S, V))
    cold = PlanRequest(
        fleet(vehicles, time_s=first.round_s), A - 1 + first.eta, DEADLINE_S - first.round_s, V
    )
    warm = replace(cold, previous_rounds=first.rounds_left)
    fixed = replace(cold, rounds_left=first.rounds_left - 1, steps=first.steps)
    cold_s, warm_s, fixed_s = (timed(partial(planner.plan, one), repeats)[0] for one in (cold, warm, fixed))
    return [
        f"| a round's plan, {name}, {vehicles:,} vehicles | {seconds * 1e3:,.2f} ms | "
        f"{cold_s * 1e3:,.2f} ms from cold | {cold_s / seconds:.1f}x |"
        for name, seconds in (("warm start", warm_s), ("rounds and steps given", fixed_s))
    ]


def main() -> None:
    with threadpool_limits(1):
        ours(fleet(10))  # imports
        rows = [
            against_slsqp(10, 100),
            against_slsqp(50, 1_000),
            *growth(),
            *next_round(10),
            *next_round(10_000),
        ]
    print("\n".join(rows))


if __name__ == "__main__":
    main()
