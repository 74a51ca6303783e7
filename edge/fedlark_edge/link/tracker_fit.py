"""Before training: how closely the fleet's reports tell the SINR, and what bias a new link should expect.

With too broad a spread, the bias that a tracker finds depends on how often the controller errs. The model
would then meet other inputs on a live link than it did in the logs.
"""

import math

import numpy as np

from fedlark_core.arrays import Floats
from fedlark_edge.link.guard import log_loss
from fedlark_edge.link.logs import Log, sent_in
from fedlark_edge.link.spec import LinkSpec
from fedlark_edge.link.tracker import BROAD_DB, UNKNOWN_BIAS_DB2, Tracker

_SPREADS_DB = (0.5, 0.9, BROAD_DB)
_MOST_FRAMES = 5000
TRACKER_SUMS = 4 * len(_SPREADS_DB)


def tracker_sums(spec: LinkSpec, log: Log) -> Floats:
    """One node's part. For each spread: a tracker's log loss, the bias that it finds, its square, and 1."""
    sent, report_db, reports_db = sent_in(log, spec.table), spec.usual_db, []
    cells = log[spec.report.name] if spec.report and spec.report.name in log else sent.errors * np.nan
    for cell in cells[-_MOST_FRAMES:].tolist():
        reports_db.append(report_db := spec.report_db(cell) if math.isfinite(cell) else report_db)
    is_known = sent.is_known[-_MOST_FRAMES:]
    aboves_db = (sent.thresholds_db[-_MOST_FRAMES:] - reports_db)[is_known].tolist()
    errors = (sent.errors[-_MOST_FRAMES:] == 1)[is_known].tolist()
    if not errors:
        return np.zeros(TRACKER_SUMS)
    sums = []
    for spread_db in _SPREADS_DB:
        tracker, steps = Tracker(spread_db), []
        for above_db, error in zip(aboves_db, errors, strict=True):
            steps.append((log_loss(error - tracker.observe(above_db, error), error), tracker.bias_db))
        losses, biases_db = np.transpose(steps[len(steps) // 5 :])  # At first it is still searching.
        sums += [losses.sum(), biases_db.mean(), biases_db.mean() ** 2, 1]
    return np.array(sums)


def with_tracker(spec: LinkSpec, total: Floats) -> LinkSpec:
    """`total` is the sum of every node's part. The fewer the nodes, the less their biases say of the next."""
    by_spread = total.reshape(len(_SPREADS_DB), -1)
    best = int(by_spread[:, 0].argmin())
    _, biases_db, squares, nodes = by_spread[best].tolist()
    if nodes < 1:
        return spec
    scatter = max(squares - biases_db**2 / nodes, 0)
    variance = min((scatter + UNKNOWN_BIAS_DB2 / nodes) / max(nodes - 2, 1), UNKNOWN_BIAS_DB2)
    found = {"spread_db": _SPREADS_DB[best], "bias_db": biases_db / nodes, "bias_variance": variance}
    return spec.model_copy(update=found)
