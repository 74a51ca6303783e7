import math
from dataclasses import replace

import numpy as np
import pytest
from road import DEADLINE_S, PLANNING, Drive, dynamic_steps, embedded, fixed_steps, names, road_links
from scipy.optimize import minimize_scalar

from fedlark_core.config.radio import RadioConfig
from fedlark_core.errors import FedlarkError
from fedlark_core.radio.channel import relay_gain
from fedlark_core.radio.csi import Csi
from fedlark_core.radio.energy import Work, charge
from fedlark_core.radio.mobility import positions
from fedlark_core.radio.planning import Links, Placement, PlanRequest
from fedlark_optimizer.planner import DirectPlanner
from support.planning import random_links, round_cost, searched_energy_j, whole_devices

RADIO = RadioConfig()
A, V = PLANNING.progress, PLANNING.steps_per_halving
ROAD = PlanRequest(road_links(RADIO, seed=0), A, DEADLINE_S, V)
plan_for = DirectPlanner().plan


def charged(links, plan):
    cycles = plan.steps * links.cycles_per_step + links.other_cycles
    bill = charge(links, plan, Work(cycles, links.payload_bits, links.download_bits))
    return bill.energy_j, bill.time_s + links.wait_s * plan.served


def links_of(reports, radio, bits, cycles):
    gains = np.transpose([(csi.gain_bs, csi.gain_uav) if csi else (0, 0) for csi in reports])
    return Links.of(*gains, bits, cycles, radio).above(0.1)


def with_batteries(request, battery_j):
    devices = replace(request.links.devices, battery_j=np.full(len(request.links.gain_bs), battery_j))
    return replace(request, links=replace(request.links, devices=devices))


@pytest.mark.parametrize(
    ("solver", "slots", "loop", "energy_j", "rounds"),
    [
        ("alternating", 0, fixed_steps, 3.31, 70.9),
        ("alternating", 0, dynamic_steps, 3.12, 65.6),
        ("alternating", 5, fixed_steps, 1.21, 75.0),
        ("alternating", 5, dynamic_steps, 1.35, 86.2),
        ("global", 0, fixed_steps, 2.55, 47.0),
        ("global", 0, dynamic_steps, 2.53, 48.3),
        ("global", 5, fixed_steps, 1.02, 53.1),
        ("global", 5, dynamic_steps, 1.01, 54.4),
    ],
)
def test_the_four_scenarios_match_an_independent_implementation(solver, slots, loop, energy_j, rounds):
    drives = [loop(Drive(RadioConfig(relay_slots=slots), seed, solver)) for seed in range(10)]
    assert np.mean([drive.energy_j for drive in drives]) == pytest.approx(energy_j, abs=0.0051)
    assert np.mean([len(drive.plans) for drive in drives]) == pytest.approx(rounds, abs=0.11)
    for drive in drives:
        assert (drive.time_s, drive.progress) == pytest.approx((DEADLINE_S, A), rel=1e-9)
        assert not any(plan.late for plan in drive.plans)


@pytest.mark.parametrize("seed", range(120))
def test_every_plan_meets_its_constraints_or_is_late_by_the_least_amount(seed):
    generator = np.random.default_rng(seed)
    links = random_links(seed)
    request = PlanRequest(
        links,
        remaining_progress=10 ** generator.uniform(-2, 1.7),
        remaining_s=10 ** generator.uniform(-0.5, 3) * generator.choice([1, 1, 1, 1, 0, -1]),
        steps_per_halving=generator.uniform(2, 50),
        solver=generator.choice(["global", "alternating"]),
        rounds_left=int(generator.integers(1, 40)) if seed % 2 else None,
        steps=generator.integers(1, 80, len(links.gain_bs)) if seed % 4 >= 2 else None,
    )
    plan = plan_for(request)
    energy_j, time_s = round_cost(
        links, plan.relayed, plan.f_hz, plan.p_w, plan.steps * links.cycles_per_step
    )
    assert time_s == pytest.approx(plan.round_s, rel=1e-9)
    assert (plan.f_hz <= links.devices.f_max_hz).all() and (plan.p_w <= links.devices.p_max_w).all()
    assert plan.relayed.sum() <= links.relay_slots
    assert plan.energy_j == pytest.approx(energy_j.sum(), rel=1e-9)
    assert np.array(charged(links, plan)) == pytest.approx(np.array([energy_j, time_s]), rel=1e-9)
    assert 2 ** (-plan.steps.min() / request.steps_per_halving) <= plan.eta * (1 + 1e-9)
    if request.rounds_left is None:
        assert plan.rounds_left * (1 - plan.eta) >= request.remaining_progress * (1 - 1e-9)
    if not plan.late:
        assert plan.rounds_left * plan.round_s == pytest.approx(request.remaining_s)
    else:
        assert not plan_for(replace(request, remaining_s=plan.shortest_s)).late
        assert plan_for(replace(request, remaining_s=plan.shortest_s * (1 - 1e-6))).late


@pytest.mark.parametrize("seed", range(60))
def test_whole_devices_keep_their_limits_at_the_least_energy_for_their_round(seed):
    links, objective = whole_devices(seed, 20), ("energy", "time")[seed % 2]
    request = PlanRequest(links, 10, 10 ** (seed % 7 / 2 + 1), 20, objective=objective)
    plan, own = plan_for(request), links.devices
    cycles = plan.steps * links.cycles_per_step
    energy_j, time_s = round_cost(links, plan.relayed, plan.f_hz, plan.p_w, cycles)
    assert np.array(charged(links, plan)) == pytest.approx(np.array([energy_j, time_s]), rel=1e-7)
    assert (plan.energy_j, plan.round_s) == pytest.approx((energy_j.sum(), time_s.max()), rel=1e-7)
    assert ((own.f_min_hz <= plan.f_hz) & (plan.f_hz <= own.f_max_hz)).all()
    assert ((own.p_min_w <= plan.p_w) & (plan.p_w <= own.p_max_w)).all()
    snr = (
        np.where(plan.relayed, links.gain_uav, links.gain_bs) * plan.p_w / (links.noise_w * links.band_share)
    )
    assert snr.min() >= links.least_snr * (1 - 1e-9)
    within_s = max(plan.round_s, request.remaining_s / plan.rounds_left * (objective == "energy"))
    searched_j = searched_energy_j(links, plan.relayed, cycles, within_s * (1 + 1e-9))
    assert energy_j == pytest.approx(searched_j, rel=1e-5)


def test_a_whole_device_does_not_stretch_to_its_deadline():
    plan = plan_for(replace(ROAD, links=embedded(ROAD.links), remaining_s=400))
    assert plan.rounds_left * plan.round_s < 40
    assert plan.f_hz == pytest.approx((0.1 / 2e-28) ** (1 / 3))


def test_the_least_time_is_that_of_the_best_round_count():
    request = replace(ROAD, links=embedded(ROAD.links), objective="time")
    plan = plan_for(request)
    each_s = [n * plan_for(replace(request, rounds_left=n)).round_s for n in range(39, 300)]
    assert plan.rounds_left * plan.round_s == pytest.approx(min(each_s))
    assert plan.f_hz.min() < plan.f_hz.max() == 2e9


@pytest.mark.parametrize(("objective", "share"), [("energy", 0.995), ("time", 0.9)])
def test_a_battery_that_can_last_is_made_to(objective, share):
    request = replace(ROAD, links=embedded(ROAD.links), objective=objective, remaining_s=400)

    def spent_j(plan):
        return plan.rounds_left * charged(request.links, plan)[0]

    def cost(plan):
        return plan.rounds_left * (plan.round_s if objective == "time" else plan.energy_j)

    free = plan_for(request)
    limited = with_batteries(request, np.where(np.arange(10) == 9, share * spent_j(free), np.inf))
    plan = plan_for(limited)
    assert plan.served.all() and spent_j(plan)[9] <= share * spent_j(free)[9]
    each = [plan_for(replace(limited, rounds_left=n)) for n in range(39, 120)]
    lasting = [cost(other) for other in each if spent_j(other)[9] <= share * spent_j(free)[9]]
    assert cost(free) < cost(plan) == pytest.approx(min(lasting))


def test_a_battery_that_cannot_last_works_until_it_cannot_pay_for_a_round():
    request = replace(ROAD, links=embedded(ROAD.links))
    round_j = charged(request.links, plan_for(request))[0]
    plan = plan_for(with_batteries(request, round_j * [2, 0.1, *[np.inf] * 8]))
    assert plan.served.tolist() == [True, False, *[True] * 8]


def test_a_late_round_takes_the_round_count_that_ends_soonest():
    late = plan_for(replace(ROAD, remaining_s=1.0))
    each = [plan_for(replace(ROAD, remaining_s=1.0, rounds_left=n)).shortest_s for n in range(39, 400)]
    assert late.late
    assert (late.rounds_left, late.shortest_s) == (39 + np.argmin(each), min(each))


def test_where_the_alternation_cannot_start_the_cheapest_whole_schedule_is_taken():
    tight = replace(ROAD, remaining_s=plan_for(replace(ROAD, remaining_s=0)).shortest_s * 1.005)
    each = [plan_for(replace(tight, rounds_left=n)) for n in range(39, 200)]
    cheapest_j = min(plan.rounds_left * plan.energy_j for plan in each if not plan.late)
    for solver in ("global", "alternating"):
        plan = plan_for(replace(tight, solver=solver))
        assert not plan.late
        assert plan.rounds_left * plan.energy_j == pytest.approx(cheapest_j, rel=0.02)


def test_given_rounds_or_steps_are_kept_and_the_other_follows():
    by_rounds = plan_for(replace(ROAD, remaining_progress=5, steps_per_halving=10, rounds_left=10))
    assert (by_rounds.rounds_left, by_rounds.eta, set(by_rounds.steps)) == (10, 0.5, {10})
    steps = np.arange(20, 30)
    by_steps = plan_for(replace(ROAD, remaining_progress=6, steps_per_halving=10, steps=steps))
    assert (by_steps.rounds_left, by_steps.eta, list(by_steps.steps)) == (8, 0.25, list(steps))
    too_few = plan_for(replace(ROAD, rounds_left=3))
    assert (too_few.rounds_left, too_few.eta) == (3, plan_for(ROAD).eta)


def test_an_upload_alone_spreads_over_the_whole_round():
    upload = replace(ROAD, remaining_s=2.0, rounds_left=1, steps=np.zeros(10, dtype=int))
    plan = plan_for(upload)
    assert charged(ROAD.links, plan)[1] == pytest.approx(2.0, rel=1e-6)
    with pytest.raises(FedlarkError, match="needs rounds_left"):
        plan_for(replace(upload, rounds_left=None))


@pytest.mark.filterwarnings("error")
def test_nodes_without_a_route_sit_out_and_the_rest_are_planned_as_if_alone():
    radio = RadioConfig(relay_slots=1)
    good, deaf, outage = Csi(1e-12, 1e-11), Csi(0, 0), Csi(1e-15, 1e-15)
    reports = [None, good, deaf, Csi(0, 1e-12), outage, Csi(0, 2e-12)]
    links = links_of(reports, radio, 3e5, 1e6)
    plan = plan_for(replace(ROAD, links=links))
    alone = plan_for(replace(ROAD, links=links_of([good, reports[5]], radio, 3e5, 1e6)))
    assert np.flatnonzero(plan.served).tolist() == [1, 5]
    assert np.flatnonzero(plan.relayed).tolist() == [5]
    assert [plan.setting(1), plan.setting(5)] == [alone.setting(0), alone.setting(1)]
    assert not np.array([plan.steps, *charged(links, plan)])[:, ~plan.served].any()


def test_with_nobody_to_serve_time_passes_and_nothing_is_gained():
    plan = plan_for(replace(ROAD, links=links_of([None, None], RADIO, 3e5, 1e6), rounds_left=8))
    assert (plan.eta, plan.energy_j, plan.round_s, plan.served.any()) == (1, 0, 5, False)


@pytest.mark.parametrize("seed", range(20))
def test_band_shares_keep_the_total_and_the_deadline_and_never_cost_more(seed):
    request = PlanRequest((whole_devices if seed % 2 else random_links)(seed), 10, 5.0 * (1 + seed) ** 2, 20)
    equal, shared = plan_for(request), plan_for(replace(request, share_band=True))
    energy_j, time_s = charged(request.links, shared)
    assert shared.band_share.sum() == pytest.approx(request.links.band_share.sum())
    assert time_s.max() <= shared.round_s * (1 + 1e-9)
    assert energy_j.sum() == pytest.approx(shared.energy_j)
    assert shared.energy_j <= equal.energy_j


def test_two_nodes_share_the_band_as_a_direct_search_does():
    links = links_of([Csi(1e-13), Csi(1e-11)], RADIO, 3e5, 1e6)
    plan = plan_for(PlanRequest(links, 1, 0.5, 10, rounds_left=1, steps=np.array([20, 20]), share_band=True))

    def energy_j(first):
        share = np.array([first, 2 - first])
        split = replace(links, band_share=share, gain_uav=links.gain_bs)
        return searched_energy_j(split, False, 2e7, 0.5).sum()

    best = minimize_scalar(energy_j, bounds=(0.8, 1.85))
    assert plan.energy_j == pytest.approx(best.fun, rel=1e-4)
    assert plan.band_share[0] == pytest.approx(best.x, rel=0.01)


WHERE_M = positions(names(), 0.0, RADIO, seed=0)


@pytest.mark.parametrize("reach_m", [15.0, 200.0, math.inf])
def test_the_uav_moves_within_reach_to_a_cheaper_site(reach_m):
    plan = plan_for(replace(ROAD, placement=Placement(WHERE_M, RADIO.uav_position_m, reach_m, (190, 200))))
    assert math.dist(plan.uav_m, (190, 200, 100)) <= reach_m * (1 + 1e-9)
    assert plan.gain_uav == pytest.approx(relay_gain(WHERE_M, plan.uav_m), rel=1e-9, abs=0)
    assert charged(ROAD.links, plan)[0].sum() == pytest.approx(plan.energy_j)
    still = plan_for(replace(ROAD, links=road_links(RadioConfig(uav_position_m=(190, 200, 100)), seed=0)))
    assert plan.rounds_left * plan.energy_j < still.rounds_left * still.energy_j


def test_the_uav_goes_above_a_lone_node_and_holds_still_for_a_hidden_one():
    where_m = np.array([[500.0, 400.0], [np.nan, np.nan]])
    placement = Placement(where_m, RADIO.uav_position_m, math.inf)
    for hidden, site_m in ((None, (500, 400, 100)), (Csi(1e-13, 1e-12), RADIO.uav_position_m)):
        links = links_of([Csi(1e-13, 1e-12), hidden], RADIO, 3e5, 1e6)
        assert plan_for(replace(ROAD, links=links, placement=placement)).uav_m == pytest.approx(site_m, abs=5)
