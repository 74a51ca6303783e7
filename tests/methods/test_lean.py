import numpy as np
import pytest

from fedlark_cloud.rounds.run import StoppedError
from fedlark_core.config.build import build_config
from fedlark_core.errors import FedlarkError
from fedlark_core.radio.csi import Csi
from fedlark_edge.csi.sources import open_channel
from support.vehicles import RoadRig

LEAN = {"methods": ["lean"], "data.nodes": 5, "lean.target_loss": 0.3}


def run_lean(folder, changes=None, **options):
    rig = RoadRig(folder, {**LEAN, **(changes or {})}, **options)
    result = rig.run()
    return rig, result.methods["lean"], result


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return run_lean(tmp_path_factory.mktemp("plain"))


def test_it_stops_in_the_round_that_reaches_the_target(plain):
    rig, lean, _ = plain
    losses = [record.metrics["loss"] for record in rig.rounds()]
    assert losses == sorted(losses, reverse=True)
    assert losses[-2] > 0.3 >= losses[-1] == pytest.approx(lean.train_loss)
    assert 20 < lean.time_s <= 40


def test_every_upload_and_loss_report_is_charged(plain):
    rig, _, _ = plain
    for record in rig.rounds():
        plan, energy_j = record.plan, 0
        for order, reply in rig.exchanges:
            if order.round == record.round and order.task_kind != "ReportChannel":
                node = reply.node
                gain = (record.channel.gain_uav if plan.x[node] else record.channel.gain_bs)[node]
                airtime_s = 8 * reply.size_bytes / (1e6 * np.log2(1 + gain * plan.p[node] / 4e-15))
                energy_j += plan.p[node] * airtime_s + 1e-28 * 1.5e4 * reply.rows * plan.f[node] ** 2
        assert record.energy_j == pytest.approx(energy_j, rel=1e-9)
    first = [
        (o.task_kind, r.rows) for o, r in rig.exchanges if o.round == 1 and r.node == "vehicle00" and r.rows
    ]
    assert first == [("Train", 10 * 138), ("MeasureFit", 3 * 138)]


def test_by_default_it_matches_the_reference_whose_cost_is_not_its_own(tmp_path):
    settings = {"methods": ["lean", "bs-uav-dyni"], "lean.target_loss": None, "planning.progress": 10}
    rig, lean, result = run_lean(tmp_path, {**settings, "deadline_s": 10})
    reference = result.methods["bs-uav-dyni"]
    assert lean.train_loss <= lean.details["target_loss"] == pytest.approx(reference.train_loss)
    for name, method in result.methods.items():
        assert method.energy_j == pytest.approx(sum(r.energy_j for r in rig.rounds() if r.method == name))
    assert lean.energy_j < reference.energy_j / 7


def test_it_stops_at_a_target_accuracy(tmp_path):
    rig, lean, _ = run_lean(tmp_path, {"lean.target_loss": None, "lean.target_accuracy": 0.95})
    assert rig.rounds()[-2].metrics["accuracy"] < 0.95 <= lean.details["train_accuracy"]


def test_two_targets_are_refused():
    with pytest.raises(FedlarkError, match="not both"):
        build_config("vehicles", {"lean.target_loss": 0.1, "lean.target_accuracy": 0.9})


def test_it_backs_off_from_a_step_that_is_far_too_long(tmp_path):
    rig, lean, _ = run_lean(tmp_path, {"recipe.learning_rate": 100, "data.nodes": 10})
    steps = [record.metrics["step_size"] for record in rig.rounds()]
    assert steps[:2] == [100, 25]
    assert lean.train_loss <= 0.3


def test_it_lengthens_a_step_that_is_far_too_short(tmp_path):
    rig, lean, _ = run_lean(tmp_path, {"recipe.learning_rate": 1e-4})
    assert rig.rounds()[-1].metrics["step_size"] > 0.01
    assert lean.train_loss <= 0.3
    assert not lean.missed_deadline


def test_when_the_channel_collapses_it_keeps_the_deadline_and_says_what_it_missed(tmp_path):
    channel = open_channel(lambda node, time_s: Csi(1e-10 if time_s < 0.1 else 5e-15, 0))
    rig, lean, result = run_lean(tmp_path, {"deadline_s": 1, "lean.update_bits": None}, channel=channel)
    assert any(record.late for record in rig.rounds())
    assert lean.time_s <= 1
    assert not lean.details["reached_target"]
    assert any("did not reach its target" in note for note in result.notes)


def test_it_keeps_rounds_open_for_a_vehicle_that_is_out_of_reach(tmp_path):
    channel = open_channel(lambda node, time_s: None if node == "vehicle01" else Csi(1e-12, 0))
    rig, lean, _ = run_lean(tmp_path, channel=channel)
    assert all("vehicle01" in record.dropped for record in rig.rounds())
    assert rig.rounds()[-2].metrics["loss"] <= 0.3
    assert 36 < lean.time_s <= 40


def test_a_run_stopped_within_a_round_resumes_to_the_same_model(plain, tmp_path):
    def stop_once(order, reply):
        if order.task_kind == "MeasureFit" and order.round == 4:
            rig.stop.set()
        return reply

    rig = RoadRig(tmp_path, LEAN, stop_once)
    with pytest.raises(StoppedError):
        rig.run()
    rig.meddle = None
    rig.stop.clear()
    assert rig.run().methods["lean"].energy_j == plain[1].energy_j
    assert np.array_equal(rig.weights("lean"), plain[0].weights("lean"))


def test_the_uav_moves_no_faster_than_it_may_and_saves_energy(tmp_path):
    fleet = {"radio.uav_position_m": [700, 700, 100], "lean.target_loss": 0.6}
    _, hovering, _ = run_lean(tmp_path / "still", fleet)
    rig, moving, _ = run_lean(tmp_path / "moving", {**fleet, "lean.uav_speed_m_s": 15})
    places_m = np.array([(700, 700, 100), *(record.plan.uav_m for record in rig.rounds())])
    reach_m = 15 * np.array([0, *(record.time_s for record in rig.rounds()[:-1])])
    assert (np.linalg.norm(np.diff(places_m, axis=0), axis=1) <= reach_m + 1e-6).all()
    assert moving.energy_j < hovering.energy_j


def test_band_shares_save_energy_where_the_band_is_scarce(tmp_path):
    narrow = {"radio.bandwidth_hz": 2000, "lean.target_loss": 0.6}
    _, equal, _ = run_lean(tmp_path / "equal", narrow)
    _, by_need, _ = run_lean(tmp_path / "shared", {**narrow, "lean.share_band": True})
    assert by_need.energy_j < equal.energy_j
