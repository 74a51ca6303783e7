"""Regression, forecasts and shaped examples, from the files to the served prediction."""

import io
import runpy
from pathlib import Path

import httpx
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from torch import nn
from typer.testing import CliRunner

import fedlark
from fedlark.cli import app
from fedlark.report.html import render_html
from fedlark_core.learning.export import to_onnx
from fedlark_edge.serving.server import serving

EXAMPLES = Path(__file__).parents[2] / "examples"
REGRESSION = {"data.task": "regression", "data.label": "rate"}
FORECAST = {**REGRESSION, "data.horizon": 3, "data.history": 4}


def links(nodes=3, rows=400):
    """The rate is a line in the SNR, with noise of deviation 100, and far from 0."""
    rng, tables = np.random.default_rng(0), {}
    for node in range(nodes):
        snr, load = rng.normal(10, 5, rows), rng.random(rows)
        rate = 50_000 + 200 * snr + rng.normal(0, 100, rows)
        tables[f"n{node}"] = pd.DataFrame({"snr": snr, "load": load, "rate": rate, "delay": 3 * load})
    return tables


def waves(nodes=3, rows=400):
    """Each at a level of its own, with gaps."""
    rng, tables = np.random.default_rng(0), {}
    for node in range(nodes):
        rate = 1000 * node + 50 * np.sin(np.arange(rows) / 2 + node) + rng.normal(0, 1, rows)
        rate[rng.random(rows) < 0.03] = np.nan
        band = rng.choice(["low", "high"], rows)
        tables[f"n{node}"] = pd.DataFrame({"t": np.arange(rows), "band": band, "rate": rate})
    return tables


def onnx_outputs(predictor, feed):
    return onnxruntime.InferenceSession(to_onnx(predictor.model)).run(None, feed)[0]


@pytest.fixture(scope="module")
def forecast():
    return fedlark.run(data=waves(), methods=["local", "personal"], seed=0, settings=FORECAST)


def test_every_method_learns_a_quantity_or_says_that_it_needs_classes():
    learners = ["local", "fedavg", "fedadam", "scaffold", "fedbuff", "lean", "personal", "dp-fed"]
    tables, methods = links(), [*learners, "kd-smote", "ensemble"]
    settings = {**REGRESSION, "privacy.epsilon": 30, "target": 500}
    result = fedlark.run(data=tables, methods=methods, seed=0, rounds=12, settings=settings)
    assert list(result.methods) == learners
    assert all("needs classes" in result.refused[name] for name in ("kd-smote", "ensemble"))
    assert all(method.metrics["rmse"] < 700 for method in result.methods.values())  # The mean gets 1,000.
    assert result.methods["fedavg"].metrics["rmse"] < 200
    assert result.methods["fedavg"].to_target.rounds < 12
    assert (result.headline.name, result.headline.higher_is_better) == ("rmse", False)

    test = tables["n1"][200:]
    misses = result.predictor("n1", "personal").predict(test) - test["rate"]
    assert result.methods["personal"].nodes["n1"].metrics == pytest.approx(
        {"rmse": np.sqrt(np.mean(misses**2)), "mae": misses.abs().mean()}, rel=1e-3
    )
    assert result.nodes["n1"].baselines["node mean"]["mae"] == pytest.approx(
        (test["rate"] - tables["n1"]["rate"][:160].mean()).abs().mean(), rel=1e-4
    )


def test_several_targets_keep_their_own_units():
    settings = {**REGRESSION, "data.label": ["rate", "delay"]}
    result = fedlark.run(data=links(), methods=["fedavg"], seed=0, settings=settings)
    metrics, predictor = result.methods["fedavg"].metrics, result.predictor()
    assert metrics["rmse rate"] < 200
    assert metrics["rmse delay"] < 0.2
    predicted = predictor.predict({"snr": 12, "load": 0.5})
    assert predicted == pytest.approx([52_400, 1.5], rel=0.1)
    feed = {"snr": np.float32([12]), "load": np.float32([0.5])}
    assert onnx_outputs(predictor, feed)[0] == pytest.approx(predicted, rel=1e-5)


def test_an_own_objective_steers_every_method_and_is_reported():
    fedlark.register_objective("q10", lambda out, y: torch.maximum(0.1 * (y - out), 0.9 * (out - y)))
    tables = links()
    settings = {**REGRESSION, "objective": "q10", "data.features": ["load"], "privacy.epsilon": 30}
    result = fedlark.run(
        data=tables, methods=["local", "fedavg", "personal", "dp-fed"], seed=0, settings=settings
    )
    test = tables["n0"][200:]
    for name, method in result.methods.items():
        over = result.predictor("n0", name).predict(test) - test["rate"]
        assert np.mean(over > 0) < 0.3, name
        assert method.nodes["n0"].metrics["q10"] == pytest.approx(
            np.maximum(-0.1 * over, 0.9 * over).mean(), rel=1e-3
        )
    with pytest.raises(fedlark.FedlarkError, match="unknown objective 'q11'"):
        fedlark.run(data=tables, methods=["fedavg"], settings={**settings, "objective": "q11"})


def test_an_own_cross_entropy_trains_as_the_built_in_one():
    fedlark.register_objective("entropy", nn.functional.cross_entropy)
    own, usual = (
        fedlark.run(
            methods=["fedavg"],
            seed=0,
            rounds=2,
            local_steps=5,
            objective=name,
            settings={"data.nodes": 2, "data.rows": 200},
        )
        for name in ("entropy", None)
    )
    np.testing.assert_allclose(own.predictor().model.weights, usual.predictor().model.weights, atol=1e-5)
    assert own.methods["fedavg"].metrics["entropy"] == pytest.approx(
        usual.methods["fedavg"].log_loss, rel=1e-4
    )


def test_a_forecast_beats_its_baselines_which_are_what_they_say(forecast):
    rate = waves()["n2"]["rate"][200:]
    misses = (rate.shift(-3) - rate.ffill())[3:].dropna()
    assert forecast.nodes["n2"].test_rows == len(misses)
    repeat = forecast.nodes["n2"].baselines["repeat last"]["rmse"]
    assert repeat == pytest.approx(np.sqrt(np.mean(misses**2)), rel=1e-4)
    assert forecast.methods["personal"].metrics["rmse"] < 0.55 * repeat
    assert "repeat last" in render_html(forecast, forecast.round_records())


def test_on_a_random_walk_a_forecast_stays_near_repeating_the_last_value():
    rng = np.random.default_rng(0)
    walks = {
        f"n{n}": pd.DataFrame(rng.normal(size=(800, 2)).cumsum(0) + 500 * n, columns=["rate", "other"])
        for n in range(6)
    }
    result = fedlark.run(data=walks, methods=["personal"], seed=0, settings=FORECAST)
    repeat = np.mean([node.baselines["repeat last"]["rmse"] for node in result.nodes.values()])
    assert result.methods["personal"].metrics["rmse"] < 1.05 * repeat


def test_no_test_row_shapes_a_forecasting_model(forecast):
    tables = waves()
    for table in tables.values():
        table.loc[200:, "rate"] *= -7
    other = fedlark.run(data=tables, methods=["personal"], seed=0, settings=FORECAST)
    np.testing.assert_array_equal(other.predictor("n1").model.weights, forecast.predictor("n1").model.weights)


def test_a_forecast_is_the_same_in_python_the_cli_the_server_and_onnx(forecast, tmp_path):
    predictor, log = forecast.predictor("n1"), waves()["n1"][200:].reset_index(drop=True)
    log.loc[20:25, "rate"] = np.nan
    expected = predictor.predict(log)
    assert expected.shape == (197,)
    assert np.nanmedian(np.abs(expected[:-3] - log["rate"][6:])) < 12
    assert predictor.predict(log.tail(4)[::-1]) == pytest.approx(expected[-1:], rel=1e-5)
    with pytest.raises(fedlark.FedlarkError, match="needs the latest 4 rows"):
        predictor.predict(log.tail(3))

    windows = np.arange(197)[:, None] + np.arange(4)
    feed = {"rate": log["rate"].to_numpy("f4")[windows], "band": log["band"].to_numpy(object)[windows]}
    np.testing.assert_allclose(onnx_outputs(predictor, feed)[:, 0], expected, rtol=1e-4)

    log.to_csv(tmp_path / "log.csv", index=False)
    done = CliRunner().invoke(
        app, ["predict", str(forecast.folder), str(tmp_path / "log.csv"), "--node", "n1"]
    )
    written = pd.read_csv(io.StringIO(done.stdout))["predicted_rate_3_ahead"]
    np.testing.assert_allclose(written, [np.nan] * 3 + list(expected), rtol=1e-5)

    with serving("0", forecast.folder / "state") as address:
        rows = log.tail(4).replace({np.nan: None}).to_dict("records")
        answer = httpx.post(f"{address}/predict", json={"node": "n1", "rows": rows}, trust_env=False).json()
    assert answer["prediction"] == {"rate": pytest.approx(expected[-1], rel=1e-5)}


def test_a_forecast_from_dicts_is_that_of_their_table_in_any_order_of_time(forecast):
    predictor, log = forecast.predictor("n1"), waves()["n1"].tail(9).reset_index(drop=True)
    log.loc[3, "rate"], log.loc[5, "band"] = np.nan, "unseen"
    dated = log.assign(t=pd.to_datetime(log["t"], unit="s").astype(str))
    for table in (log.drop(columns="t"), log[::-1], dated.sample(frac=1, random_state=0)):
        np.testing.assert_allclose(predictor.predict(table.to_dict("records")), predictor.predict(log))
    with pytest.raises(fedlark.FedlarkError, match="several nodes"):
        predictor.predict(log.assign(node=range(9)).to_dict("records"))


def test_a_decimal_comma_in_one_dict_settles_it_for_the_others(forecast):
    predictor, texts = forecast.predictor("n1"), ["1000,5", "1,234", "1002,5", "1003,5"]
    written = [{"band": "low", "rate": text} for text in texts]
    plain = [{"band": "low", "rate": float(text.replace(",", "."))} for text in texts]
    np.testing.assert_allclose(predictor.predict(written), predictor.predict(plain))


def test_classes_can_be_forecast_too():
    table = pd.DataFrame({"snr": np.random.default_rng(0).random(600), "error": np.arange(600) // 3 % 2})
    result = fedlark.run(
        data=table, methods=["local", "kd-smote"], settings={"data.horizon": 3, "data.history": 2}
    )
    assert result.methods["local"].edge_accuracy == 1
    assert result.nodes["node"].repeat_accuracy < 0.02
    assert "needs flat rows" in result.refused["kd-smote"]
    assert result.predictor("node").predict(table[:2]) > 0.9


def test_private_errors_are_noisy_and_no_baseline_leaves():
    settings = {**REGRESSION, "privacy.epsilon": 6}
    tables = links(rows=4000)
    result = fedlark.run(
        data=tables, methods=["dp-fed"], share="private", seed=0, rounds=3, settings=settings
    )
    score, test = result.methods["dp-fed"].nodes["n0"], tables["n0"][2000:]
    exact = (result.predictor().predict(test) - test["rate"]).abs().mean()
    assert score.noisy
    assert 1e-2 < abs(score.metrics["mae"] - exact) < 100
    assert result.nodes["n0"].baselines == {}


class Spy(nn.Module):
    seen = []

    def __init__(self, inputs, outputs):
        super().__init__()
        self.dense = nn.Linear(int(np.prod(inputs)), outputs)

    def forward(self, x):
        if not self.training and not torch.jit.is_tracing():
            Spy.seen.append(x.numpy().copy() if len(x) == 20 else None)
        return self.dense(x.abs().flatten(1))


def seen_in_test(data, **settings):
    """What a user's model was given for the 20 test rows."""
    fedlark.register_model("spy", Spy)
    Spy.seen.clear()
    result = fedlark.run(
        data=data, methods=["fedavg"], rounds=1, local_steps=1, settings={"model.name": "spy"}, **settings
    )
    return result, [x for x in Spy.seen if x is not None][-1]


@pytest.mark.parametrize(("shape", "kind"), [((5, 3), "f4"), ((2, 6, 20), "f8"), ((24,), "c16")])
def test_an_array_reaches_the_model_in_its_shape(tmp_path, shape, kind):
    rng = np.random.default_rng(0)
    x = (rng.normal(0, 1e3, (40, *shape)) * (1 + 2j if kind == "c16" else 1)).astype(kind)
    x[3].flat[1] = x[30].flat[1] = np.nan
    np.savez(path := tmp_path / "a.npz", x=x, y=np.arange(40) % 2, snr=rng.random(40))
    np.testing.assert_allclose(seen_in_test(path, scaling="none")[1], np.nan_to_num(x[20:]), rtol=1e-6)
    result, scaled = seen_in_test(path)
    assert scaled.shape == (20, *shape)
    assert 0.5 < scaled.real.std() + scaled.imag.std() < 4
    predictor = result.predictor()
    expected = predictor.probabilities(path)
    np.testing.assert_allclose(predictor.probabilities(x[30]), expected[30], atol=1e-5)
    with pytest.raises(fedlark.FedlarkError, match="of shape"):
        predictor.predict(x[:, 1:])
    if kind != "c16":
        np.testing.assert_allclose(onnx_outputs(predictor, {"x": x.astype("f4")}), expected, atol=1e-5)


def test_an_own_model_gets_the_columns_as_written_or_declared():
    values = np.random.default_rng(0).normal(size=(40, 4))
    values[2, 1] = np.nan
    table = pd.DataFrame(values, columns=["i0", "q0", "i1", "q1"]).assign(error=np.arange(40) % 2)
    np.testing.assert_allclose(seen_in_test(table, scaling="none")[1], values[20:], rtol=1e-6)
    result, scaled = seen_in_test(table)
    assert (result.predictor().columns, scaled.shape) == (("i0", "q0", "i1", "q1"), (20, 4))
    declared = fedlark.run(data=table, methods=["local"], settings={"data.features": ["q1", "i0"]})
    assert declared.predictor("node").columns == ("q1", "i0")


@pytest.mark.parametrize(
    ("name", "figure", "low", "high"),
    [("csi_feedback", "NMSE", -99, -12), ("iq_classifier", "Accuracy", 95, 101)],
)
def test_the_examples_learn(capsys, name, figure, low, high):
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    said, value = capsys.readouterr().out.strip().split(": ")
    assert said == figure
    assert low < float(value.strip(" %dB")) < high
    assert len((EXAMPLES / f"{name}.py").read_text().splitlines()) < 50
