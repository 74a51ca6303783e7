import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest

from fedlark_core.errors import FedlarkError
from fedlark_core.learning.export import to_onnx
from fedlark_edge.serving.predictor import Predictor
from support.modules import own_model
from support.predictors import awkward_table, random_model


def run_onnx(model, table):
    session = onnxruntime.InferenceSession(to_onnx(model))
    with np.errstate(over="ignore"):
        feed = {
            wanted.name: table[wanted.name].to_numpy(np.float32)
            if wanted.type == "tensor(float)"
            else table[wanted.name].fillna("").to_numpy(object)
            for wanted in session.get_inputs()
        }
    return session.run(["Probabilities"], feed)[0]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"name": "softmax", "scaling": "standard"},
        {"name": "cbsdnn"},
        {"features": ("modulation",)},
        {"label": "modulation", "features": ("queue_bytes",)},
    ],
    ids=str,
)
def test_onnxruntime_gives_the_predictors_answer(settings):
    model, table = random_model(**settings), awkward_table()
    np.testing.assert_allclose(run_onnx(model, table), Predictor(model).probabilities(table), atol=1e-5)


@pytest.mark.parametrize("name", ["gru", "squeeze", "infinite mask"])
def test_a_users_module_exports_for_any_number_of_rows(name):
    own_model(name)
    table = pd.DataFrame(np.random.default_rng(0).random((6, 16))).add_prefix("x").assign(error=[0, 1, 2] * 2)
    model = random_model(table, f"own {name}")
    for rows in (table, table[:1]):
        np.testing.assert_allclose(run_onnx(model, rows), Predictor(model).probabilities(rows), atol=1e-5)


def test_a_module_whose_trace_would_fix_the_number_of_rows_is_refused():
    own_model("layer norm")
    table = pd.DataFrame(np.random.default_rng(0).random((3, 16))).add_prefix("x").assign(error=[0, 1, 2])
    with pytest.raises(FedlarkError, match=r"not len\(x\)"):
        to_onnx(random_model(table, "own layer norm"))


def test_the_cnn_exports():
    pixels = np.random.default_rng(0).random((5, 784))
    table = pd.DataFrame(pixels).add_prefix("pixel").assign(error=range(5))
    model = random_model(table, "cnn")
    np.testing.assert_allclose(run_onnx(model, table), Predictor(model).probabilities(table), atol=1e-5)


def test_categories_match_in_any_spelling_and_are_never_taken_for_patterns():
    known = ["Très  élevé", "a.c", "(x|y)*", "05", "2.50", "true", "a\\b", "C#-1"]
    model = random_model(pd.DataFrame({"kind": known, "error": 0}), "softmax", categories={"kind": known})
    respelled = ["TRÈS\N{NO-BREAK SPACE}ÉLEVÉ", " A.C", "(X|Y)*", "5.0", "2.5", "1", "A\\B", "c#-1."]
    unseen = ["abc", "x", "50", "2.55", "false", ""]
    table = pd.DataFrame({"kind": known + respelled + unseen})
    found = run_onnx(model, table)
    np.testing.assert_allclose(found, Predictor(model).probabilities(table), atol=1e-6)
    np.testing.assert_allclose(found[:8], found[8:16], atol=1e-6)
    assert len(np.unique(found[:, 0].round(5))) == len(known) + 1


def test_marks_for_no_reading_are_missing_as_in_the_predictor():
    model = random_model()
    marks = [np.nan, 2**31 - 1, -(2**31), 2**32 - 1, 2**63 - 1, 3.4e38, 65535, 255]
    usual = {"snr_db": 5, "queue_bytes": 900, "modulation": "QPSK"}
    for column, gaps in {"snr_db": 8, "queue_bytes": 6}.items():
        table = pd.DataFrame(usual | {column: marks})
        found = run_onnx(model, table)
        np.testing.assert_allclose(found, Predictor(model).probabilities(table), atol=1e-5)
        assert np.isclose(found[:, 1], found[0, 1], atol=1e-6).tolist() == [at < gaps for at in range(8)]
    assert run_onnx(model, table[:0]).shape == (0, 2)


def test_the_metadata_states_the_units():
    model = random_model(pd.DataFrame({"band": ["5 MHz", "20 MHz"], "x": [1, 2], "error": 0}))
    metadata = onnxruntime.InferenceSession(to_onnx(model)).get_modelmeta().custom_metadata_map
    assert (json.loads(metadata["units"]), metadata["format"]) == ({"band": "mhz"}, "1")
