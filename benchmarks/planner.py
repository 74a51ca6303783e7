"""One plan beside the published alternating solver and scipy's SLSQP with exact gradients, on both device
profiles; and its growth to 100,000 vehicles. Times are CPU times.
"""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from road import DEADLINE_S, PLANNING, embedded, road_links
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from fedlark_core.config.radio import RadioConfig
from fedlark_core.radio.planning import Links, PlanRequest
from fedlark_optimizer.alternating import solve_alternating
from fedlark_optimizer.global_search import solve_global
from fedlark_optimizer.planner import DirectPlanner
from fedlark_optimizer.problem import Problem
from fedlark_optimizer.routes import Routes

SEEDS = range(5)
A, V = PLANNING.progress, PLANNING.steps_per_halving


def ours(links: Links) -> float:
    return solve_global(Problem(Routes.of(links), A, DEADLINE_S, V)).energy_j


def alternating(links: Links) -> float:
    solution = solve_alternating(Problem(Routes.of(links), A, DEADLINE_S, V))
    return solution.energy_j if solution else math.inf


def whole_run(links: Links, eta, speed, power, relayed) -> np.ndarray:
    """Each node's energy, and its time over the deadline. Speed and power are shares of their limits."""
    own, f_hz, p_w = links.devices, speed * links.devices.f_max_hz, power * links.devices.p_max_w
    snr_per_w = ((1 - relayed) * links.gain_bs + relayed * links.gain_uav) / links.noise_w
    up_s = links.payload_bits / (links.bandwidth_hz * np.log2(1 + snr_per_w * p_w))
    down_s = links.download_bits / (links.bandwidth_hz * np.log2(1 + snr_per_w * links.sender_w))
    cycles = -V * np.log2(eta) * links.cycles_per_step
    radio_j = (p_w / own.efficiency + own.circuit_w) * up_s + own.receive_w * down_s
    energy_j = radio_j + cycles * (own.kappa * f_hz**2 + own.static_w / f_hz)
    return A / (1 - eta) * np.array([energy_j, (up_s + down_s + cycles / f_hz) / DEADLINE_S])


def slsqp(links: Links) -> float:
    """The same problem by SLSQP: relays relaxed to [0, 1], then rounded and held while the rest is solved.

    Infinite if the answer misses the deadline.
    """
    nodes, own = len(links.gain_bs), links.devices

    def solve(start: np.ndarray, held: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        free = 3 if held is None else 2

        def parts(z: np.ndarray) -> list:
            return [z[0], *z[1:].reshape(free, nodes), *([] if held is None else [held])]

        def values(z: np.ndarray) -> np.ndarray:
            return whole_run(links, *parts(z))

        def slopes(z: np.ndarray) -> np.ndarray:
            """By complex steps, which are exact. Nodes are separate, so one step serves them all."""
            given = parts(z)
            nudged = ([*given[:i], given[i] + 1e-30j, *given[i + 1 :]] for i in range(1 + free))
            return np.array([whole_run(links, *each).imag * 1e30 for each in nudged])

        def gradient(z: np.ndarray) -> np.ndarray:
            by_eta, *by_node = slopes(z)[:, 0]
            return np.hstack([by_eta.sum(), *by_node]) / scale_j

        def jacobian(z: np.ndarray) -> np.ndarray:
            by_eta, *by_node = slopes(z)[:, 1]
            return -np.hstack([by_eta[:, None], *map(np.diag, by_node)])

        constraints = [{"type": "ineq", "fun": lambda z: 1 - values(z)[1], "jac": jacobian}]
        bounds = [(1e-3, 1 - 1e-3), *((max(low, 1e-4), 1) for low in own.f_min_hz / own.f_max_hz)]
        bounds += [(1e-4, 1)] * nodes
        if held is None:
            slots = -1.0 * (np.arange(len(start)) > 2 * nodes)
            constraints.append(
                {"type": "ineq", "fun": lambda z: links.relay_slots + slots @ z, "jac": lambda z: slots}
            )
            bounds += zip(1.0 * (links.gain_bs == 0), 1.0 * (links.gain_uav > 0), strict=True)
        scale_j = values(start)[0].sum()
        found = minimize(
            lambda z: values(z)[0].sum() / scale_j,
            start,
            jac=gradient,
            method="SLSQP",
            bounds=bounds,
            constraints=constraints,
            options={"maxiter": 1000, "ftol": 1e-9},
        ).x
        return found, values(found)

    relaxed, _ = solve(np.full(3 * nodes + 1, 0.5), None)
    relayed = np.zeros(nodes)
    keenest = np.argsort(-relaxed[-nodes:])[: links.relay_slots]
    relayed[keenest] = relaxed[-nodes:][keenest] > 0.5
    _, (energy_j, time_share) = solve(relaxed[:-nodes], relayed)
    return energy_j.sum() if time_share.max() < 1 + 1e-8 else math.inf


def timed(work: Callable[[], object], repeats: int = 1) -> tuple[float, object]:
    started = time.process_time()
    for _ in range(repeats):
        result = work()
    return (time.process_time() - started) / repeats, result


def fleet(vehicles: int, seed: int = 0, time_s: float = 0.0) -> Links:
    return road_links(RadioConfig(relay_slots=vehicles // 2), seed, time_s, vehicles)


def against_rivals(vehicles: int, profile: str) -> list[str]:
    fleets = [fleet(vehicles, seed) for seed in SEEDS]
    fleets = fleets if profile == "published" else list(map(embedded, fleets))

    def measured(solver: Callable[[Links], float], repeats: int) -> tuple[float, np.ndarray]:
        seconds, energy_j = np.transpose([timed(partial(solver, links), repeats) for links in fleets])
        return seconds.mean(), energy_j

    (our_s, our_j), rows = measured(ours, 30), []
    for name, rival, repeats in (("alternating", alternating, 30), ("SLSQP with gradients", slsqp, 1)):
        their_s, their_j = measured(rival, repeats)
        excess = their_j / our_j - 1
        assert excess.min() > -1e-7, f"{name} found less energy: {excess}"
        rows.append(
            f"| one plan, {vehicles} vehicles, `{profile}` | {our_s * 1e3:.2f} ms | "
            f"{name} {their_s * 1e3:,.2f} ms, with {max(excess.min(), 0):.1%} to "
            f"{max(excess.max(), 0):.1%} more energy | {their_s / our_s:,.1f}x |"
        )
    return rows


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
            *(
                row
                for profile in ("published", "embedded")
                for size in (10, 50)
                for row in against_rivals(size, profile)
            ),
            *growth(),
            *next_round(10),
            *next_round(10_000),
        ]
    print("\n".join(rows))


if __name__ == "__main__":
    main()
