from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from fedlark_core.errors import FedlarkError
from fedlark_core.learning.encoding import Encoding
from fedlark_edge.serving.predictor import Predictor
from support.predictors import awkward_table, random_model, torch_probabilities
from support.tables import frames_table, written

ROW = {"snr_db": 7.5, "queue_bytes": 1200, "modulation": "16QAM"}


@pytest.mark.parametrize(
    ("name", "scaling"), [("student", "robust"), ("softmax", "standard"), ("cbsdnn", "robust")]
)
def test_a_row_a_frame_and_a_file_all_give_what_torch_gives(tmp_path, name, scaling):
    model, table = random_model(name=name, scaling=scaling), awkward_table()
    expected = torch_probabilities(model, table)[:, 1]
    assert np.ptp(expected) > 0.005
    predictor = Predictor(model)
    saved = table[table.columns[::-1]].rename(columns=str.upper)
    saved.to_csv(tmp_path / "rows.csv", sep=";", decimal=",", index=False)
    singly = [predictor.predict(row) for row in saved.to_dict("records")]
    for found in (predictor.predict(table), predictor.predict(tmp_path / "rows.csv"), singly):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_cells_may_be_text_or_numpy_scalars_and_none_is_missing():
    predict = Predictor(random_model()).predict
    assert predict(ROW | {"snr_db": "7,5", "queue_bytes": np.int32(1200)}) == predict(ROW)
    assert predict(ROW | {"snr_db": None}) == predict(ROW | {"snr_db": pd.NA}) != predict(ROW)


def test_a_long_table_keeps_its_order_and_an_empty_one_gives_nothing():
    model, table = random_model(), frames_table(5000)[::-1]
    np.testing.assert_allclose(
        Predictor(model).probabilities(table), torch_probabilities(model, table), atol=1e-5
    )
    assert Predictor(model).predict(table[:0]).shape == (0,)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"snr_db": 1, "modulation": "QPSK"}, "lacks the column 'queue_bytes'"),
        (ROW | {"snr_db": "high"}, "'high' in column 'snr_db' is not clearly a number"),
        (ROW | {"queue_bytes": "1,200"}, "not clearly a number"),
        (ROW | {"snr_db": [1, 2]}, "not clearly a number"),
        (pd.DataFrame([ROW, ROW | {"snr_db": "high"}]), "row 2: 'high' in column 'snr_db' is not a number"),
        (pd.DataFrame({"snr_db": [1]}), "no feature column 'queue_bytes'"),
        (np.zeros(3), "not a ndarray"),
    ],
    ids=range(7),
)
def test_rows_that_do_not_fit_the_model_are_refused(rows, message):
    with pytest.raises(FedlarkError, match=message):
        Predictor(random_model()).predict(rows)


def test_other_classes_have_probabilities_but_no_error_probability():
    predictor = Predictor(random_model(label="modulation", ignore=("t", "error")))
    assert predictor.classes == ("16qam", "64qam", "qpsk")
    assert predictor.probabilities(ROW).sum() == pytest.approx(1)
    with pytest.raises(FedlarkError, match="ask for probabilities"):
        predictor.predict(ROW)


def with_encoding(model, **changes):
    encoding = Encoding(**model.blueprint.encoding.model_dump() | changes)
    return replace(model, blueprint=model.blueprint.model_copy(update={"encoding": encoding}))


def band_predictor(name="band", cells=("5 MHz", "20 MHz")):
    return Predictor(random_model(pd.DataFrame({name: cells, "x": [0, 1], "error": 0})))


def test_a_cell_in_another_unit_gives_the_same_prediction(tmp_path):
    predictor = band_predictor()
    expected = [predictor.predict({"band": band, "x": 1}) for band in (5, 20)]
    assert abs(expected[0] - expected[1]) > 0.01
    file = written(tmp_path, "band,x\n[kHz],\n5000,1\n20000,1\n")
    for found in (
        [predictor.predict({"band": band, "x": 1}) for band in ("5000 kHz", "0,02GHz")],
        predictor.predict(pd.DataFrame({"band": ["5000 kHz", "0.02 GHz"], "x": 1})),
        predictor.predict(pd.DataFrame({"band": ["5", "20 MHz"], "x": 1})),
        predictor.predict(file),
        predictor.predict(predictor.read(file)),
    ):
        np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"band": "5 ms", "x": 1}, "'band' is in ms, and the model needs mhz"),
        (pd.DataFrame({"band": ["5 dB"], "x": 1}), "'band' is in db, and the model needs mhz"),
        ({"band": 5, "x": "3 kHz"}, "knows no unit"),
        (pd.DataFrame({"band": 5, "x": ["3 kHz"]}), "knows no unit"),
        (pd.DataFrame({"band": ["5000 kHz", "5"], "x": 1}), "others have none"),
    ],
    ids=range(5),
)
def test_a_unit_that_cannot_be_converted_is_refused(rows, message):
    with pytest.raises(FedlarkError, match=message):
        band_predictor().predict(rows)


@pytest.mark.parametrize(
    ("name", "cells", "cell"),
    [
        ("band_mhz", (5, 20), "5000 kHz"),
        ("Band (MHz)", (5, 20), "5000 kHz"),
        ("load (%)", (5, 20), "5%"),
        ("load", (0.05, 0.2), "5%"),
    ],
)
def test_a_unit_may_be_in_the_columns_name_and_a_percentage_needs_none(name, cells, cell):
    predict = band_predictor(name, cells).predict
    assert predict({name: cell, "x": 1}) == pytest.approx(predict({name: cells[0], "x": 1}))


@pytest.mark.parametrize("column", ["snr_db", "modulation"])
def test_a_column_that_some_nodes_lack_may_be_absent(column):
    predict = Predictor(with_encoding(random_model(), optional=(column,))).predict
    rest = {name: cell for name, cell in ROW.items() if name != column}
    expected = predict(ROW | {column: None})
    assert predict(rest) == expected != predict(ROW)
    assert predict(pd.DataFrame([rest])) == pytest.approx([expected])


@pytest.mark.parametrize(
    "mark", [2147483647, -(2**31), 2**63 - 1, np.float32(3.4028235e38), "32767 dB", -200]
)
def test_a_mark_for_no_reading_predicts_as_a_missing_cell(mark):
    predict = Predictor(random_model()).predict
    expected = predict(ROW | {"snr_db": None})
    assert predict(ROW | {"snr_db": mark}) == expected
    assert predict(pd.DataFrame([ROW | {"snr_db": mark}])) == pytest.approx([expected])
