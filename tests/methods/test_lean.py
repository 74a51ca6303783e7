from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import fedlark
from fedlark_cloud.rounds.run import StoppedError
from fedlark_core.config.build import build_config
from fedlark_core.errors import FedlarkError
from fedlark_core.radio.csi import Csi
from fedlark_edge.csi.sources import open_channel
from fedlark_methods.built_in.lean import method, pacing
from support.engine import Rig
from support.tables import frames_table
from support.vehicles import RoadRig

LEAN = {"methods": ["lean"], "data.nodes": 5, "lean.target_loss": 0.15}
TABLES = {"methods": ["lean"], "rounds": None, "local_epochs": None, "model.hidden": [16]}


def run_lean(folder, changes=None, **options):
    rig = RoadRig(folder, {**LEAN, **(changes or {})}, **options)
    result = rig.run()
    return rig, result.methods["lean"], result


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return run_lean(tmp_path_factory.mktemp("plain"))


def fleet_rig(folder, changes=None, meddle=None):
    channel = open_channel(lambda node, time_s: Csi(1e-13 * (1 + int(node[4:]))))
    return Rig(folder, {**TABLES, "data.nodes": 40, **(changes or {})}, meddle, channel=channel)


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    rig = fleet_rig(tmp_path_factory.mktemp("fleet"))
    return rig, rig.run().methods["lean"]


def test_with_a_target_it_ends_with_the_first_model_that_meets_it(plain):
    rig, lean, _ = plain
    losses = [record.metrics["loss"] for record in rig.rounds()]
    assert losses[-2] > 0.15 >= losses[-1] == pytest.approx(lean.train_loss)
    assert lean.details["reached_target"] and lean.time_s <= 40


def test_it_stops_at_a_target_accuracy(tmp_path):
    rig, lean, _ = run_lean(tmp_path, {"lean.target_loss": None, "lean.target_accuracy": 0.97})
    assert rig.rounds()[-2].metrics["accuracy"] < 0.97 <= lean.details["train_accuracy"]


def test_on_tables_it_matches_fedavg_on_a_small_share_of_the_energy(tmp_path):
    settings = {
        **TABLES,
        "methods": ["fedavg", "lean"],
        "model.hidden": [50, 50],
        "data.nodes": 8,
        "data.rows": 2000,
    }
    fedavg, lean = Rig(tmp_path, settings).run().methods.values()
    assert lean.edge_accuracy > fedavg.edge_accuracy - 0.01 and lean.energy_j < fedavg.energy_j / 20


def test_no_test_row_steers_it():
    def model(spoil):
        tables = {f"n{seed}": frames_table(400, seed=seed) for seed in range(3)}
        for table in tables.values():
            table.loc[200:, "error"] = spoil(table.loc[200:, "error"])
        return fedlark.run(data=tables, settings=TABLES).predictor(method="lean").model.weights

    np.testing.assert_array_equal(model(lambda labels: labels), model(lambda labels: 1 - labels))


def test_a_large_fleet_takes_turns_without_the_weakest_channels_and_all_are_scored(fleet):
    rig, lean = fleet
    assert len(lean.nodes) == 40
    assert {len(record.plan.f) for record in rig.rounds()} == {12}
    turns = Counter(node for record in rig.rounds() for node in record.plan.f)
    assert sorted(turns) == [f"link{number}" for number in range(10, 40)]
    assert max(turns.values()) - min(turns.values()) <= 1
    assert sum(order.task_kind == "ReportChannel" and order.round == 2 for order, _ in rig.exchanges) == 12


def test_a_small_cohort_trains_in_every_round(tmp_path):
    rig = fleet_rig(tmp_path, {"lean.nodes": 15})
    rig.run()
    [cohort] = {tuple(record.plan.f) for record in rig.rounds()}
    assert len(cohort) == 15 and min(cohort) >= "link10"


def test_turns_back_off_from_a_step_that_is_far_too_long(fleet, tmp_path, monkeypatch):
    monkeypatch.setattr(method, "_STEP_SIZE", 100)
    monkeypatch.setattr(method, "_LONGEST_STEP", 10)
    rig = fleet_rig(tmp_path)
    assert rig.run().methods["lean"].log_loss < 1.1 * fleet[1].log_loss
    assert rig.rounds()[-1].metrics["step_size"] < 2


def test_turns_resume_to_the_same_model(fleet, tmp_path):
    def stop_once(order, reply):
        if order.task_kind == "lean_step" and order.round == 5:
            rig.stop.set()
        return reply

    rig = fleet_rig(tmp_path, meddle=stop_once)
    with pytest.raises(StoppedError):
        rig.run()
    rig.meddle = None
    rig.stop.clear()
    rig.run()
    assert np.array_equal(rig.weights("lean"), fleet[0].weights("lean"))


@pytest.mark.parametrize(("fall_a_round", "has_settled"), [(0.001, True), (0.02, False)])
def test_turns_settle_by_each_nodes_own_loss(fall_a_round, has_settled):
    """The nodes' losses differ by far more than the rounds'."""
    losses = np.full((18, 6), np.nan)
    for number in range(18):
        losses[number, number % 6] = number % 6 + (2 if number == 0 else 1 - fall_a_round * number)
    assert pacing.have_turns_settled(losses, np.ones(6), 0.05) == has_settled
    assert not pacing.have_turns_settled(losses[:17], np.ones(6), 0.05)


def test_cancelling_drift_reaches_a_low_loss_in_fewer_rounds(tmp_path):
    skewed = {"data.nodes": 10, "data.classes_per_node": 2, "rounds": 30}
    _, corrected, _ = run_lean(tmp_path / "on", skewed)
    _, drifting, _ = run_lean(tmp_path / "off", {**skewed, "lean.correct_drift": False})
    assert corrected.rounds < 0.75 * drifting.rounds


def test_an_impossible_report_is_left_out(tmp_path):
    def lie(order, reply):
        is_target = (order.task_kind, reply.node) == ("lean_step", "link01")
        return replace(reply, facts_json='{"fit":[-5,0.5]}') if is_target else reply

    assert "impossible loss" in Rig(tmp_path, TABLES, lie).run().methods["lean"].dropped["link01"]


def test_two_targets_are_refused():
    with pytest.raises(FedlarkError, match="not both"):
        build_config("vehicles", {"lean.target_loss": 0.1, "lean.target_accuracy": 0.9})


def test_it_backs_off_from_a_step_that_is_far_too_long(tmp_path, monkeypatch):
    usual = Rig(tmp_path / "usual", TABLES).run().methods["lean"]
    monkeypatch.setattr(method, "_STEP_SIZE", 100)
    monkeypatch.setattr(method, "_LONGEST_STEP", 10)
    rig = Rig(tmp_path / "long", TABLES)
    assert rig.run().methods["lean"].log_loss < 1.1 * usual.log_loss
    assert rig.rounds()[-1].metrics["step_size"] < 1


def test_when_the_channel_collapses_it_keeps_the_deadline_and_says_what_it_missed(tmp_path):
    channel = open_channel(lambda node, time_s: Csi(1e-10 if time_s < 0.03 else 5e-15, 0))
    hard = {"deadline_s": 0.7, "lean.update_bits": None, "lean.target_loss": 0.02}
    rig, lean, result = run_lean(tmp_path, hard, channel=channel)
    assert any(record.late for record in rig.rounds())
    assert lean.time_s <= 0.7
    assert not lean.details["reached_target"]
    assert any("did not reach its target" in note for note in result.notes)


def test_it_keeps_rounds_open_for_a_vehicle_that_is_out_of_reach(tmp_path):
    channel = open_channel(lambda node, time_s: None if node == "vehicle01" else Csi(1e-12, 0))
    rig, lean, _ = run_lean(tmp_path, channel=channel)
    assert all("vehicle01" in record.dropped for record in rig.rounds())
    assert rig.rounds()[-2].metrics["loss"] <= 0.15
    assert 36 < lean.time_s <= 40


def test_a_run_stopped_within_a_round_resumes_to_the_same_model(plain, tmp_path):
    def stop_once(order, reply):
        if order.task_kind == "lean_step" and order.round == 3:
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
    fleet = {"radio.uav_position_m": [700, 700, 100], "lean.target_loss": 0.2}
    _, hovering, _ = run_lean(tmp_path / "still", fleet)
    rig, moving, _ = run_lean(tmp_path / "moving", {**fleet, "lean.uav_speed_m_s": 15})
    places_m = np.array([(700, 700, 100), *(record.plan.uav_m for record in rig.rounds())])
    reach_m = 15 * np.array([0, *(record.time_s for record in rig.rounds()[:-1])])
    assert (np.linalg.norm(np.diff(places_m, axis=0), axis=1) <= reach_m + 1e-6).all()
    assert moving.energy_j < hovering.energy_j


def test_band_shares_save_energy_where_the_band_is_scarce(tmp_path):
    narrow = {"radio.bandwidth_hz": 2000, "lean.target_loss": 0.2}
    _, equal, _ = run_lean(tmp_path / "equal", narrow)
    _, by_need, _ = run_lean(tmp_path / "shared", {**narrow, "lean.share_band": True})
    assert by_need.energy_j < equal.energy_j
