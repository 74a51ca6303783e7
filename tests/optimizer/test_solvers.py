import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import Bounds, NonlinearConstraint, minimize, minimize_scalar

from fedlark.planning import Instance
from fedlark_core.config.radio import RadioConfig
from fedlark_core.radio.devices import Devices
from fedlark_core.radio.planning import Links
from fedlark_optimizer import vehicle
from fedlark_optimizer.alternating import dinkelbach_eta, solve_alternating
from fedlark_optimizer.deadline import shortest_deadline_s
from fedlark_optimizer.global_search import solve_global, whole_rounds_below_optimum
from fedlark_optimizer.problem import Problem
from fedlark_optimizer.routes import Routes, pick_relays
from fedlark_optimizer.window import eta_window
from support.planning import CASES, random_links, round_cost, searched_energy_j, whole_devices


def feasible_problem(links, seed):
    """From a deadline 1% above the shortest to one a hundred times it."""
    generator = np.random.default_rng(seed)
    problem = Problem(Routes.of(links), 10 ** generator.uniform(-0.5, 2), 1.0, generator.uniform(3, 60))
    return replace(problem, deadline_s=shortest_deadline_s(problem) * (1 + 10 ** generator.uniform(-2, 2)))


def relay_sets(links):
    sets = itertools.product([False, True], repeat=len(links.gain_bs))
    return np.array([chosen for chosen in sets if sum(chosen) <= links.relay_slots])


def brute_force_j(links, problem):
    """Every relay set, each with its own grid over eta that closes in on its best point."""
    relayed = relay_sets(links)[:, None, :]
    logit, width = np.zeros((len(relayed), 1)), 12.0
    for points in (300, *[6] * 9):
        grid = logit + width * np.arange(-points, points + 1) / points
        eta = 1 / (1 + np.exp(-grid[..., None]))
        rounds = problem.progress / (1 - eta)
        cycles = -problem.steps_per_halving * np.log2(eta) * links.cycles_per_step
        node_j = rounds * searched_energy_j(links, relayed, cycles, problem.deadline_s / rounds)
        energy_j = np.where(node_j <= links.devices.battery_j, node_j, np.inf).sum(-1)
        logit, width = np.take_along_axis(grid, energy_j.argmin(1)[:, None], 1), width / points
    return energy_j.min()


def seeds(quick, long):
    return [*range(quick), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(quick, long))]


@pytest.mark.parametrize("fleet", [random_links, whole_devices])
@pytest.mark.parametrize("seed", seeds(10, 150))
def test_the_global_search_equals_brute_force(seed, fleet):
    links = fleet(seed, most_nodes=4)
    problem = feasible_problem(links, seed)
    assert solve_global(problem).energy_j == pytest.approx(brute_force_j(links, problem), rel=1e-7)


def checked_energy_j(links, problem, best):
    cycles = -problem.steps_per_halving * math.log2(best.eta) * links.cycles_per_step
    energy_j, time_s = round_cost(links, best.allocation.relayed, *best.allocation[:2], cycles)
    assert best.rounds * time_s.max() <= problem.deadline_s * (1 + 1e-8)
    assert (best.rounds * energy_j <= links.devices.battery_j * (1 + 1e-8)).all()
    assert best.allocation.relayed.sum() <= links.relay_slots
    return best.rounds * energy_j.sum()


def with_tight_battery(seed):
    """The node that gains most from another plan gets a battery halfway between its costs under the two."""
    links = whole_devices(seed, most_nodes=4)
    problem = feasible_problem(links, seed)
    best = solve_global(problem)
    spent_j, least_j = best.rounds * best.allocation.node_j, []
    for node in range(len(spent_j)):
        alone = solve_global(replace(problem, routes=problem.routes[node : node + 1]))
        least_j.append(alone.energy_j)
    node = np.argmax(spent_j / least_j)
    battery_j = np.where(np.arange(len(spent_j)) == node, (spent_j + least_j) / 2 * (1 + 1e-4), np.inf)
    links = replace(links, devices=replace(links.devices, battery_j=battery_j))
    return links, replace(problem, routes=Routes.of(links))


@pytest.mark.parametrize("seed", seeds(10, 150))
def test_with_a_battery_that_binds_brute_force_finds_nothing_better(seed):
    links, problem = with_tight_battery(seed)
    best, searched_j = solve_global(problem), brute_force_j(links, problem)
    # The grid can miss a narrow window, so a plan may beat it, if it really keeps every limit.
    assert (checked_energy_j(links, problem, best) if best else math.inf) <= searched_j * (1 + 1e-7)


@pytest.mark.parametrize("seed", seeds(4, 60))
def test_brute_force_finds_no_plan_below_the_least_time(seed):
    links, problem = with_tight_battery(seed)
    shortest_s = shortest_deadline_s(problem)
    soonest = replace(problem, deadline_s=shortest_s)
    checked_energy_j(links, soonest, solve_global(soonest))
    assert brute_force_j(links, replace(problem, deadline_s=shortest_s * 0.999)) == math.inf


def starts_in_time(links, problem):
    """Whether some eta meets the deadline at full speed and power, with relays where they save most time."""
    direct_s, relayed_s = (
        round_cost(links, via, links.devices.f_max_hz, links.devices.p_max_w, 0)[1] for via in (False, True)
    )
    relayed = np.argsort(np.argsort(relayed_s - direct_s)) < links.relay_slots
    eta = 1 / (1 + np.exp(np.linspace(-12, 12, 2001)))[:, None]
    cycles = -problem.steps_per_halving * np.log2(eta) * links.cycles_per_step
    _, time_s = round_cost(
        links, relayed & (relayed_s < direct_s), links.devices.f_max_hz, links.devices.p_max_w, cycles
    )
    return (problem.progress / (1 - eta) * time_s).max(axis=1).min() <= problem.deadline_s


def test_the_baseline_can_start_on_most_of_the_random_problems():
    fleets = [random_links(seed, most_nodes=30) for seed in range(100)]
    assert sum(starts_in_time(links, feasible_problem(links, seed)) for seed, links in enumerate(fleets)) > 80


@pytest.mark.parametrize("seed", range(100))
def test_both_methods_meet_every_constraint_and_the_global_one_is_never_worse(seed):
    links = random_links(seed, most_nodes=30)
    problem = feasible_problem(links, seed)
    best, baseline = solve_global(problem), solve_alternating(problem)
    assert (baseline is not None) == starts_in_time(links, problem)
    for solution in (best, baseline) if baseline else (best,):
        f_hz, p_w, _, _, relayed, _ = solution.allocation
        cycles = -problem.steps_per_halving * math.log2(solution.eta) * links.cycles_per_step
        energy_j, time_s = round_cost(links, relayed, f_hz, p_w, cycles)
        assert solution.rounds * (1 - solution.eta) == pytest.approx(problem.progress)
        assert solution.rounds * time_s.max() <= problem.deadline_s * (1 + 1e-9)
        assert (f_hz <= links.devices.f_max_hz).all() and (p_w <= links.devices.p_max_w).all()
        assert relayed.sum() <= links.relay_slots
        assert solution.energy_j == pytest.approx(solution.rounds * energy_j.sum(), rel=1e-9)
    assert baseline is None or best.energy_j <= baseline.energy_j * (1 + 1e-9)
    for guess in (None, round(best.rounds), best.rounds / 2, best.rounds * 3):
        assert whole_rounds_below_optimum(problem, guess) == math.floor(best.rounds)


@pytest.mark.parametrize("seed", range(40))
def test_the_shortest_deadline_is_feasible_and_a_shorter_one_is_not(seed):
    problem = feasible_problem(random_links(seed), seed)
    shortest_s = shortest_deadline_s(problem)
    assert solve_global(replace(problem, deadline_s=shortest_s))
    assert solve_global(replace(problem, deadline_s=shortest_s * (1 - 1e-5))) is None


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(60))
def test_the_search_ends_cleanly_over_the_whole_range_of_inputs(seed):
    generator = np.random.default_rng(seed)
    exponents = [(-25, 0), (-25, 0), (0, 13), (0, 22), (3, 15), (-9, 4)]
    arrays = [10 ** generator.uniform(low, high, 5) for low, high in exponents]
    delay_s, kappa, band_hz, noise_w, a, v = 10 ** generator.uniform(
        [-9, -40, 0, -30, -9, -3], [6, -15, 12, 0, 6, 4]
    )
    radio = RadioConfig(relay_slots=2, relay_delay_s=delay_s, bandwidth_hz=band_hz, noise_w=noise_w)
    draws = {name: 10 ** generator.uniform(-6, 4, 5) * (seed % 2) for name in ("static_w", "circuit_w")}
    devices = Devices.of(5, f_max_hz=arrays[4], p_max_w=arrays[5], kappa=kappa, **draws)
    problem = Problem(
        Routes.of(replace(Links.of(*arrays[:4], radio, devices), is_lossy=seed % 3 == 0)), a, 1.0, v
    )
    problem = replace(problem, deadline_s=shortest_deadline_s(problem) * 10 ** generator.uniform(0, 3))
    assert 0 < solve_global(problem).energy_j < math.inf


@pytest.mark.filterwarnings("ignore:delta_grad == 0")
@pytest.mark.parametrize(
    ("name", "round_s"), [("k3_all_slots", 0.6), ("k3_all_slots", 0.25), ("relay_delay_0.2", 0.9)]
)
@pytest.mark.parametrize("relayed", [False, True])
def test_the_vehicle_solve_agrees_with_an_interior_point_method(name, round_s, relayed):
    links = Instance(**CASES[name]["input"]).links()
    cycles = 60 * links.cycles_per_step
    ours = vehicle.operate(Routes.of(links), cycles, round_s)
    feasible = np.flatnonzero(ours.feasible[int(relayed)])[:3]
    assert len(feasible)
    for node in feasible:

        def cost(shares, node=node):
            f_hz, p_w = shares[0] * links.devices.f_max_hz, shares[1] * links.devices.p_max_w
            energy_j, time_s = round_cost(links, relayed, f_hz, p_w, cycles)
            return math.log(energy_j[node]), time_s[node] / round_s

        theirs = minimize(
            lambda logs, cost=cost: cost(np.exp(logs))[0],
            [-0.01, -0.01],
            method="trust-constr",
            bounds=Bounds(-12, 0, keep_feasible=True),
            constraints=NonlinearConstraint(lambda logs, cost=cost: cost(np.exp(logs))[1], -np.inf, 1),
            options={"gtol": 1e-11, "xtol": 1e-11, "barrier_tol": 1e-11},
        )
        assert theirs.method == "tr_interior_point"
        at = int(relayed), node
        assert 1 - 1e-5 < ours.energy_j[at] / math.exp(theirs.fun) < 1 + 1e-9
        shares = ours.f_hz[at] / links.devices.f_max_hz[node], ours.p_w[at] / links.devices.p_max_w[node]
        assert shares == pytest.approx(np.exp(theirs.x), rel=1e-3)


def test_a_large_fleet_is_solved_in_blocks_with_the_same_answer(monkeypatch):
    links = random_links(0, most_nodes=400)
    problem = feasible_problem(links, 1)
    monkeypatch.setattr(vehicle, "BLOCK_VALUES", 10**9)
    whole = solve_global(problem)
    monkeypatch.setattr(vehicle, "BLOCK_VALUES", 1)
    in_blocks = solve_global(problem)
    assert len(links.gain_bs) > 200
    assert in_blocks.energy_j == pytest.approx(whole.energy_j, rel=1e-9)
    assert in_blocks.allocation.p_w == pytest.approx(whole.allocation.p_w, rel=1e-3)


@pytest.mark.parametrize("deadline_s", [25.0, 40.0, 1e5])
def test_the_deadline_is_met_exactly_at_the_ends_of_the_accuracy_window(deadline_s):
    links = Instance(**CASES["k8"]["input"]).links()
    problem = Problem(Routes.of(links), 38.0, deadline_s, 34.0)
    radio_s = np.full(8, 0.3)
    for eta in eta_window(problem, links.devices.f_max_hz, radio_s):
        total_s = (
            38 / (1 - eta) * (radio_s - 34 * np.log2(eta) * links.cycles_per_step / links.devices.f_max_hz)
        )
        floored = eta == 1e-12
        assert total_s[~floored] == pytest.approx(deadline_s, rel=1e-9)
        assert (total_s[floored] < deadline_s).all()


@pytest.mark.parametrize("radio_j", [0.01, 1.0, 100.0])
def test_dinkelbach_minimises_the_ratio(radio_j):
    least = minimize_scalar(
        lambda eta: (radio_j - math.log(eta)) / (1 - eta), bounds=(1e-9, 1 - 1e-9), options={"xatol": 1e-10}
    )
    assert dinkelbach_eta(1.0, radio_j) == pytest.approx(least.x, rel=1e-5)


def test_relays_go_to_those_who_need_one_then_to_the_largest_savings():
    direct, relay = [5, np.inf, 5, 5, 1, 5], [4, 9, 1, 1, 2, np.inf]
    picks = [pick_relays(np.array([direct, relay]), slots).astype(int).tolist() for slots in (0, 1, 2, 3, 9)]
    assert picks[:2] == [[0] * 6, [0, 1, 0, 0, 0, 0]]
    assert picks[2] in ([0, 1, 1, 0, 0, 0], [0, 1, 0, 1, 0, 0])
    assert picks[3:] == [[0, 1, 1, 1, 0, 0], [1, 1, 1, 1, 0, 0]]
