import numpy as np
import pytest
from sklearn import metrics

from fedlark_core.learning.objectives import class_metrics, softmax
from fedlark_edge import bulk
from fedlark_edge.stacking import run_in_step
from support.engine import Rig


def test_each_nodes_histogram_is_numpys():
    generator, by_column = np.random.default_rng(0), [np.array([-1, 0, 0.5, 1]), np.array([0.0, 9])]
    edges, lengths = np.concatenate(by_column), np.array([4, 2])
    cells = {str(rows): list(generator.normal(size=(2, rows)).astype("f4")) for rows in (0, 1, 50, 40_000)}
    cells["50"][1][:4] = np.nan, np.inf, -np.inf, 0
    found = dict(run_in_step({node: bulk.histograms(own, edges, lengths) for node, own in cells.items()}))
    for node, own in cells.items():
        expected = [
            [*np.histogram(column[np.isfinite(column)], bins)[0], np.isnan(column).sum()]
            for column, bins in zip(own, by_column, strict=True)
        ]
        assert found[node].tolist() == [*expected[0], *expected[1]]


@pytest.mark.filterwarnings("ignore:.*(y_pred contains classes|A single label)")
def test_each_run_of_rows_has_scikit_learns_metrics():
    generator, lengths = np.random.default_rng(0), [1, 4, 60]
    outputs, y = generator.normal(size=(65, 3)).astype("f4"), generator.integers(3, size=65)
    runs = np.split(np.arange(65), np.cumsum(lengths)[:-1])
    for found, rows in zip(class_metrics(outputs, y, lengths), runs, strict=True):
        assert found == pytest.approx(
            {
                "accuracy": metrics.accuracy_score(y[rows], outputs[rows].argmax(1)),
                "balanced_accuracy": metrics.balanced_accuracy_score(y[rows], outputs[rows].argmax(1)),
                "log_loss": metrics.log_loss(y[rows], softmax(outputs[rows]), labels=range(3)),
            }
        )


def test_nodes_score_and_are_charged_as_they_are_alone(tmp_path, monkeypatch):
    together = Rig(tmp_path / "together")
    found = together.run().methods["fedavg"]
    monkeypatch.setattr(bulk, "_SMALL_ROWS", 0)
    alone = Rig(tmp_path / "alone")
    expected = alone.run().methods["fedavg"]
    for node, score in expected.nodes.items():
        assert found.nodes[node].figures == pytest.approx(score.figures)
    assert together.rounds()[-1].metrics == pytest.approx(alone.rounds()[-1].metrics)
    assert [each.flops for _, each in together.exchanges] == [each.flops for _, each in alone.exchanges]
