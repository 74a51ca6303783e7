import json
from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import fedlark
from fedlark.run_folder import STORE
from fedlark_cloud.storage.run_store import RunStore
from fedlark_cloud.storage.store import SqliteStore
from fedlark_core.learning.trained_model import TrainedModel
from fedlark_core.rows import Rows
from fedlark_core.tensors import load_tensors, save_tensors
from fedlark_methods.api.histogram import FIXED_EDGES, Histogram
from support.engine import Rig

QUICK = {"rounds": 1, "local_epochs": 1, "model.hidden": [4], "data.train_share": 0.8}


def frames(nodes=6, rows=1000):
    rng = np.random.default_rng(0)
    return {
        f"n{i}": pd.DataFrame(
            {
                "hz": rng.normal(1e9, 1e7, rows),
                "dbm": rng.normal(-90, 5, rows),
                "watts": rng.lognormal(-28, 1, rows),
                "gaps": np.where(rng.random(rows) < 0.3, np.nan, rng.random(rows)),
                "flat": 31.0,
                "band": rng.choice(["b3", "n78"], rows),
                "error": rng.integers(2, size=rows),
            }
        )
        for i in range(nodes)
    }


def surveyed(data, method, **settings):
    result = fedlark.run(data=data, seed=0, methods=[method], settings=QUICK | settings)
    with closing(SqliteStore(result.folder / STORE)) as store:
        return result, TrainedModel.from_bytes(
            RunStore(store).model(result.run_id, method)
        ).blueprint.encoding


@pytest.mark.parametrize(("method", "tolerance"), [("fedavg", 0.05), ("dp-fed", 0.35)])
def test_columns_of_any_offset_and_magnitude_come_out_standardised(method, tolerance):
    data = frames()
    _, encoding = surveyed(data, method)
    assert (encoding.flagged, encoding.categories) == (("gaps",), {"band": ("b3", "n78")})
    pooled = pd.concat(data.values()).assign(band=0)[list(encoding.columns)]
    rows = Rows(pooled.to_numpy(np.float32), encoding.columns, np.zeros(len(pooled), int), ("0", "1"))
    inputs = pd.DataFrame(encoding.features(rows)[:, :5], columns=list(encoding.numeric))
    np.testing.assert_allclose(inputs[["hz", "dbm", "watts"]].mean(), 0, atol=tolerance)
    np.testing.assert_allclose(inputs[["hz", "dbm", "watts"]].std(), 1, atol=tolerance)
    assert inputs["flat"].abs().max() < 3


def test_exact_standard_scaling_is_close_to_the_pooled_mean_and_deviation():
    data = frames(nodes=3)
    _, encoding = surveyed(data, "fedavg", scaling="standard")
    pooled = pd.concat(frame[:800] for frame in data.values())
    for name in ("hz", "dbm", "watts"):
        centre, width, *_ = encoding.numeric[name]
        assert abs(centre - pooled[name].mean()) < 0.02 * pooled[name].std()
        assert width / pooled[name].std() == pytest.approx(1, abs=0.05)


def test_a_private_survey_names_common_values_and_never_a_rare_one():
    data = frames(nodes=3)
    for frame in data.values():
        frame["error"] = np.where(frame["error"], "lost", "ok")
    data["n0"].loc[:2, ["band", "error"]] = "secret"
    _, exact = surveyed(data, "fedavg")
    _, private = surveyed(data, "dp-fed")
    assert (exact.classes, exact.categories["band"]) == (("lost", "ok", "secret"), ("b3", "n78", "secret"))
    assert (private.classes, private.categories["band"]) == (("lost", "ok"), ("b3", "n78"))


def test_too_few_rows_to_name_the_classes_refuses_the_dp_method_alone():
    data = frames(nodes=2, rows=30)
    for frame in data.values():
        frame["error"] = np.where(frame["error"], "lost", "ok")
    result = fedlark.run(data=data, seed=0, methods=["dp-fed", "fedavg"], settings=QUICK)
    assert "declare data.classes" in result.refused["dp-fed"]
    assert surveyed(data, "dp-fed", **{"data.classes": ["lost", "ok"]})[1].classes == ("lost", "ok")


def test_declared_bounds_scale_a_private_column_whatever_its_rows():
    _, encoding = surveyed(
        frames(nodes=2), "dp-fed", **{"data.bounds": {"dbm": [0, 12]}, "scaling": "standard"}
    )
    assert encoding.numeric["dbm"][:2] == pytest.approx((6, 12 / np.sqrt(12)), rel=0.01)


def learnable(nodes=6, rows=600):
    rng = np.random.default_rng(0)
    tables = {
        f"n{i}": pd.DataFrame({"snr": rng.normal(10, 5, rows), "load": rng.random(rows)})
        for i in range(nodes)
    }
    return {node: table.assign(error=(table["snr"] < 10).astype(int)) for node, table in tables.items()}


LEARNING = {"rounds": 6, "local_epochs": 3, "model.hidden": [16], "recipe.batch_rows": 32}


def test_a_column_that_some_nodes_lack_still_serves_the_others_and_lone_ones_do_no_harm():
    data = learnable()
    for number, node in enumerate(data):
        data[node] = data[node].assign(**{f"extra{number}": 1.0}).drop(columns=["snr"] * (number < 3))
    result, encoding = surveyed(data, "fedavg", **LEARNING)
    scores = result.methods["fedavg"].nodes
    assert (encoding.columns, encoding.optional, len(scores)) == (("load", "snr"), ("snr",), 6)
    assert min(scores[node].accuracy for node in ("n3", "n4", "n5")) > 0.9
    assert any("'extra0'" in note for note in result.notes)


def test_a_node_with_text_where_the_others_have_numbers_is_named_and_left_out():
    data = learnable(nodes=3)
    data["n0"]["load"] = "high"
    method = surveyed(data, "fedavg")[0].methods["fedavg"]
    assert list(method.nodes) == ["n1", "n2"] and "'load' holds text" in method.dropped["n0"]


def test_units_are_converted_across_nodes_and_one_that_cannot_be_is_left_out():
    data = learnable(nodes=4)
    for node, (size, unit) in zip(data, [(1, "MHz"), (1, "MHz"), (1000, "kHz"), (1, "ms")], strict=True):
        data[node]["snr"] = [f"{size * value:.3f} {unit}" for value in data[node]["snr"]]
    result, encoding = surveyed(data, "fedavg", **LEARNING)
    method = result.methods["fedavg"]
    assert encoding.units == {"snr": "mhz"} and method.nodes["n2"].accuracy > 0.9
    assert "is in ms" in method.dropped["n3"]


def test_a_node_with_a_class_of_its_own_does_not_turn_a_binary_fleet_into_three_classes():
    data = learnable(nodes=4)
    data["n1"]["error"] += 1
    result, encoding = surveyed(data, "fedavg")
    assert encoding.classes == ("0", "1") and "its label holds '2'" in result.methods["fedavg"].dropped["n1"]


@pytest.mark.parametrize("method", ["local", "fedavg"])
def test_every_value_of_a_text_column_gets_an_input(method):
    cell = np.random.default_rng(0).integers(200, size=4000)
    data = {"n": pd.DataFrame({"cell": [f"c{number}" for number in cell], "error": cell % 2})}
    settings = {**QUICK, **LEARNING, "recipe.learning_rate": 0.1}
    assert fedlark.run(data=data, methods=[method], settings=settings).methods[method].edge_accuracy > 0.98


@pytest.mark.parametrize(("column", "what"), [("error", "classes"), ("cell", "values in the column 'cell'")])
def test_the_limits_on_names_hold_across_nodes(column, what):
    def table(node):
        names = [
            f"{node}{letter}{other}"
            for letter in "abcdefghijklmnopqrstuvwxy"
            for other in "abcdefghijklmnopqrstuvwx"
        ]
        return pd.DataFrame({"x": 1.0, "error": [0, 1] * 1500}).assign(**{column: names * 5})

    with pytest.raises(fedlark.FedlarkError, match=f"1,200 {what} in all, above the limit of 1,000"):
        surveyed({node: table(node) for node in "pq"}, "fedavg")


@pytest.mark.parametrize("factor", [1e3, 1e6])
def test_one_large_node_in_another_unit_does_not_spoil_the_others(factor):
    data = learnable() | {"big": learnable(1, 20_000)["n0"]}
    data["big"]["snr"] *= factor
    result, encoding = surveyed(data, "fedavg", **{**LEARNING, "local_epochs": None, "rounds": None})
    assert encoding.numeric["snr"].centre == pytest.approx(10, abs=1)
    assert min(result.methods["fedavg"].nodes[f"n{i}"].accuracy for i in range(6)) > 0.85
    assert any("'big'" in note and "another unit" in note for note in result.notes)


def test_a_node_that_reports_its_rows_in_every_bin_has_no_effect(tmp_path):
    def everywhere(order, reply):
        if order.task_kind != "count_values" or reply.node != "link00":
            return reply
        counts = load_tensors(reply.payload)["counts"]
        return replace(reply, payload=save_tensors({"counts": np.full_like(counts, counts.max())}))

    rig = Rig(tmp_path, meddle=everywhere)
    assert rig.run().methods["fedavg"].dropped == {"link00": "it counted more rows than it has"}
    assert 2 < rig.model().encoding.numeric["snr_db"].width < 10


@pytest.mark.parametrize("claim", [2**27, 2**32])
def test_a_claim_of_countless_rows_costs_the_other_nodes_none_of_their_upload(tmp_path, claim):
    def boast(order, reply):
        if order.task_kind != "Describe" or reply.node != "link00":
            return reply
        return replace(reply, facts_json=json.dumps({**json.loads(reply.facts_json), "train_rows": claim}))

    teacher = {"teacher.max_steps": 2, "teacher.model.name": "softmax", "privacy.synthesis": "plain"}
    rig = Rig(tmp_path, {"methods": ["kd-smote"], **teacher}, boast, share="smote")
    result = rig.run()
    [upload] = [r for order, r in rig.exchanges if order.task_kind == "upload_rows" and r.node == "link01"]
    assert len(load_tensors(upload.payload)["y"]) == result.nodes["link01"].train_rows


def test_a_run_shows_what_data_check_finds(caplog):
    data = {node: table.assign(crc=table["error"]) for node, table in learnable().items()}
    result, _ = surveyed(data, "fedavg")
    assert any("'crc' alone gives the label away" in note for note in result.notes)
    assert "'crc' alone gives the label away" in caplog.text


def test_noise_alone_leaves_a_histogram_empty_and_usable():
    noise = np.random.default_rng(0).normal(0, 50, len(FIXED_EDGES) - 1)
    histogram = Histogram.first(noise, 50)
    histogram = histogram.refined(histogram.finer_edges(), np.array([70.0]), 50)
    assert not histogram.mass.any()
    assert (np.diff(histogram.quantiles(np.linspace(0, 1, 9))) > 0).all()


@pytest.mark.parametrize(("usual", "rare_share"), [(0, 0.08), (0, 0.01), (31, 0.03)])
def test_no_draw_of_the_noise_magnifies_a_mostly_constant_column(usual, rare_share):
    rng, noise = np.random.default_rng(0), 250
    rare = usual * rng.random(40_000) if usual else 10 ** rng.uniform(1, 5, 40_000)
    cells = np.sort(np.where(rng.random(40_000) < rare_share, rare, usual))

    def counts(edges):
        return np.diff(np.searchsorted(cells, edges)) + rng.normal(0, noise, len(edges) - 1)

    for _ in range(200):
        histogram = Histogram.first(counts(FIXED_EDGES), noise)
        for _ in range(2):
            edges = histogram.finer_edges()
            histogram = histogram.refined(edges, counts(edges), noise)
        centre, width, shift, spread = histogram.scale("robust")
        inputs = (np.arcsinh((np.array([usual, cells[0], cells[-1]]) - centre) / width) - shift) / spread
        assert abs(inputs[0]) < 1
        assert np.abs(inputs).max() < 20


@pytest.mark.parametrize(("rows", "is_hidden"), [(40, True), (3000, False)])
def test_a_column_that_the_private_noise_hides_is_named(rows, is_hidden):
    result, _ = surveyed(learnable(3, rows), "dp-fed")
    assert any("noise hid" in note and "'snr'" in note for note in result.notes) == is_hidden


def test_a_forecast_whose_changes_the_noise_hides_says_so_in_spite_of_bounds():
    data = {node: pd.DataFrame({"rate": 5000 + 900 * np.sin(np.arange(200))}) for node in "ab"}
    forecast = {"data.task": "regression", "data.label": "rate", "data.horizon": 3, "data.history": 8}
    result, _ = surveyed(data, "dp-fed", **forecast, **{"data.bounds": {"rate": [4000, 6000]}})
    assert any("hid the target's changes," in note and "bounds" not in note for note in result.notes)
