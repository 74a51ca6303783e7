import numpy as np
import pytest
from scipy import stats

from fedlark_core.config.radio import RadioConfig
from fedlark_core.radio.channel import direct_gain, fades, relay_gain
from fedlark_core.radio.mobility import positions
from support.planning import CASES

RADIO = RadioConfig()
NODES = [f"car-{index}" for index in range(2000)]


def polar(time_s, nodes=NODES, seed=0):
    """Distance from the junction, and bearing."""
    x_m, y_m = (positions(nodes, time_s, RADIO, seed) - RADIO.junction_m).T
    return np.hypot(x_m, y_m), np.degrees(np.arctan2(y_m, x_m)).round(2)


def test_the_solved_instances_gains_are_those_of_points_on_the_road():
    bearing = np.radians(RADIO.arm_bearings_deg)
    road_m = np.arange(0, 820, 0.1)[:, None, None] * np.stack([np.cos(bearing), np.sin(bearing)], axis=1)
    road_m = road_m.reshape(-1, 2) + RADIO.junction_m
    ours = np.array([direct_gain(road_m, RADIO.bs_position_m), relay_gain(road_m, RADIO.uav_position_m)]).T
    for theirs in zip(CASES["k20"]["input"]["gain_bs"], CASES["k20"]["input"]["gain_uav"], strict=True):
        assert np.abs(ours / theirs - 1).max(axis=1).min() < 2e-3


@pytest.mark.parametrize("nodes", [NODES, [f"{index}x" for index in range(2000)]])
def test_vehicles_start_evenly_on_the_arms_and_leave_by_another(nodes):
    start_m, entry = polar(0.0, nodes)
    assert stats.kstest(start_m, stats.uniform(200, 620).cdf).pvalue > 0.001
    assert polar(10.0, nodes)[0] == pytest.approx(start_m - 110)
    later_m, leaving = polar(80.0, nodes)
    assert later_m == pytest.approx(880 - start_m)
    trips, counts = np.unique([entry, leaving], axis=1, return_counts=True)
    assert set(entry) == set(RADIO.arm_bearings_deg) and trips.shape[1] == 12 and (entry != leaving).all()
    assert stats.chisquare(counts).pvalue > 0.001


def test_vehicles_turn_round_at_the_end_of_an_arm():
    track_m = np.array([positions(NODES[:20], time_s, RADIO, 0) for time_s in range(700)])
    reach_m = np.linalg.norm(track_m - RADIO.junction_m, axis=2).max(axis=0)
    assert ((reach_m > 809) & (reach_m <= 820)).all()
    assert np.linalg.norm(np.diff(track_m, axis=0), axis=2).max() == pytest.approx(11)


def test_a_node_s_position_and_fade_depend_on_the_seed_but_not_on_its_company():
    radio = RadioConfig(fading="rayleigh")
    for model in (positions, lambda *given: fades(*given).T):
        alone = model(["car-7"], 3.0, radio, 1)[0]
        assert (model(NODES, 3.0, radio, 1)[7] == alone).all()
        assert (model(["car-7"], 3.0, radio, 2)[0] != alone).all()


@pytest.mark.parametrize(("fading", "k_factor"), [("rayleigh", 0), ("rician", 10)])
def test_fades_follow_their_distribution_and_last_one_block(fading, k_factor):
    radio = RadioConfig(fading=fading)
    power = fades(NODES, 0.2, radio, 0)
    amplitude = stats.rice((2 * k_factor) ** 0.5, scale=(2 * k_factor + 2) ** -0.5)
    assert stats.kstest(np.sqrt(power.ravel()), amplitude.cdf).pvalue > 0.001
    assert (fades(NODES, 0.9, radio, 0) == power).all()
    assert np.abs(np.corrcoef([*power, *fades(NODES, 1.1, radio, 0)]) - np.eye(4)).max() < 0.1
