"""The one reader of a column of times, for datasets and channel traces. Dates are parsed by pandas."""

import re
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from fedlark_core import gaps
from fedlark_core.arrays import Floats
from fedlark_core.config.data import DataConfig
from fedlark_core.errors import FedlarkError
from fedlark_core.units import SECONDS, factor
from fedlark_edge.data import cells
from fedlark_edge.data.frame import Cells, Frame

_TIME_OF_DAY = r"[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:[.,:][0-9]+)?)?(?: ?[AaPp][Mm])?"
_ISO = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:|$)")
_HALF_DAY = r" ?([AaPp][Mm])$"
_FRACTION = (r"(\d:\d\d:\d\d)[,:](\d+)", r"\1.\2")
_USUAL_SPELLINGS = (
    (r"^(\d{4})[-./]?(\d\d)[-./]?(\d\d)[ _T-](\d\d)[.:-]?(\d\d)[.:-]?(\d\d)", r"\1-\2-\3 \4:\5:\6"),
    _FRACTION,
    (_HALF_DAY, r" \1"),
)
_UNIT_IN_NAME = re.compile(
    r"(?:\b|_|time|stamp)(?:(s|sec|secs|seconds)|(m|u|μ|n)s(?:ec)?|(milli|micro|nano)\w*)\W*$"
)
_PREFIXES = {"m": "ms", "milli": "ms", "u": "us", "μ": "us", "micro": "us", "n": "ns", "nano": "ns"}
_UNIX_TIMES_S = (1e9, 2.1e9)
_LATEST_S = 1e11
"""Unix time in milliseconds is above this, and no time in seconds is."""
_DAY_S = SECONDS["d"]
_MISSING = {*cells.MISSING, "none", "nat"}
_PROBE_CELLS = 15
_ANY_DAY = "1970-01-01 "


class Times(NamedTuple):
    ticks: Any
    """NaN for a row with no time."""
    tick_s: float | None
    """None for numbers of which nothing gives the unit."""
    is_dated: bool = False
    """Whether they mean the same in every file, as dates and Unix times do."""


def unix_tick_s(numbers: Any) -> float | None:
    """The unit in which these are Unix times, from seconds down to nanoseconds; None if they are not."""
    low, high = _UNIX_TIMES_S
    middle = sorted(numbers)[len(numbers) // 2] if len(numbers) else 0
    return next(
        (SECONDS[unit] for unit in ("s", "ms", "us", "ns") if low < middle * SECONDS[unit] < high), None
    )


def filled(ticks: Any) -> Any:
    """A row with no time gets that of the row before it."""
    has_gaps = ticks.dtype.kind == "f" and np.isnan(ticks).any()
    return pd.Series(ticks).ffill().bfill().to_numpy() if has_gaps else ticks


def _stated_tick_s(frame: Frame, column: str, config: DataConfig) -> float | None:
    """By the cells, else the setting, else the column's name."""
    if column in frame.units and (size := factor(frame.units[column], "s")):
        return size
    if config.time_unit:
        return SECONDS[config.time_unit]
    named = _UNIT_IN_NAME.search(column)
    return SECONDS[_PREFIXES.get(named[2] or named[3], "s")] if named else None


def _number_times(frame: Frame, column: str, config: DataConfig) -> Times:
    if config.time_format:
        raise FedlarkError(f"{frame.source}: to read {column!r} by data.time_format, name it in data.time")
    ticks = frame[column]
    if ticks.dtype.kind != "i" or len(gaps.positions(ticks, column)):
        ticks = cells.readings(frame, column)
    tick_s, unix_s = (
        _stated_tick_s(frame, column, config),
        unix_tick_s(cells.first_cells(ticks, _PROBE_CELLS)),
    )
    return Times(ticks, tick_s, unix_s is not None and tick_s in (None, unix_s))


def _since_1970_s(moments: pd.DatetimeIndex) -> Floats:
    in_utc = (moments.tz_convert(None) if moments.tz else moments).to_numpy()
    return np.asarray((in_utc - np.datetime64(0, "s")) / np.timedelta64(1, "s"))


def _written(cells_of_column: Cells) -> "pd.Index[str]":
    return pd.Index(cells_of_column, dtype="str").str.strip()


def _first(written: "pd.Index[str]") -> str:
    """The first cell that is not missing, which shows how all are written."""
    return next((cell for cell in written if cells.plain(cell) not in _MISSING), "")


def _formats(first: str) -> list[str]:
    """Those that a date may be in. pandas guesses none for AM and PM."""
    bare = re.sub(_HALF_DAY, "", first)
    if bare == first and _ISO.match(first):
        return ["ISO8601"]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        day_first = (False, True) if not re.match(r"\d{4}", first) else (False,)
        guesses = [guess_datetime_format(bare, dayfirst=choice) for choice in day_first]
    found = [form if bare == first else form.replace("%H", "%I") + " %p" for form in filter(None, guesses)]
    return list(dict.fromkeys(found)) or ["ISO8601"]


def _dates_s(written: "pd.Index[str]", form: str | None) -> list[Floats]:
    """In each format that may be meant, with NaN for a cell that does not fit."""
    first = _first(written)
    for pattern, usual in () if form else _USUAL_SPELLINGS:
        if (respelled := re.sub(pattern, usual, first)) != first.replace("T", " ", 1):
            first, written = respelled, written.str.replace(pattern, usual, regex=True)
    try:
        return [
            _since_1970_s(pd.to_datetime(written, format=own, utc=True, errors="coerce", cache=False))
            for own in ([form] if form else _formats(first))
        ]
    except (ValueError, re.error) as error:
        raise FedlarkError(f"the format in data.time_format is not one of strptime: {error}") from error


def _of_day_s(written: "pd.Index[str]", form: str | None) -> Floats:
    if form or re.search(_HALF_DAY, _first(written)):
        return _dates_s(written if form else _ANY_DAY + written, form)[0] % _DAY_S
    written = written.where(written.str.fullmatch(_TIME_OF_DAY)).str.replace(*_FRACTION, regex=True)
    written = written.str.replace(r"^([0-9]+:[0-9]+)$", r"\1:00", regex=True)
    return np.asarray(pd.to_timedelta(written, errors="coerce").total_seconds())


def _unwrapped(seconds: Floats, period_s: float) -> Floats:
    """A clock that steps back by over half its period has passed midnight."""
    steps = np.diff(filled(seconds), prepend=filled(seconds)[:1])
    way = 1 if (steps > 0).sum() >= (steps < 0).sum() else -1  # The newest row may come first.
    # A leap forward by nearly the whole period is a late row from before midnight.
    turns = (way * steps < -period_s / 2).astype(np.int64) - (way * steps > period_s * 23 / 24)
    unwrapped: Floats = seconds + way * period_s * turns.cumsum()
    return unwrapped


def _fitting(frame: Frame, column: str, readings: list[Floats]) -> list[Floats]:
    """The readings that leave out no cell."""
    unread = [np.isnan(seconds) for seconds in readings]
    for wrong in filter(np.any, unread):
        wrong[wrong] = [cells.plain(cell) not in _MISSING for cell in frame[column][wrong]]
    if all(wrong.any() for wrong in unread):
        cause = "is no time: correct it, or give its format in data.time_format"
        raise frame.error(column, min(unread, key=np.count_nonzero), cause)
    return [seconds for seconds, wrong in zip(readings, unread, strict=True) if not wrong.any()]


def _has_dates(frame: Frame) -> bool:
    return (
        "date" in frame
        and frame["date"].dtype.kind in "OM"
        and any(
            re.search(r"\d[-./ ]\w+[-./, ]+\d", str(cell)) for cell in cells.first_cells(frame["date"], 1)
        )
    )


def _text_times(frame: Frame, column: str, config: DataConfig) -> list[Times]:
    written, form = _written(frame[column]), config.time_format
    if not (first := _first(written)):
        return [Times(np.full(len(frame), np.nan), 1.0)]
    if not form and cells.is_number(cells.plain(first)):
        cells.refuse_stray_text(frame, column)
    if re.search("%[djcx]", form) if form else not re.fullmatch(_TIME_OF_DAY, first):
        return [Times(own, 1.0, True) for own in _fitting(frame, column, _dates_s(written, form))]
    [seconds] = _fitting(frame, column, [_of_day_s(written, form)])
    if column == "date" or not _has_dates(frame):
        has_hours = not form or re.search("%[HIX]", form)
        return [Times(_unwrapped(seconds, _DAY_S if has_hours else SECONDS["h"]), 1.0)]
    days = _fitting(frame, "date", _dates_s(_written(frame["date"]), None))
    return [Times(filled(own) // _DAY_S * _DAY_S + seconds, 1.0, True) for own in days]


def read_times(frame: Frame, column: str, config: DataConfig) -> list[Times]:
    """The column's times. There are two readings where a date leaves open whether the day comes first."""
    kind = frame[column].dtype.kind
    if kind == "M":
        return [Times(_since_1970_s(pd.DatetimeIndex(frame[column])), 1.0, True)]
    if kind == "m":
        return [Times(np.asarray(pd.TimedeltaIndex(frame[column]).total_seconds()), 1.0)]
    return _text_times(frame, column, config) if kind == "O" else [_number_times(frame, column, config)]


def day_first_error(frame: Frame, column: str) -> FedlarkError:
    column = "date" if _has_dates(frame) else column
    fix = "write YYYY-MM-DD" if column == "date" else "give its format in data.time_format"
    return frame.error(column, ~pd.isna(frame[column]), f"may be day or month first: {fix}")


def _end_to_end(seconds: Floats, sessions: Any) -> Floats:
    """A clock that starts again carries on from where it had come to."""
    starts = np.flatnonzero(np.diff(sessions, prepend=-1))
    first_s, last_s = np.fmin.reduceat(seconds, starts), np.fmax.reduceat(seconds, starts)
    lost_s = np.fmax(np.append(0, filled(last_s)[:-1] - first_s[1:]), 0).cumsum()
    return np.asarray(seconds + np.repeat(lost_s, np.diff(starts, append=len(seconds))))


def elapsed_s(frame: Frame, column: str, config: DataConfig) -> tuple[Floats, bool]:
    """Seconds since the earliest row, and whether the unit is a guess: Unix time by its size, or seconds."""
    readings = []
    for ticks, tick_s, is_dated in read_times(frame, column, config):
        size_s = tick_s or unix_tick_s(cells.first_cells(ticks, _PROBE_CELLS)) or 1.0
        if (wrong := np.abs(ticks) * size_s >= _LATEST_S).any():
            raise frame.error(
                column, wrong, "is too large for its unit: give the right one in data.time_unit"
            )
        seconds = (ticks - np.fmin.reduce(ticks)) / (1 / size_s) if len(ticks) else np.empty(0)
        if frame.sessions is not None and len(ticks) and not is_dated:
            seconds = _end_to_end(seconds, frame.sessions)
        readings.append(seconds.round(6))  # A float holds a date to under a microsecond.
    if not np.array_equal(readings[0], readings[-1], equal_nan=True):
        raise day_first_error(frame, column)
    return readings[0], tick_s is None
