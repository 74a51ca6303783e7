"""`personal`, through the real engine and agent."""

import json
from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import fedlark
from fedlark_cloud.rounds.run import StoppedError
from fedlark_core.learning.encoding import Encoding, Ramp, Scale
from fedlark_core.learning.export import to_onnx
from fedlark_core.tensors import load_tensors, save_tensors
from fedlark_core.wire.messages import Reply
from fedlark_edge.node import Examples
from fedlark_methods.built_in.personal.adapting import blend, favour_recent
from fedlark_methods.built_in.personal.ramps import quantile_ramps
from support.engine import Rig

QUICK = {"methods": ["personal"], "rounds": 4, "data.rows": 1500}


def table(seed, rows=1200, flipped_from=None):
    """Frames fail at low SNR, and whenever the power is exactly 7."""
    generator = np.random.default_rng(seed)
    snr = generator.normal(10, 5, rows)
    power = np.where(generator.random(rows) < 0.2, 7.0, generator.uniform(0, 14, rows))
    error = (snr < 7) | (power == 7)
    if flipped_from is not None:
        error[flipped_from:] = ~error[flipped_from:]
    snr[generator.random(rows) < 0.01] = np.nan
    band = generator.choice(["low", "high"], rows)
    return pd.DataFrame({"snr": snr, "power": power, "band": band, "error": error.astype(int)})


TABLES = {f"usual {n}": table(n) for n in range(5)} | {
    "contrary": table(5, flipped_from=0),
    "changed": table(6, flipped_from=330),
    "tiny": table(7, rows=12),
    "clean": table(8).assign(error=0),
}


@pytest.fixture(scope="module")
def result():
    return fedlark.run(data=TABLES, methods=["personal"], seed=0, share="updates")


def test_each_node_ends_with_a_model_that_suits_it(result):
    accuracy = {node: score.accuracy for node, score in result.methods["personal"].nodes.items()}
    assert accuracy.keys() == TABLES.keys()
    assert min(accuracy[f"usual {n}"] for n in range(5)) > 0.95
    assert accuracy["contrary"] > 0.95
    assert accuracy["clean"] > 0.99
    assert accuracy["changed"] > 0.85, "most of its training rows are from before the change"


def test_the_kept_model_is_the_one_scored_and_exports_to_onnx(result):
    predictor, test = result.predictor("contrary"), TABLES["contrary"][600:]
    assert predictor.model.blueprint.encoding.ramps["power"]
    errors = predictor.predict(test)
    assert np.mean((errors > 0.5) == test["error"]) == result.methods["personal"].nodes["contrary"].accuracy
    feed = {
        name: test[name].to_numpy(object if name == "band" else "f4") for name in ("snr", "power", "band")
    }
    (exported,) = onnxruntime.InferenceSession(to_onnx(predictor.model)).run(["ErrorProbability"], feed)
    np.testing.assert_allclose(exported, errors, atol=1e-4)


def test_test_rows_teach_it_nothing():
    tables = {name: TABLES[name] for name in ("usual 0", "usual 1")}
    other_future = {
        name: pd.concat([rows[:600], table(9, 600, flipped_from=0)]) for name, rows in tables.items()
    }
    first, second = (
        fedlark.run(data=d, methods=["personal"], rounds=3, seed=0) for d in (tables, other_future)
    )
    assert np.array_equal(first.predictor("usual 0").model.weights, second.predictor("usual 0").model.weights)


def test_no_personal_weights_leave_a_node_and_the_work_is_within_the_plan(tmp_path):
    rig = Rig(tmp_path, QUICK)
    rig.run()
    adapting = [(order, reply) for order, reply in rig.exchanges if order.task_kind == "adapt"]
    assert len(adapting) == 5
    for order, reply in adapting:
        steps = order.settings[reply.node].steps
        assert not load_tensors(reply.payload)
        assert 0.8 * steps * 64 < reply.rows <= steps * 64


def test_a_resumed_run_ends_alike(tmp_path):
    def stop_in_round_3(order, reply):
        if order.task_kind == "Train" and order.round == 3:
            rig.meddle = None
            raise StoppedError
        return reply

    rig = Rig(tmp_path / "stopped", QUICK, stop_in_round_3)
    with pytest.raises(StoppedError):
        rig.run()
    assert rig.run().methods["personal"].nodes == Rig(tmp_path, QUICK).run().methods["personal"].nodes


def with_update_of_nan(reply):
    tensors = load_tensors(reply.payload)
    return replace(reply, payload=save_tensors({**tensors, "update": tensors["update"] * np.float32("nan")}))


def with_impossible_counts(reply):
    counts = load_tensors(reply.payload)["counts"]
    return replace(reply, payload=save_tensors({"counts": np.full_like(counts, 1e6)}))


def with_impossible_score(reply):
    return replace(reply, facts_json=json.dumps({**json.loads(reply.facts_json), "accuracy": 99}))


@pytest.mark.parametrize(
    ("task", "spoil", "cause", "is_scored"),
    [
        ("count_values", with_impossible_counts, "more rows than it has", False),
        ("Train", with_update_of_nan, "NaN", True),
        ("adapt", with_impossible_score, "accuracy = 99", False),
    ],
)
def test_a_node_with_a_bad_reply_is_left_out_and_named(tmp_path, task, spoil, cause, is_scored):
    def run(name, change):
        def meddle(order, reply):
            return change(reply) if (order.task_kind, reply.node) == (task, "link00") else reply

        rig = Rig(tmp_path / name, {**QUICK, "personal.update_bits": None}, meddle)
        return rig.run().methods["personal"], rig.weights("personal")

    method, shared = run("spoilt", spoil)
    assert list(method.dropped) == ["link00"] and cause in method.dropped["link00"]
    assert list(method.nodes) == [f"link0{n}" for n in range(0 if is_scored else 1, 5)]
    if task == "Train":
        _, without = run("away", lambda reply: Reply(reply.node, absence="skipped", reason="away"))
        _, everyone = run("clean", lambda reply: reply)
        assert np.array_equal(shared, without) and not np.array_equal(shared, everyone)


def test_ramps_and_landmarks_by_hand():
    encoding = Encoding(
        scaling="standard",
        numeric={"a": Scale(10, 2)},
        ramps={"a": (Ramp(0, 1, 0.25), Ramp(1, 2, 0))},
        landmarks={"a": (11,)},
        classes=("0", "1"),
    )
    inputs = encoding.encode(np.array([[8], [11], [14], [np.nan]], np.float32))
    assert inputs.tolist() == [[-1, -0.25, 0, 0], [0.5, 0.25, 0, 1], [2, 0.75, 0.5, 0], [0, -0.25, 0, 0]]
    assert encoding.inputs == 4


def test_ramps_follow_the_quantiles_and_skip_a_value_that_fills_several():
    encoding = Encoding(
        scaling="standard", numeric={"a": Scale(0, 1), "flat": Scale(0, 1)}, classes=("0", "1")
    )
    ramps = quantile_ramps(encoding, np.array([[0, 0, 0, 1, 5], [3] * 5], float), pieces=4)
    assert ramps == {"a": (Ramp(0, 1, 0.4), Ramp(1, 4, 0.2)), "flat": ()}


def test_blending_follows_the_evidence_and_drops_what_diverged():
    stops = [np.full(2, value, np.float32) for value in (0, 1, 2, 3, np.nan)]
    assert blend(stops, np.array([500, 500, 500, 0, np.nan])) == pytest.approx([3, 3])
    assert 1 < blend(stops, np.array([5, 5, 5, 4, 0.0]))[0] < 2


def test_recent_rows_are_drawn_more_often():
    rows = Examples(np.zeros((3, 1), np.float32), np.arange(3))
    assert np.bincount(favour_recent(rows, 70, recency=4).y).tolist() == [10, 20, 40]


def test_a_column_that_never_varied_does_not_sway_predictions():
    data = {f"n{seed}": table(seed).assign(power=20.0) for seed in range(3)}
    predictor = fedlark.run(data=data, methods=["personal"], rounds=10).predictor("n0")
    assert predictor.model.blueprint.encoding.ramps
    nudged = predictor.predict(data["n0"].assign(power=20.01))
    np.testing.assert_allclose(nudged, predictor.predict(data["n0"]), atol=0.002)
