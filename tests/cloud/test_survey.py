from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import fedlark
from fedlark.run_folder import STORE
from fedlark_cloud.histogram import FIXED_EDGES, Histogram
from fedlark_cloud.runbook import RunBook
from fedlark_cloud.store import SqliteStore
from fedlark_core.rows import Rows
from fedlark_core.trained_model import TrainedModel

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
        return result, TrainedModel.from_bytes(RunBook(store).model(result.run_id, method)).blueprint.encoding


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
    data["n0"].loc[0, ["band", "error"]] = "secret"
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


def test_a_node_with_other_columns_is_named_and_left_out():
    data = frames(nodes=4, rows=100)
    data["n0"] = data["n0"].rename(columns={"dbm": "rssi"})
    result, encoding = surveyed(data, "fedavg")
    assert "rssi" not in encoding.columns
    assert list(result.methods["fedavg"].nodes) == ["n1", "n2", "n3"]
    assert "'dbm'" in result.methods["fedavg"].dropped["n0"]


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
