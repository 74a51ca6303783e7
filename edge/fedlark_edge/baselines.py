"""How well a node's test rows are answered with no model at all."""

from typing import Any

import numpy as np

from fedlark_core.learning.losses import errors
from fedlark_core.rows import BINARY_CLASSES, Rows
from fedlark_edge.data.datasets import NodeRows


def baselines(rows: NodeRows, is_log: bool) -> dict[str, Any]:
    """As fields of a `NodeSummary`."""
    train, test = rows.train, rows.test
    labels = np.concatenate([train.labels, rows.validation.labels, test.labels])
    last = labels[_last_known(test, len(labels))]
    if not train.form.targets:
        return {
            "error_rate": _share(labels) if train.classes == BINARY_CLASSES else None,
            "majority_accuracy": _share(test.labels == np.bincount(train.labels).argmax()),
            "repeat_accuracy": _share(test.labels == last) if is_log else None,
        }
    answers = {"node mean": train.labels.mean(axis=0, dtype=np.float64)}
    if train.form.forecasts:
        latest = test.latest_targets()
        last = np.where(np.isnan(latest), last, latest)
    if is_log:
        answers["repeat last"] = last
    return {"baselines": {name: errors(answer, test.labels) for name, answer in answers.items()}}


def _share(ones: Any) -> float:
    return int(np.count_nonzero(ones)) / len(ones)


def _last_known(test: Rows, count: int) -> Any:
    """For each test example, the latest of all `count` whose label is known by then."""
    first, horizon = count - len(test), test.form.window.horizon if test.form.window else 0
    if test.ends is None or not horizon:
        return np.arange(first - 1, count - 1)
    return first - 1 + np.searchsorted(test.ends + horizon, test.ends, side="right")
