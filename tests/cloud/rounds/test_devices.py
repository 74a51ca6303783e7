"""Whole devices: the bill, written out by hand from every message that passed."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from fedlark_core.config.build import build_config
from fedlark_core.config.devices import DevicesConfig
from fedlark_core.errors import FedlarkError
from fedlark_core.radio.csi import Csi
from fedlark_core.radio.devices import fleet_devices
from fedlark_edge.csi.sources import open_channel
from support.engine import Rig

GAIN = 1e-12
STILL = {"channel": open_channel(lambda node, time_s: Csi(GAIN))}
NODES = [f"link{index:02}" for index in range(5)]


def seconds(size_bytes, p_w):
    return 8 * size_bytes / (1e6 * math.log2(1 + GAIN * p_w / 4e-15))


@pytest.fixture(scope="module")
def embedded(tmp_path_factory):
    rig = Rig(tmp_path_factory.mktemp("embedded"), {"methods": ["fedavg", "fedadam"]}, **STILL)
    return rig, rig.run()


def test_every_message_and_every_pass_is_charged(embedded):
    rig, result = embedded
    plan = rig.rounds()[0].plan
    f_hz, p_w = plan.f["link00"], plan.p["link00"]
    parts, told, sent = Counter(), set(), Counter()
    for order, reply in rig.exchanges:
        if order.method == "fedavg":
            received = len(order.task_json) + len(order.payload)
            received += len(order.context) * (reply.node not in told)
            told |= {reply.node} if order.context else set()
            own_w = 0.1 if order.task_kind == "ReportChannel" else p_w
            parts["uplink"] += (own_w / 0.35 + 0.1) * seconds(reply.size_bytes, own_w)
            parts["downlink"] += 0.1 * seconds(received, 1.0)
            parts["compute"] += reply.flops / 2 * (1e-28 * f_hz**2 + 0.1 / f_hz)
            sent.update(up=reply.size_bytes, down=received)
    fedavg = result.methods["fedavg"]
    assert fedavg.energy_parts_j == pytest.approx(dict(parts), rel=1e-6)
    assert fedavg.energy_j == pytest.approx(sum(parts.values()), rel=1e-6)
    assert (fedavg.uplink_bytes + fedavg.other_bytes, fedavg.downlink_bytes) == (sent["up"], sent["down"])
    assert {order.task_kind for order, _ in rig.exchanges} > {"ReportChannel", "count_values", "Evaluate"}


def test_flops_are_those_of_the_passes_made(embedded):
    rig, result = embedded
    inputs = rig.model().encoding.inputs
    forward, backward = 2 * (inputs * 8 + 8 * 2), 2 * (inputs * 8 + 2 * 8 * 2)
    for _, reply in rig.training(1):
        own = result.nodes[reply.node]
        assert reply.flops == own.train_rows * (forward + backward) + own.validation_rows * forward


def test_rounds_and_nodes_add_up_to_each_method(embedded):
    rig, result = embedded
    for name, method in result.methods.items():
        records = [record for record in rig.rounds() if record.method == name]
        for figure in ("energy_j", "time_s", "uplink_bytes", "other_bytes", "downlink_bytes", "uav_energy_j"):
            assert sum(getattr(record, figure) for record in records) == pytest.approx(
                getattr(method, figure)
            )
        assert sum(method.node_energy_j.values()) == pytest.approx(method.energy_j)
        assert method.time_s < 1


def test_shared_stages_are_charged_once_to_each_method_that_uses_them(tmp_path):
    settings = {"methods": ["kd-smote", "tf-kd", "dp-fed", "ensemble"], "teacher.max_steps": 5}
    rig = Rig(tmp_path, settings)
    for name, method in rig.run().methods.items():
        spent_j = [record.energy_j for record in rig.rounds() if record.method == name]
        assert min(spent_j) > 0 and sum(spent_j) == pytest.approx(method.energy_j)


def test_a_larger_model_costs_more_to_compute_unless_cycles_are_given(tmp_path):
    def compute_j(name, **settings):
        runs = (Rig(tmp_path / f"{name}{n}", {**settings, "model.hidden": n}) for n in ([4], [256, 256]))
        return [rig.run().methods["fedavg"].energy_parts_j["compute"] for rig in runs]

    small, large = compute_j("counted")
    assert large > 1000 * small
    small, large = compute_j("given", planning={"cycles_per_row": 1e4})
    assert large == pytest.approx(small)


def test_the_uav_is_reported_apart(tmp_path):
    with_uav = Rig(tmp_path / "with").run().methods["fedavg"]
    assert with_uav.uav_energy_j == pytest.approx(168 * with_uav.time_s) and with_uav.energy_j < 1
    assert Rig(tmp_path / "without", {"radio.relay_slots": 0}).run().methods["fedavg"].uav_energy_j == 0


def test_the_shortest_deadline_that_is_named_is_kept_with_the_statistics_and_scores(tmp_path):
    settings = {"model.hidden": [100, 100], "rounds": 6}
    with pytest.raises(FedlarkError, match="shortest feasible deadline") as caught:
        Rig(tmp_path / "a", {**settings, "deadline_s": 0.01}, **STILL).run()
    shortest_s = float(str(caught.value).split()[-2])
    tight = Rig(tmp_path / "b", {**settings, "deadline_s": shortest_s}, **STILL).run().methods["fedavg"]
    free = Rig(tmp_path / "c", settings, **STILL).run().methods["fedavg"]
    assert 0.85 * shortest_s < tight.time_s <= shortest_s < free.time_s and tight.energy_j > free.energy_j


def test_the_time_objective_ends_sooner_on_more_energy(tmp_path):
    thrifty, hurried = (
        Rig(tmp_path / goal, {"planning.objective": goal}).run().methods["fedavg"]
        for goal in ("energy", "time")
    )
    assert hurried.time_s < 0.9 * thrifty.time_s and hurried.energy_j > thrifty.energy_j


def devices_of(settings, nodes=NODES, **declared):
    return fleet_devices(build_config("frames", settings), {node: declared.get(node, {}) for node in nodes})


def test_mixed_spreads_speed_and_power_tenfold():
    mixed = devices_of({"devices": "mixed"}, [f"n{index}" for index in range(100)])
    assert (mixed.f_max_hz.min(), mixed.f_max_hz.max()) == pytest.approx((2e8, 2e9))
    assert (
        mixed.p_max_w == pytest.approx(mixed.f_max_hz / 2e10)
        and (mixed.f_min_hz == mixed.f_max_hz / 10).all()
    )
    assert abs(np.corrcoef(np.arange(100), mixed.f_max_hz)[0, 1]) < 0.3


def test_values_are_set_for_all_by_list_or_by_id_and_an_edges_own_stand():
    settings = {"static_w": 0.5, "f_max_hz": [1e9, 2e9, 3e9], "f_min_hz": 9e8, "p_max_w": {"b.1": 0.2}}
    found = devices_of({"devices": settings}, ["a", "b.1", "c"], c={"f_max_hz": 5e8})
    assert (list(found.static_w), list(found.p_max_w)) == ([0.5] * 3, [0.1, 0.2, 0.1])
    assert (list(found.f_min_hz), list(found.f_max_hz)) == ([9e8, 9e8, 5e8], [1e9, 2e9, 5e8])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"devices": "phone"}, "'published', 'embedded' or 'mixed'"),
        ({"devices.efficiency": 35}, "35 is outside the range of efficiency"),
        ({"devices.p_max_w": [0.1, 0.2]}, "lists 2 values for 5 nodes"),
        ({"devices.p_max_w.link7": 0.2}, "names 'link7', but the nodes have ids such as 'link00'"),
        ({"devices.link00.p_max_w": 0.2}, "devices.p_max_w.NODE"),
        ({"devices.f_min_hz": 3e9}, "above its f_max_hz"),
    ],
)
def test_a_bad_device_is_named(settings, cause):
    with pytest.raises(FedlarkError, match=cause):
        devices_of(settings)


def test_what_an_edge_declares_bounds_its_plans(tmp_path):
    hardware = DevicesConfig(f_max_hz={"link01": 3e8}, p_max_w=0.02)
    rig = Rig(tmp_path, {"planning.objective": "time", "devices.p_max_w": 1}, hardware=hardware, **STILL)
    assert rig.run().nodes["link01"].device == {"f_max_hz": 3e8, "p_max_w": 0.02}
    for record in rig.rounds():
        assert record.plan.f["link01"] <= 3e8 and max(record.plan.p.values()) == pytest.approx(0.02)


@pytest.mark.parametrize("method", ["fedavg", "fedbuff"])
def test_a_node_stops_before_its_battery_is_flat_and_is_still_scored(tmp_path, method):
    settings = {"methods": [method], "rounds": 30, "model.hidden": [100, 100]}
    limited = Rig(tmp_path / "one", {**settings, "devices.battery_j.link02": 0.15}, **STILL).run()
    spent_j = limited.methods[method].node_energy_j
    assert 0.1 < spent_j["link02"] <= 0.15 < spent_j["link03"] / 2
    assert (
        "battery" in limited.methods[method].dropped["link02"] and "link02" in limited.methods[method].nodes
    )
    flat = Rig(tmp_path / "all", {**settings, "devices.battery_j": 0.15}, **STILL).run()
    assert any("the batteries were flat" in note for note in flat.notes)
    everyone = flat.methods[method]
    assert 3 < everyone.rounds < 15 and max(everyone.node_energy_j.values()) <= 0.15


@pytest.mark.parametrize("method", ["fedavg", "fedbuff"])
def test_a_method_that_no_battery_can_start_is_refused(tmp_path, method):
    with pytest.raises(FedlarkError, match="no node's battery can pay"):
        Rig(tmp_path, {"methods": [method], "devices.battery_j": 1e-4}).run()


def test_lost_packets_cost_what_the_planner_expects_and_all_methods_lose_the_same(tmp_path):
    settings = {"methods": ["fedavg", "fedprox"], "model.hidden": [100, 100], "rounds": 10}
    clean = Rig(tmp_path / "clean", settings, **STILL).run().methods["fedavg"]
    rig = Rig(tmp_path / "lossy", {**settings, "radio.packet_errors": True}, **STILL)
    lossy, other = rig.run().methods.values()
    snr, rates = GAIN * rig.rounds()[1].plan.p["link00"] / 4e-15, np.linspace(0.01, 8, 10_000)
    arrives = np.exp(-(2**rates - 1) / snr)
    share = arrives[np.argmax(rates * arrives)]
    assert lossy.resent_bytes / (lossy.uplink_bytes + lossy.other_bytes) == pytest.approx(
        1 / share - 1, rel=0.1
    )
    assert lossy.resent_bytes == pytest.approx(other.resent_bytes, rel=1e-4) and clean.resent_bytes == 0
    assert (
        lossy.energy_parts_j["uplink"] > 1.5 * clean.energy_parts_j["uplink"] and lossy.time_s > clean.time_s
    )
    assert len({record.time_s for record in rig.rounds()}) > 8


@pytest.mark.parametrize("seed", range(3))
def test_a_tight_deadline_is_met_though_packets_are_lost(tmp_path, seed):
    settings = {"devices": "published", "radio.packet_errors": True, "model.hidden": [100, 100], "rounds": 10}
    fedavg = Rig(tmp_path, {**settings, "deadline_s": 5, "seed": seed}, **STILL).run().methods["fedavg"]
    assert 4.5 < fedavg.time_s <= 5


def test_path_loss_is_settable(tmp_path):
    steeper = {"radio.direct_exponent": 3.0, "radio.carrier_hz": 1e9, "radio.relay_gain": 2e-5}
    rigs = (
        Rig(tmp_path / "usual", {"devices": "published"}),
        Rig(tmp_path / "set", {"devices": "published", **steeper}),
    )
    usual, found = ((rig.run(), rig.rounds()[0].channel)[1] for rig in rigs)
    for node, place_m in found.position_m.items():
        expected = 3 * (0.3 / (4 * math.pi * math.dist(place_m, (0, -500)))) ** 3
        assert found.gain_bs[node] == pytest.approx(expected, rel=1e-9, abs=0)
        assert found.gain_uav[node] / usual.gain_uav[node] == pytest.approx(2)


def test_a_node_that_claims_absurd_flops_is_left_out(tmp_path):
    def boast(order, reply):
        return replace(reply, flops=1e18) if (order.task_kind, reply.node) == ("Train", "link01") else reply

    fedavg = Rig(tmp_path, meddle=boast).run().methods["fedavg"]
    assert "FLOPs" in fedavg.dropped["link01"] and fedavg.time_s < 1
