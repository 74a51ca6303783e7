"""From a log to what the model trains on."""

from collections import deque
from typing import NamedTuple

import numpy as np

from fedlark_core.arrays import Float32s, Ints
from fedlark_edge.link.history import History, Moment, input_count
from fedlark_edge.link.logs import Log, sent_in
from fedlark_edge.link.spec import LinkSpec

HORIZONS = (3, 6, 12)
"""The model also forecasts the report this many frames on. An outcome is one bit and a report is a number,
so that teaches its hidden layers the channel from far fewer rows."""
_FORECAST_UNIT_DB = 3.0


class Examples(NamedTuple):
    """One for each row of the log whose MCS and outcome are known."""

    x: Float32s
    y: Float32s
    """The threshold less the anchor; 1 for an error or -1 for none; the report's change at each horizon."""
    rows: Ints
    """Where each is in the log."""


def derive(spec: LinkSpec, log: Log) -> Examples:
    """Replays the log as a live controller would have met it, so an input holds only what was known then."""
    sent = sent_in(log, spec.table)
    count = len(sent.errors)
    cells = np.full((count, len(spec.columns)), np.nan)
    for place, column in enumerate(spec.columns):
        cells[:, place] = log.get(column.name, np.nan)
    outcomes = zip(
        sent.is_known.tolist(), sent.thresholds_db.tolist(), (sent.errors == 1).tolist(), strict=True
    )
    x, levels_db = np.empty((count, input_count(spec)), np.float32), np.empty((count, 2))
    history, waiting, is_usable = History.of(spec), deque[Moment](), sent.is_known.copy()
    for row in range(count):
        if len(waiting) == spec.feedback_delay:
            earlier, (is_known, threshold_db, error) = waiting.popleft(), next(outcomes)
            if is_known:
                history.observe(spec, earlier, threshold_db, error)
        waiting.append(moment := history.advance(spec, cells[row].tolist()))
        x[row], levels_db[row] = moment.inputs, (moment.anchor_db, history.reports.latest_db[0])
        is_usable[row] &= moment.is_familiar

    rows, (anchors_db, reports_db) = np.flatnonzero(is_usable), levels_db.T
    changes_db = [reports_db.take(rows + frames, mode="clip") - reports_db[rows] for frames in HORIZONS]
    y = [
        sent.thresholds_db[rows] - anchors_db[rows],
        2 * sent.errors[rows] - 1,
        *(change_db / _FORECAST_UNIT_DB for change_db in changes_db),
    ]
    return Examples(x[rows], np.column_stack(y).astype(np.float32), rows)
