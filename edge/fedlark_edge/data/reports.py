"""Rows from raw srsRAN logs, the same for training and for prediction.

A row is a report in which blocks were sent, and its label says whether any failed. Its features come from
earlier reports: the report's own SINR and mean MCS are measured on the very blocks to be predicted.
"""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from fedlark_core.arrays import Bools, Floats
from fedlark_core.errors import FedlarkError
from fedlark_edge.data import cells, partition, srsran
from fedlark_edge.data.frame import Frame
from fedlark_edge.data.srsran import SCOPE, Link

Mean = Callable[[Floats], Floats]
_RECENT_REPORTS = 8
ROWS_PER_REPORT = 1 + 2 * _RECENT_REPORTS
"""A report shapes its own row and those after it: in two places, if its time is what changes."""
_RECORD_KEY = ("timestamp", "rnti", "dl_cqi", "ul_sinr", "ul_mcs", SCOPE.traffic)
_DECIMALS = {"prev_cqi": 2, "prev_sinr_db": 2, "prev_mcs": 2, "prev_bler": 4, "recent_bler": 4}


def fresh_in_order(log: Frame, known: set[bytes]) -> Frame:
    """A SCOPE log's reports by time, less those that it repeats or that are `known`, which gains them."""
    keys = np.column_stack([cells.readings(log, column) for column in _RECORD_KEY if column in log])
    fresh = []
    for position, key in enumerate(map(np.ndarray.tobytes, keys)):
        if key not in known:
            known.add(key)
            fresh.append(position)
    return log.take(np.array(fresh, np.int64)[np.argsort(keys[fresh, 0], kind="stable")])


def _before(values: Floats) -> Floats:
    return np.append(np.nan, values)[:-1]


def _recent_mean(values: Floats) -> Floats:
    """Each from its own window alone, so that no report's rounding reaches a later row."""
    windows = sliding_window_view(np.append(np.full(_RECENT_REPORTS, np.nan), values), _RECENT_REPORTS)[1:]
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nansum(windows, axis=1) / np.count_nonzero(~np.isnan(windows), axis=1))


def running_mean(values: Floats) -> Floats:
    """As the reference rows of `colosseum` have it. A few differ from `_recent_mean` in the last digit."""
    return pd.Series(values).rolling(_RECENT_REPORTS, min_periods=1).mean().to_numpy()


def _time_ms(log: Frame, link: Link) -> Floats:
    column = srsran.time_column(log)
    is_unix_s = column == "timestamp" and link is not SCOPE
    return np.asarray((cells.readings(log, column) * (1000 if is_unix_s else 1)).round())


def _features(log: Frame, link: Link, busy: Bools, mean: Mean) -> dict[str, Floats]:
    """For the busy ones among the reports of one carrier of one UE."""
    read = partial(cells.readings, log)
    bler, gap_ms = _before(read(link.bler)[busy]), np.diff(_time_ms(log, link)[busy], prepend=np.nan)
    features = {
        **{name: _before(read(column))[busy] for name, column in link.from_last_report.items()},
        **{name: _before(read(column)[busy]) for name, column in link.from_last_busy_report.items()},
        f"prev_{link.prefix}bler": bler / 100,
        f"recent_{link.prefix}bler": mean(bler) / 100,
        f"{link.prefix}gap_ms": np.where(gap_ms < 0, np.nan, gap_ms),
    }
    return features | {name: features[name].round(_DECIMALS[name]) for name in _DECIMALS.keys() & features}


def derive_rows(log: Frame, link: Link, mean: Mean | None = None) -> Frame:
    """A row for each report, with no label if it is idle. Each UE and carrier has its own past."""
    keys = [column for column in (srsran.UE, srsran.CARRIER) if column in log]
    codes = np.zeros(len(log), np.int64)
    for column in keys:
        own, names = cells.distinct(log, column)
        codes = np.unique(codes * (len(names) + 1) + own + 1, return_inverse=True)[1]
    is_busy = srsran.is_busy(log, link)
    features = defaultdict[str, Floats](lambda: np.full(len(log), np.nan))
    for series in partition.group(codes, int(codes.max(initial=0)) + 1):
        for name, values in _features(log.take(series), link, is_busy[series], mean or _recent_mean).items():
            features[name][series[is_busy[series]]] = values
    named = {srsran.UE: log[srsran.UE]} if srsran.UE in log else {}
    named |= {"peer": log[srsran.CARRIER]} if srsran.CARRIER in log else {}
    label = np.where(is_busy, np.sign(cells.readings(log, link.bler)), np.nan)
    columns = {"t": _time_ms(log, link), **named, **features, link.label: label}
    return replace(log, columns=columns, units={"t": "ms"})


def busy_rows(log: Frame, link: Link, mean: Mean | None = None) -> Frame:
    return derive_rows(log, link, mean).take(srsran.is_busy(log, link))


def in_order(log: Frame, link: Link) -> Frame:
    return fresh_in_order(log, set()) if link is SCOPE else log


def link_for(log: Frame, features: Collection[str]) -> Link | None:
    """The direction whose rows a model with these features was trained on, if the table is a raw log."""
    links = () if all(name in log for name in features) else srsran.links_in(log)
    nothing = log.take(slice(0))
    return next((link for link in links if set(features) <= derive_rows(nothing, link).columns.keys()), None)


def rows_to_predict(log: Frame, link: Link) -> Frame:
    return busy_rows(in_order(log, link), link)


def next_row(log: Frame, link: Link) -> Frame:
    """The row of a busy report one period after the log's last, on the same carrier and UE."""
    if not len(log):
        raise FedlarkError(f"{log.source} has no reports")
    log, time = in_order(log, link), srsran.time_column(log)
    ahead = log.take(np.append(np.arange(len(log)), len(log) - 1))
    steps = np.diff(times := cells.readings(log, time))
    period: Any = np.median(steps[steps > 0]) if (steps > 0).any() else np.nan
    ahead.columns[time] = np.append(times, times[-1] + period)
    ahead.columns[link.traffic] = np.append(cells.readings(log, link.traffic), 1)
    return derive_rows(ahead, link).take(slice(-1, None))
