import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

import fedlark
from fedlark.cli import app
from fedlark_cloud.runs.execution import execute
from fedlark_cloud.runs.handover import fleet_models
from fedlark_core.config.build import build_config
from fedlark_core.learning.trained_model import TrainedModel
from fedlark_core.wire.serving import MAX_SHELVED, Answer, Command, Request
from fedlark_edge.serving import kept
from fedlark_edge.serving.keeper import Keeper
from fedlark_edge.serving.links import kept_link_model
from fedlark_edge.state import NodeState
from support.lives import QUICK, Life, accuracy, day_of_frames, inverted


@pytest.fixture
def life(tmp_path):
    life = Life(tmp_path)
    life.write(0, day_of_frames(0, rows=600))
    life.run("monday")
    return life


def models(life, *words):
    done = CliRunner().invoke(app, ["models", *words, "--state", str(life.state)], catch_exceptions=False)
    return done.stdout


def test_the_served_model_has_learned_from_the_rows_that_the_scored_one_was_tested_on(life):
    life.write(1, day_of_frames(1, rows=600, loss_db=6))
    life.run("tuesday")
    later = day_of_frames(2, loss_db=6)
    scored = fedlark.Predictor(TrainedModel.from_bytes(life.rig.runs.model("tuesday", "fedavg")))
    served = fedlark.Predictor.load(life.state)
    assert "tuesday" in served.origin
    assert accuracy(served.predict(later), later) > max(0.87, accuracy(scored.predict(later), later) + 0.08)


def test_a_worse_model_is_held_back_and_kept_from_new_radios_but_can_be_pinned(life):
    result = life.run("blind", **{"data.features": ["mcs"]})
    newest = life.node().models[0]
    assert (life.node().serving, newest.verdict) == ("monday", "held back")
    assert newest.loss > 1.5 * newest.present_loss
    assert "1 of 1 nodes hold this run's model back" in result.notes[-1]
    assert [model.run for model in fleet_models(life.rig.runs)] == ["monday"]
    assert "monday" in fedlark.Predictor.load(life.state, method="fedavg").origin
    models(life, "pin", "blind", "--node", "car")
    assert fedlark.Predictor.load(life.state).columns == ("mcs",)


def test_a_model_from_others_inverted_labels_is_held_back(life):
    for radio in (1, 2, 3):
        life.write(0, inverted(day_of_frames(0, radio, 600)), f"van{radio}")
    life.run("tuesday")
    assert (life.node().serving, life.node().models[0].verdict) == ("monday", "held back")


def test_a_log_that_is_rewritten_with_inverted_labels_is_not_believed(life):
    life.write(0, inverted(day_of_frames(0, rows=600)))
    life.run("tuesday")
    assert (life.node().serving, "other labels" in life.node().models[0].reason) == ("monday", True)


def test_the_radio_s_outcomes_overrule_a_new_log_that_is_inverted(life):
    predictor, seen = fedlark.Predictor.load(life.state), day_of_frames(1, rows=100)
    predictor.observe(seen, seen["error"])
    predictor.save()
    life.write(1, inverted(day_of_frames(2, rows=600)))
    life.run("tuesday", **{"data.recent": 600})
    assert (life.node().serving, "100 outcomes" in life.node().models[0].reason) == ("monday", True)


def test_a_rollback_holds_against_later_runs_until_it_is_unpinned(life):
    life.run("tuesday")
    models(life, "rollback", "--all")
    life.run("wednesday")
    assert "* monday" in models(life)
    assert [model.verdict for model in life.node().models] == ["admitted", "rolled back", "admitted"]
    with pytest.raises(fedlark.FedlarkError, match="no earlier model"):
        models(life, "rollback", "--node", "car")
    with pytest.raises(fedlark.FedlarkError, match="only of: wednesday, tuesday, monday"):
        models(life, "pin", "sunday", "--all")
    models(life, "unpin", "--node", "car")
    assert life.node().serving == "wednesday"


def test_agents_that_share_a_state_folder_roll_back_once(life):
    life.run("tuesday")
    life.run("wednesday")
    request = Request(command=Command(action="rollback", nodes="all", id="one"))
    for _ in range(2):
        assert Keeper(life.desk, ["own"], "updates").answer(request).changes.changed == ("car",)
    assert life.node().serving == "tuesday"


def test_models_do_not_pile_up_and_the_pinned_one_stays(life):
    models(life, "pin", "monday", "--all")
    for day in range(MAX_SHELVED + 4):
        life.run(f"day{day}", rounds=1, serve=day < MAX_SHELVED + 1)
    [file] = kept.state_files(life.state, None, None)
    assert len(kept.methods_by_run(file)) == MAX_SHELVED + 2
    assert (life.node().serving, life.node().models[0].run) == ("monday", f"day{MAX_SHELVED}")


def test_models_that_an_earlier_release_kept_are_never_trimmed(life):
    state, old = NodeState(life.state, "own", "car"), [f"old{number}" for number in range(MAX_SHELVED + 3)]
    for run in old:
        state.put(f"model/{run}/fedavg", state.get("model/monday/fedavg"))
    state.delete("shelf")
    life.run("tuesday", rounds=1)
    [file] = kept.state_files(life.state, None, None)
    assert set(kept.methods_by_run(file)) == {"monday", *old, "tuesday"}


def test_a_deleted_run_leaves_nothing_on_the_node_and_the_one_before_is_served(life):
    life.run("tuesday", update_bits=2)
    assert NodeState(life.state, "own", "car").get("memory/fedavg")
    models(life, "pin", "tuesday", "--all")
    Keeper(life.desk, ["own"], "updates").answer(Request(deleted=("tuesday",)))
    assert (life.node().serving, life.node().pinned) == ("monday", False)
    assert not NodeState(life.state, "own", "car").get("memory/fedavg")
    with closing(sqlite3.connect(NodeState(life.state, "own", "car").path)) as database:
        assert not database.execute("SELECT key FROM blobs WHERE key LIKE '%tuesday%'").fetchall()


def test_a_radio_with_no_rows_gets_the_fleet_s_model_and_learns_on_by_itself(life):
    keeper, offered = Keeper(life.desk, ["own"], "updates"), fleet_models(life.rig.runs)
    assert keeper.answer(Request(fleet_models=offered)).wanted == offered
    answer = keeper.answer(
        Request(fleet_models=offered, attached=offered[0]), life.rig.runs.model("monday", "fedavg")
    )
    row = {"snr_db": 12, "mcs": 10}
    before = life.desk.station("new", None).predictor.predict(row)
    life.desk.own_station("new", None).observe(row, 1)
    life.desk.close()
    assert answer.wanted == ()
    for share, is_live in (("updates", True), ("sums", False)):
        told = Keeper(life.desk, ["own"], share).answer(Request(report=True), allowed=["new"]).nodes
        assert [(node.serving, bool(node.live)) for node in told] == [("monday", is_live)]
    assert [life.node(name).models[0].origin for name in ("car", "new")] == ["own", "fleet"]
    assert fedlark.Predictor.load(life.state, "other").predict(row) == before
    assert fedlark.Predictor.load(life.state, "new").predict(row) > before


def test_at_level_private_nothing_tells_which_model_a_node_took(tmp_path):
    life = Life(tmp_path, share="private", epsilon_cap=100)
    life.write(0, day_of_frames(0, rows=2000))
    life.run("monday", methods=["dp-fed"], rounds=1)
    life.run("blind", methods=["dp-fed"], rounds=1, **{"data.features": ["mcs"]})
    assert [model.verdict for model in life.node().models] == ["held back", "admitted"]
    first, second = (reply for order, reply in life.rig.exchanges if order.task_kind == "Adopt")
    assert first == second
    command = Command(action="rollback", nodes="all")
    told = Keeper(life.desk, ["own"], "private").answer(Request(report=True, command=command))
    nodes = [{"node": "car", "dataset": "own", "withheld": True}]
    assert told == Answer.model_validate(
        {"changes": {"changed": ["car"], "unconfirmed": ["car"]}, "nodes": nodes}
    )


@pytest.mark.parametrize("change", ["a day is added", "the file is rotated", "the files are joined"])
def test_rows_keep_what_they_have_spent_as_the_log_changes(tmp_path, change):
    life, private = Life(tmp_path), {"methods": ["dp-fed"], "rounds": 1}
    day_of_frames(0, rows=1000).to_csv(life.logs / "car.csv", index=False)
    life.run("monday", **private)
    spent = NodeState(life.state, "own", "car").epsilon()
    if change == "a day is added":
        life.write(1, day_of_frames(1))
        (life.logs / "car.csv").rename(life.logs / "car" / "2027-01-01.csv")
    elif change == "the file is rotated":
        (life.logs / "car.csv").rename(life.logs / "car-20270101.csv")
        day_of_frames(1, rows=1000).to_csv(life.logs / "car.csv", index=False)
    result = life.run("tuesday", **private, **{"data.join_files": change == "the files are joined"})
    for node in result.nodes:
        assert NodeState(life.state, "own", node).epsilon() > 1.3 * spent > 0


def test_a_run_carries_on_from_the_latest_model_with_its_encoding(life):
    life.write(1, day_of_frames(1).assign(snr_db=lambda frames: frames["snr_db"] + 30, error=0))
    brief = {"rounds": 1, "local_steps": 1, "serve": False}
    life.run("cold", **brief)
    life.rig.runs.delete("cold")
    life.rig.exchanges.clear()
    result = life.run("warm", start_from="latest", **brief)
    before, after = (
        TrainedModel.from_bytes(life.rig.runs.model(run, "fedavg")) for run in ("monday", "warm")
    )
    assert after.blueprint == before.blueprint
    assert 0 < np.abs(after.weights - before.weights).max() < 0.05
    assert not any(order.stage == "survey" for order, _ in life.rig.exchanges)
    assert any("from run monday" in note for note in result.notes)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"start_from": "sunday"}, "no run 'sunday'"),
        ({"start_from": "monday", "methods": ["dp-fed"]}, "no global model of dp-fed"),
        ({"start_from": "monday", "model.hidden": [4]}, "another model"),
    ],
)
def test_a_start_that_cannot_be_is_refused(life, settings, cause):
    with pytest.raises(fedlark.FedlarkError, match=cause):
        life.run("tuesday", **settings)


def test_a_run_in_one_process_starts_from_a_folder(tmp_path):
    data = {"car": day_of_frames(0, rows=600)}
    first = fedlark.run(data=data, settings=QUICK, out=tmp_path / "first")
    brief = QUICK | {"rounds": 1, "local_steps": 1}
    second = fedlark.run(data=data, settings=brief, start_from=str(tmp_path / "first"))
    assert second.methods["fedavg"].edge_accuracy > first.methods["fedavg"].edge_accuracy - 0.02 > 0.8


def test_a_link_controller_is_served_beside_the_predictor_and_rolled_back_apart(life):
    for run in ("tuesday", "wednesday"):
        record = life.rig.runs.create(build_config("link", {"rounds": 1}), run_id=run)
        execute(replace(life.rig.services, serves=True), record, life.rig.stop)
    models(life, "rollback", "--node", "car")
    assert [model.run for model in life.node().models if model.served] == ["tuesday", "monday"]
    assert kept_link_model(life.state, "car", None).run == "tuesday"
    assert "monday" in fedlark.Predictor.load(life.state).origin
    assert [model.method for model in fleet_models(life.rig.runs)] == ["link", "fedavg"]
