"""Which columns hold times, and the order in which they put a table's rows."""

import re
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from fedlark_core import gaps
from fedlark_core.arrays import Ints
from fedlark_core.config.data import DataConfig
from fedlark_core.errors import FedlarkError
from fedlark_edge.data import cells

DEFAULT_TIME = "t"
_UNIT = r"(?:[mun]?s|sec|seconds|millis|micros|nanos|utc|local|unix|epoch|iso)?"
# Matched against a name's letters. Only a stamp is surely a time: `time` can be a delay, and `ts` a slot.
_STAMP_NAME = re.compile(rf".*(?:timestamp|datetime|unixtime|epochtime|timeepoch){_UNIT}")
_CLOCK_NAME = re.compile(rf"(?:time|ts|t|utc|epoch|millis|uptime|elapsed|elapsedtime|date){_UNIT}")
_TIME_WORD = re.compile(r"time|(?:\b|_)(?:ts|t|at|utc|epoch)(?:\b|_)")
_CLOCK = r"[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?"
_DATE_OR_CLOCK = re.compile(r"\d{4}[-./]\d\d[-./]\d\d|\d\d?[-./]\d\d?[-./]\d{4}|\d\d?:\d\d:\d\d([.,]\d+)?$")
_YEAR_FIRST = r"^(\d{4})[-./](\d\d)[-./](\d\d)[ _T-](\d\d)[.:-](\d\d)[.:-](\d\d)"
_UNIX_TIMES_S = (1e9, 2.1e9)
_UNNAMED = 4
_PROBE_ROWS = 10_000


def _steps(times: "pd.Series[Any]", frame: pd.DataFrame, config: DataConfig) -> Any:
    """From each row's time to the next of the same node. `times` may cover only the first rows."""
    if config.node not in frame.columns:
        return times.diff().dropna()
    return times.groupby(cells.distinct(frame.iloc[: len(times)], config.node)[0]).diff().dropna()


def _runs_one_way(frame: pd.DataFrame, column: str, config: DataConfig) -> bool:
    times = pd.Series(gaps.readings(cells.numbers(frame, column), column))
    if times.is_monotonic_increasing or times.is_monotonic_decreasing:
        return True
    steps = _steps(times.ffill(), frame, config)
    return bool(abs(steps.sum()) >= 0.8 * steps.abs().sum())


def _is_unix_time(number: float) -> bool:
    """In seconds, or down to nanoseconds."""
    low, high = _UNIX_TIMES_S
    return any(low < number / 1000**power < high for power in range(4))


def _holds_times(frame: pd.DataFrame, column: str, kind: str, config: DataConfig) -> bool:
    letters = _letters(column)
    is_stamp, may_be_clock = _STAMP_NAME.fullmatch(letters), _CLOCK_NAME.fullmatch(letters)
    if kind == "O":
        texts = [str(cell).strip() for cell in cells.first_cells(frame[column])]
        dated = [
            _DATE_OR_CLOCK.match(text) or (may_be_clock and re.fullmatch(_CLOCK, text)) for text in texts
        ]
        return bool(is_stamp) or 2 * sum(map(bool, dated)) > len(texts)
    if kind not in "iuf":
        return kind == "M" or (kind == "m" and bool(is_stamp or may_be_clock))
    if not (is_stamp or may_be_clock or _TIME_WORD.search(column)):
        return False
    probe = cells.first_cells(frame[column])
    return bool(probe) and bool(
        is_stamp or _is_unix_time(np.median(probe)) or (may_be_clock and _runs_one_way(frame, column, config))
    )


def _letters(column: str) -> str:
    return re.sub(r"[\W_]", "", column)


def _rank(column: str) -> int:
    """The lowest is the likeliest to be the time of the row itself. A date alone is the coarsest."""
    letters = _letters(column)
    is_clock = _CLOCK_NAME.fullmatch(letters)
    fits = [letters == "timestamp", _STAMP_NAME.fullmatch(letters), is_clock and column != "date", is_clock]
    return next((rank for rank, fit in enumerate(fits) if fit), _UNNAMED)


def time_columns(frame: pd.DataFrame, among: Iterable[str], config: DataConfig) -> list[str]:
    """Those that hold times and have no other role, likeliest first."""
    free = set(among) - {config.label, config.node, *config.categories, *config.bounds}
    found = [
        column
        for column, dtype in zip(map(str, frame.columns), frame.dtypes, strict=True)
        if column in free and _holds_times(frame, column, dtype.kind, config)
    ]
    return sorted(found, key=lambda column: (_rank(column), column))


def _candidates(frame: pd.DataFrame, config: DataConfig) -> list[str]:
    """The column that orders the rows; or, if no name tells which, all that could."""
    if config.time is not None:
        if config.time:
            cells.require(frame, config.time, "time")
        return [config.time] if config.time else []
    if DEFAULT_TIME in frame.columns:
        return [DEFAULT_TIME]
    found = time_columns(frame, frame.columns, config)
    if found and _rank(found[0]) < _UNNAMED:
        return found[:1]
    return [column for column in found if column not in config.ignore]


def time_column(frame: pd.DataFrame, config: DataConfig) -> str | None:
    return next(iter(_candidates(frame, config)), None)


def _order_of(times: "pd.Series[Any]", frame: pd.DataFrame, config: DataConfig) -> Ints | None:
    """None if already in order. A row with no time stays beside the row before it."""
    times = times.ffill().bfill() if times.hasnans else times
    if times.is_monotonic_increasing or times.hasnans:
        return None
    steps = _steps(times.iloc[:_PROBE_ROWS].rank(method="dense"), frame, config)
    if (steps < 0).sum() > 4 * (steps > 0).sum():  # Newest first, and so are the rows that share a time.
        return len(times) - 1 - np.asarray(times.array[::-1].argsort(kind="stable"), dtype=np.int64)
    return np.asarray(times.array.argsort(kind="stable"), dtype=np.int64)


def _written(frame: pd.DataFrame, column: str) -> "pd.Series[Any]":
    written = frame[column].astype(str).str.strip()
    return written.mask(written.str.lower().isin(cells.MISSING))


def _clock_seconds(written: "pd.Series[Any]") -> "pd.Series[Any]":
    """Times of day with no date: a step back of over half a day is midnight."""
    written = written.str.replace(",", ".").str.replace(r"^([0-9]+:[0-9]+)$", r"\1:00", regex=True)
    seconds = pd.to_timedelta(written, errors="coerce").dt.total_seconds()
    return pd.Series(np.unwrap(seconds.ffill().bfill(), period=24 * 3600))


def _date_order(frame: pd.DataFrame, column: str, config: DataConfig) -> Ints | None:
    written = _written(frame, column)
    if written.isna().all():
        return None
    if written.dropna().str.fullmatch(_CLOCK).all():
        if column == "date" or not time_columns(frame, ["date"], config):
            return _order_of(_clock_seconds(written), frame, config)
        written = _written(frame, "date").ffill() + " " + written.str.replace(",", ".")
    if not re.match(r"\d{4}-\d\d-\d\d([ T]\d\d:|$)", str(written.dropna().iloc[0])):
        written = written.str.replace(_YEAR_FIRST, r"\1-\2-\3 \4:\5:\6", regex=True)
    first = str(written.dropna().iloc[0])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        guesses = [guess_datetime_format(first, dayfirst=day_first) for day_first in (False, True)]
    orders, unread = [], written.notna()
    for form in dict.fromkeys(["ISO8601", *filter(None, guesses)]):
        times = pd.to_datetime(written, format=form, utc=True, errors="coerce")
        failed = times.isna() & written.notna()
        if not failed.any():
            orders.append(_order_of(times, frame, config))
            if form == "ISO8601" or orders[-1] is None:
                return orders[-1]
        unread = min(unread, failed, key=np.count_nonzero)
    if not orders:
        if column == DEFAULT_TIME and config.time is None and unread.equals(written.notna()):
            return None  # A `t` with no date in it is some other column.
        is_clock = written.str.fullmatch(_CLOCK, na=False)
        unread = min(unread, written.notna() & ~is_clock, key=np.count_nonzero)
        raise cells.cell_error(frame, column, unread, 'is no time: correct it, or set data.time to ""')
    if len(orders) > 1 and not np.array_equal(*orders):  # type: ignore[arg-type]
        raise cells.cell_error(frame, column, written.notna(), "may be day or month first: write YYYY-MM-DD")
    return orders[0]


def _column_order(frame: pd.DataFrame, column: str, config: DataConfig) -> Ints | None:
    times = frame[column]
    if times.dtype.kind == "O":
        cells.refuse_stray_text(frame, column)
        return _date_order(frame, column, config)
    if times.is_monotonic_increasing:
        return None
    if times.dtype.kind in "iuf" and len(
        marked := gaps.positions(cells.numbers(frame, column, None), column)
    ):
        times = times.mask(np.isin(np.arange(len(times)), marked))
    return _order_of(times, frame, config)


def time_order(frame: pd.DataFrame, config: DataConfig) -> Ints | None:
    """The positions that put the rows in time order, or None if they are."""
    columns = _candidates(frame, config)
    orders = [_column_order(frame, column, config) for column in columns]
    for column, order in zip(columns[1:], orders[1:], strict=True):
        if not np.array_equal(order, orders[0]):  # type: ignore[arg-type]
            raise FedlarkError(
                f"{cells.source_of(frame)}: the times in {columns[0]!r} and {column!r} order the rows "
                "differently: name one in data.time"
            )
    return orders[0] if orders else None
