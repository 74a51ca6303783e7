import numpy as np
import pandas as pd
import pytest

from fedlark_core.config.model import ModelSpec
from fedlark_core.encoding import Encoding, Scale
from fedlark_core.errors import FedlarkError
from fedlark_core.trained_model import Blueprint, TrainedModel
from fedlark_edge.predict.predictor import Predictor
from support.predictors import awkward_table, random_model, torch_probabilities
from support.tables import frames_table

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


def logistic(classes=("0", "1")):
    """P(error) = sigmoid(mcs - snr)."""
    encoding = Encoding(scaling="standard", numeric={"mcs": Scale(0, 1), "snr": Scale(0, 1)}, classes=classes)
    weights = np.zeros(6, np.float32)
    weights[:4].reshape(2, 2)[classes.index("1")] = [1, -1]
    return Predictor(TrainedModel(Blueprint(spec=ModelSpec(name="softmax"), encoding=encoding), weights))


@pytest.mark.parametrize("classes", [("0", "1"), ("1", "0")])
@pytest.mark.parametrize(
    ("snr", "target", "mcs"), [(10, 0.1, 7), (10, 0.6, 10), (40, 0.1, 28), (1, 0.1, None)]
)
def test_the_highest_mcs_under_the_target_is_picked(classes, snr, target, mcs):
    assert logistic(classes).highest_mcs({"SNR": snr, "MCS": 3}, range(28, -1, -1), target) == mcs


@pytest.mark.parametrize(
    ("target", "column", "message"), [(10, "mcs", "a probability"), (0.1, "cqi", "no column")]
)
def test_a_faulty_mcs_question_is_refused(target, column, message):
    with pytest.raises(FedlarkError, match=message):
        logistic().highest_mcs({"snr": 5}, range(29), target, column)
