import numpy as np
import pytest

from fedlark_core.learning.fitting import fit_encoding
from fedlark_core.rows import Rows
from fedlark_core.secure_random import SecureStream
from fedlark_edge.privacy.synthesizer import private_sample
from fedlark_methods.built_in.distillation.smote import smote

NOISE = 1.7
"""That of an epsilon near 6."""


def rows_of(values, labels, categories=None):
    columns = tuple(f"c{i}" for i in range(values.shape[1]))
    return Rows(values.astype(np.float32), columns, labels.astype(np.int64), ("0", "1"), categories or {})


def sample_of(rows, public=None, stream=None):
    public = rows if public is None else public
    encoding = fit_encoding(public, "robust")
    numeric = encoding.table(public)[:, : len(encoding.numeric)].astype(float)
    quantiles = np.nanquantile(numeric, np.linspace(0, 1, 129), axis=0).T
    return private_sample(rows, len(public), encoding, quantiles, NOISE, stream or SecureStream(b"test"))


def test_each_class_keeps_its_share_its_columns_and_their_links():
    rng = np.random.default_rng(0)
    labels = rng.random(1200) < 0.4
    values = rng.normal(size=(1200, 8))
    values[:, 1] = np.where(labels, -0.8, 0.8) * values[:, 0] + 0.6 * values[:, 1]
    values[:, 2] = np.where(rng.random(1200) < 0.5, 0, np.exp(values[:, 2] + labels))
    sample = sample_of(rows_of(values, labels))
    assert sample.labels.mean() == pytest.approx(labels.mean(), abs=0.03)
    for label, link in [(0, 0.8), (1, -0.8)]:
        made, real = sample.values[sample.labels == label], values[labels == label]
        assert np.corrcoef(made[:, 0], made[:, 1])[0, 1] == pytest.approx(link, abs=0.15)
        assert np.mean(made[:, 2] == 0) == pytest.approx(np.mean(real[:, 2] == 0), abs=0.06)
        assert np.mean(made[:, 2] < np.quantile(real[:, 2], 0.8)) == pytest.approx(0.8, abs=0.07)


def test_a_big_node_with_few_columns_keeps_links_that_no_correlation_shows():
    values = np.random.default_rng(0).uniform(-1, 1, size=(6000, 3))
    sample = sample_of(rows_of(values, np.prod(values, axis=1) > 0))
    assert np.mean((np.prod(sample.values, axis=1) > 0) == sample.labels) > 0.85


def test_text_and_missing_cells_are_sampled_too():
    rng = np.random.default_rng(0)
    labels = rng.random(800) < 0.5
    values = np.column_stack([labels, np.where(labels & (rng.random(800) < 0.6), np.nan, rng.random(800))])
    sample = sample_of(rows_of(values, labels, {"c0": ("b3", "n78")}))
    assert sample.columns == ("c1", "c0")
    assert np.mean(sample.values[:, 1] == sample.labels) > 0.95
    assert np.isnan(sample.values[sample.labels == 1, 0]).mean() == pytest.approx(0.6, abs=0.1)


@pytest.mark.parametrize("count", [0, 1, 3, 400])
def test_one_class_of_one_repeated_row_is_sampled_or_comes_out_empty(count):
    public = rows_of(np.random.default_rng(0).normal(size=(100, 4)), np.zeros(100))
    sample = sample_of(rows_of(np.full((count, 4), 0.5), np.ones(count)), public)
    assert len(sample) == pytest.approx(count, abs=25)
    assert np.isfinite(sample.values).all()
    assert not (sample.values == 0.5).any()


def test_one_rows_part_moves_no_release_by_more_than_its_noise_allows(monkeypatch):
    """The two releases are the only places where rows meet noise, so their sensitivities are the proof."""
    from fedlark_edge.privacy import synthesizer

    def releases(rows, public):
        seen = []

        def record(exact, deviation, stream):
            seen.append((exact / deviation).ravel())
            return baseline[len(seen) - 1] if baseline else exact

        monkeypatch.setattr(synthesizer, "noisy", record)
        sample_of(rows, public)
        return seen

    rng = np.random.default_rng(0)
    for width, count in [(6, 400), (2, 3000)]:
        values = np.vstack([rng.normal(size=(count, width)), np.full((1, width), 1e9)])
        rows = rows_of(values, np.zeros(count + 1))
        baseline = []
        monkeypatch.setattr(
            synthesizer, "noisy", lambda exact, *_, kept=baseline: kept.append(exact) or exact
        )
        sample_of(rows[:-1], rows[:-1])
        moved = [
            np.linalg.norm(a - b)
            for a, b in zip(releases(rows[:-1], rows[:-1]), releases(rows, rows[:-1]), strict=True)
        ]
        assert np.sum(np.square(moved)) == pytest.approx(synthesizer.RELEASES / NOISE**2, rel=0.02)
        assert np.sum(np.square(moved)) <= synthesizer.RELEASES / NOISE**2 + 1e-9


def test_smote_interpolates_every_class_and_copies_no_row_even_if_duplicated():
    x = np.repeat(np.array([[0, 0], [1, 2], [2, 4], [10, 0], [10, 1], [50, 50]], np.float32), 6, axis=0)
    y = np.repeat([0, 0, 0, 1, 1, 2], 6)
    made_x, made_y = smote(x, y, neighbours=5, seed=0)
    assert np.bincount(made_y).tolist() == [18, 12]
    first, second = made_x[made_y == 0], made_x[made_y == 1]
    np.testing.assert_allclose(first[:, 1], 2 * first[:, 0], rtol=1e-5)
    assert (second[:, 0] == 10).all()
    assert ((second[:, 1] > 0) & (second[:, 1] < 1)).all()
    assert not {*map(tuple, x)} & {*map(tuple, made_x)}
