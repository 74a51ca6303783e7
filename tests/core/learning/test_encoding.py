import numpy as np
import pytest

from fedlark_core.errors import FedlarkError
from fedlark_core.learning.encoding import Encoding
from fedlark_core.learning.fitting import fit_encoding
from fedlark_core.rows import Rows


def table(categories=None, classes=("0", "1"), **columns):
    values = np.column_stack(list(columns.values())).astype(np.float32)
    return Rows(values, tuple(columns), np.arange(len(values)) % len(classes), classes, categories or {})


def test_standard_scaling_is_the_z_score():
    cells = np.random.default_rng(0).gamma(2, 3, 200)
    rows = table(snr=cells)
    features = fit_encoding(rows, "standard").features(rows)
    np.testing.assert_allclose(features[:, 0], (cells - cells.mean()) / cells.std(), atol=1e-5)


def test_robust_scaling_keeps_the_bulk_apart_despite_outliers_and_extrapolates():
    cells = np.append(np.random.default_rng(0).normal(1e9, 1e7, 1000), [1e15, 3e38])
    encoding = fit_encoding(table(hz=cells[:-1]), "robust")
    features = encoding.features(table(hz=np.sort(cells)))[:, 0]
    assert 0.8 < features[:1000].std() < 1.1
    assert features[999] < features[1000] < features[1001] < 100


def test_text_missing_cells_and_classes_agree_across_nodes():
    first = table({"band": ("n78", "b3")}, ("lost", "ok"), band=[0, 1, 1], snr=[1, np.nan, 3])
    second = table({"band": ("b7", "n78")}, ("late", "lost"), snr=[np.nan, 3, 1], band=[1, 0, np.nan])
    encoding = fit_encoding(first, "standard")
    assert encoding.inputs == 4
    assert encoding.features(second).tolist() == [[0, 1, 0, 1], [1, 0, 0, 0], [-1, 0, 0, 0]]
    assert encoding.labels(second).tolist() == [-1, 0, -1]
    assert Encoding.model_validate_json(encoding.model_dump_json()) == encoding


@pytest.mark.parametrize("scaling", ["robust", "standard"])
def test_constant_empty_and_extreme_columns_give_finite_inputs(scaling):
    rows = table(flat=[7, 7, 7], empty=[np.nan] * 3, wild=[0, 1e-30, 2e-30])
    later = table(flat=[8], empty=[5], wild=[3e38])
    features = fit_encoding(rows, scaling).features(later)
    assert np.isfinite(features).all()


def test_rows_that_do_not_fit_are_refused_by_column():
    encoding = fit_encoding(table(snr=[1, 2]), "robust")
    with pytest.raises(FedlarkError, match="lack the column 'snr'"):
        encoding.features(table(mcs=[1, 2]))
    with pytest.raises(FedlarkError, match="needs numbers in the column 'snr'"):
        encoding.features(table({"snr": ("a", "b")}, snr=[0, 1]))


def test_a_text_column_that_holds_only_numbers_on_one_node_still_matches():
    encoding = fit_encoding(table({"band": ("3", "n78", "2.4")}, band=[0, 1, 2]), "robust")
    features = encoding.features(table(band=[2.4, 3, 7, np.nan]))
    assert features.tolist() == [[1, 0, 0], [0, 1, 0], [0, 0, 0], [0, 0, 0]]
