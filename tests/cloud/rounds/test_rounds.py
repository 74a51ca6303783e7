"""Plans set the work, and the bill follows from the plan, the channel and the bytes sent."""

import math
import re

import pytest

from fedlark_core.errors import FedlarkError
from fedlark_core.radio.csi import Csi
from fedlark_core.tasks.basic import ChannelReport, read_reports
from fedlark_core.wire.messages import Reading
from fedlark_edge.csi.sources import open_channel
from support.engine import Rig

FREE = {"rounds": None, "local_epochs": None, "planning.progress": 3}


def by_hand(rig, record, bits=None):
    config, plan, costs = rig.config, record.plan, []
    for _, reply in rig.training(record.round):
        node, radio = reply.node, config.radio
        gain = (record.channel.gain_uav if plan.x[node] else record.channel.gain_bs)[node]
        rate = radio.bandwidth_hz * math.log2(1 + plan.p[node] * gain / radio.noise_w)
        airtime = (bits or 8 * len(reply.payload)) / rate
        cycles = reply.rows * config.planning.cycles_per_row
        energy = plan.p[node] * airtime + radio.kappa * cycles * plan.f[node] ** 2
        costs.append((energy, airtime + cycles / plan.f[node]))
    return sum(energy for energy, _ in costs), max(time for _, time in costs)


@pytest.mark.parametrize("bits", [None, 300_000])
def test_published_devices_are_charged_radiated_and_dynamic_energy(tmp_path, bits):
    rig = Rig(tmp_path, {"devices": "published", "payload_bits": bits, "radio.relay_slots": 2})
    fedavg = rig.run().methods["fedavg"]
    records = rig.rounds()
    assert [record.round for record in records] == [1, 2, 3]
    for record in records:
        assert (record.energy_j, record.time_s) == pytest.approx(by_hand(rig, record, bits))
        assert sum(record.plan.x.values()) <= 2
    assert fedavg.energy_j == pytest.approx(sum(record.energy_j for record in records))
    assert fedavg.time_s == pytest.approx(sum(record.time_s for record in records))
    assert fedavg.uplink_bytes == sum(len(reply.payload) for n in (1, 2, 3) for _, reply in rig.training(n))
    assert records[0].channel.gain_bs != records[2].channel.gain_bs


def test_the_optimizer_chooses_steps_and_rounds_that_reach_the_target_in_time(tmp_path):
    told = []
    settings = {**FREE, "devices": "published", "deadline_s": 2, "recipe.batch_rows": 1}
    rig = Rig(tmp_path, settings, on_setting=lambda node, setting: told.append(setting.steps))
    fedavg = rig.run().methods["fedavg"]
    records = rig.rounds()
    assert sum(1 - record.plan.eta for record in records) == pytest.approx(3)
    assert fedavg.time_s == pytest.approx(2) and not fedavg.missed_deadline
    for record in records:
        assert record.plan.steps == math.ceil(
            rig.config.planning.steps_per_halving * -math.log2(record.plan.eta)
        )
        assert {reply.rows for _, reply in rig.training(record.round)} == {record.plan.steps}
    assert told == [record.plan.steps for record in records for _ in range(5)]


def test_local_epochs_are_passes_over_each_nodes_own_rows(tmp_path):
    rig = Rig(tmp_path, {"local_epochs": 2})
    result = rig.run()
    assert {r.node: r.rows for _, r in rig.training(1)} == {
        n: 2 * s.train_rows for n, s in result.nodes.items()
    }


def test_participation_draws_other_nodes_each_round(tmp_path):
    rig = Rig(tmp_path, {"participation": 0.4, "rounds": 6})
    assert len(rig.run().methods["fedavg"].nodes) == 5
    drawn = [frozenset(record.plan.f) for record in rig.rounds()]
    assert {len(nodes) for nodes in drawn} == {2} and len(set(drawn)) > 1


def test_an_infeasible_deadline_names_the_shortest_feasible_one_before_training(tmp_path):
    settings = {"methods": ["local", "fedavg"], "devices": "published", "radio.speed_m_s": 0}
    rig = Rig(tmp_path / "a", {**settings, "deadline_s": 1e-4})
    with pytest.raises(FedlarkError, match="shortest feasible deadline") as caught:
        rig.run()
    assert not rig.rounds() and rig.runs.record(rig.record.id).state == "failed"
    shortest_s = float(re.search(r"is ([\d.e-]+) s", str(caught.value))[1])
    result = Rig(tmp_path / "b", {**settings, "deadline_s": shortest_s}).run()
    assert not any(method.missed_deadline for method in result.methods.values())
    assert list(result.methods) == settings["methods"]
    rig = Rig(tmp_path / "c", {**settings, "deadline_s": 0.99 * shortest_s})
    result = rig.run()
    assert list(result.refused) == ["local"] and "infeasible" in result.refused["local"]
    assert {record.method for record in rig.rounds()} == set(result.methods) == {"fedavg"}


def test_with_no_deadline_set_heavy_work_gets_the_time_it_needs(tmp_path):
    fedavg = Rig(tmp_path, {"payload_bits": 1e8, "radio.speed_m_s": 0}).run().methods["fedavg"]
    assert fedavg.deadline_s > 20 and not fedavg.missed_deadline


def test_a_node_without_a_route_or_a_report_sits_out_by_name(tmp_path):
    rig = Rig(tmp_path / "probe")
    first, second, *_ = rig.open(Reading(data=rig.config.data), None).nodes

    def measure(node, time_s):
        return {first: Csi(0.0), second: None}.get(node, Csi(1e-12))

    rig = Rig(tmp_path / "run", channel=open_channel(measure))
    assert set(rig.run().methods["fedavg"].dropped) == {first, second}
    for record in rig.rounds():
        assert len(record.plan.f) == 3
        assert "no route" in record.dropped[first] and "channel state" in record.dropped[second]


@pytest.mark.parametrize("opted_in", [False, True])
def test_a_real_position_leaves_only_if_the_operator_opts_in(tmp_path, opted_in):
    channel = open_channel(lambda node, time_s: Csi(1e-12, position_m=(12345.5, 6.0)))
    rig = Rig(tmp_path, channel=channel, share_position=opted_in)
    rig.run()
    reports = [reply.facts_json for order, reply in rig.exchanges if order.task_kind == "ReportChannel"]
    assert (12345.5 in read_reports(map(ChannelReport.model_validate_json, reports))) == opted_in
