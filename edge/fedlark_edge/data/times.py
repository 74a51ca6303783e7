"""Which columns hold times, the order in which they put a table's rows, and which rows are recent."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from fedlark_core.arrays import Ints
from fedlark_core.config.data import DataConfig
from fedlark_core.errors import FedlarkError
from fedlark_edge.data import cells, clock
from fedlark_edge.data.frame import Frame

DEFAULT_TIME = "t"
_UNIT = r"(?:[mun]?s|sec|seconds|millis|micros|nanos|utc|local|unix|epoch|iso)?"
# Matched against a name's letters. Only a stamp is surely a time: `time` can be a delay, and `ts` a slot.
_STAMP_NAME = re.compile(rf".*(?:timestamp|datetime|unixtime|epochtime|timeepoch){_UNIT}")
_CLOCK_NAME = re.compile(rf"(?:time|ts|t|utc|epoch|millis|uptime|elapsed|elapsedtime|date){_UNIT}")
_TIME_WORD = re.compile(r"time|(?:\b|_)(?:ts|t|at|utc|epoch)(?:\b|_)")
_DATE_OR_CLOCK = re.compile(r"\d{4}[-./]\d\d[-./]\d\d|\d\d?[-./]\d\d?[-./]\d{4}|\d\d?:\d\d:\d\d([.,]\d+)?$")
_HAS_CLOCK = re.compile(r"\b\d\d?:\d\d\b")
_STAMP, _CLOCK, _WORD, _UNNAMED = 1, 3, 4, 5
"""The highest rank of each kind of name."""
_PROBE_CELLS = 25
_PROBE_ROWS = 10_000


@lru_cache(4096)
def _rank(column: str) -> int:
    """The lowest is the likeliest to be the time of the row itself. A date alone is the coarsest."""
    letters = re.sub(r"[\W_]", "", column)
    is_clock = _CLOCK_NAME.fullmatch(letters)
    fits = [letters == "timestamp", _STAMP_NAME.fullmatch(letters), is_clock and column != "date", is_clock]
    return next((rank for rank, fit in enumerate([*fits, _TIME_WORD.search(column)]) if fit), _UNNAMED)


def may_hold_times(column: str) -> bool:
    """Of a column of numbers, by its name alone."""
    return _rank(column) < _UNNAMED


def _rises(ticks: Any) -> bool:
    return bool((ticks[1:] >= ticks[:-1]).all())


def _steps(ticks: Any, frame: Frame, config: DataConfig) -> Any:
    """From each row's time to the next of the same node and session. `ticks` may end before the frame."""
    head = frame.take(slice(len(ticks)))
    nodes = cells.distinct(head, config.node)[0] if config.node in head else np.zeros(len(ticks), np.int8)
    by_node = np.argsort(nodes, kind="stable")
    is_next = np.diff(nodes[by_node]) == 0
    if head.sessions is not None:
        is_next &= np.diff(head.sessions[by_node]) == 0
    return np.diff(ticks[by_node])[is_next]


def _runs_one_way(frame: Frame, column: str, config: DataConfig) -> bool:
    ticks = clock.filled(cells.readings(frame, column))
    if _rises(ticks) or _rises(ticks[::-1]):
        return True
    steps = _steps(ticks, frame, config)
    return bool(abs(steps.sum()) >= 0.8 * np.abs(steps).sum())


def _holds_times(frame: Frame, column: str, config: DataConfig) -> bool:
    kind, rank = frame[column].dtype.kind, _rank(column)
    if kind == "O":
        texts = [str(cell).strip() for cell in cells.first_cells(frame[column], _PROBE_CELLS)]
        dated = [_DATE_OR_CLOCK.match(text) or (rank <= _CLOCK and _HAS_CLOCK.search(text)) for text in texts]
        return rank <= (_CLOCK if config.time_format else _STAMP) or 2 * sum(map(bool, dated)) > len(texts)
    if kind not in "iuf":
        return kind == "M" or (kind == "m" and rank <= _CLOCK)
    if not may_hold_times(column) or not (probe := cells.first_cells(frame[column])):
        return False
    if rank <= _STAMP or clock.unix_tick_s(probe):
        return True
    return rank <= _CLOCK and _runs_one_way(frame, column, config)


def time_columns(frame: Frame, among: Iterable[str], config: DataConfig) -> list[str]:
    """Those that hold times and have no other role, likeliest first."""
    taken = {*config.labels, config.node, *config.categories, *config.bounds}
    found = [
        column
        for column in among
        if column not in taken and frame[column].ndim == 1 and _holds_times(frame, column, config)
    ]
    return sorted(found, key=lambda column: (min(_rank(column), _WORD), column))


def _is_default_time(frame: Frame) -> bool:
    """A `t` of words is some other column."""
    if DEFAULT_TIME not in frame or frame[DEFAULT_TIME].dtype.kind != "O":
        return DEFAULT_TIME in frame
    return any(
        re.search(r"^\W?\d|\d:\d", str(cell)) for cell in cells.first_cells(frame[DEFAULT_TIME], _PROBE_CELLS)
    )


def _candidates(frame: Frame, config: DataConfig) -> list[str]:
    """The column that orders the rows; or, if no name tells which, all that could."""
    if config.time is not None:
        if config.time:
            frame.require(config.time, "time", "data.time")
        return [config.time] if config.time else []
    if _is_default_time(frame):
        return [DEFAULT_TIME]
    found = time_columns(frame, frame.columns, config)
    if config.time_format and not found:
        raise FedlarkError(f"{frame.source} has no known time column for data.time_format: set data.time")
    if found and _rank(found[0]) <= _CLOCK:
        return found[:1]
    return [column for column in found if column not in config.ignore]


def time_column(frame: Frame, config: DataConfig) -> str | None:
    return next(iter(_candidates(frame, config)), None)


def _order_of(times: clock.Times, frame: Frame, config: DataConfig) -> Ints | None:
    """None if already in order. A row with no time stays beside the row before it."""
    ticks = clock.filled(times.ticks)
    if _rises(ticks) or pd.isna(ticks[0]):
        return None
    steps = _steps(ticks[:_PROBE_ROWS], frame, config)
    if (steps < 0).sum() > 4 * (steps > 0).sum():  # Newest first, and so are the rows that share a time.
        order: Ints = len(ticks) - 1 - np.argsort(ticks[::-1], kind="stable")
    else:
        order = np.argsort(ticks, kind="stable")
    if frame.sessions is not None and not times.is_dated:
        order = order[np.argsort(frame.sessions[order], kind="stable")]
    return order


def _column_order(frame: Frame, column: str, config: DataConfig) -> Ints | None:
    if frame[column].dtype.kind in "biuf" and not config.time_format and _rises(frame[column]):
        return None
    orders = [_order_of(times, frame, config) for times in clock.read_times(frame, column, config)]
    if any(order is None for order in orders):
        return None
    if not np.array_equal(orders[0], orders[-1]):  # type: ignore[arg-type]
        raise clock.day_first_error(frame, column)
    return orders[0]


def time_order(frame: Frame, config: DataConfig) -> Ints | None:
    """The positions that put the rows in time order, or None if they are."""
    columns = _candidates(frame, config)
    orders = [_column_order(frame, column, config) for column in columns]
    for column, order in zip(columns[1:], orders[1:], strict=True):
        if not np.array_equal(order, orders[0]):  # type: ignore[arg-type]
            raise FedlarkError(
                f"{frame.source}: the times in {columns[0]!r} and {column!r} order the rows differently: "
                "name one in data.time"
            )
    return orders[0] if orders else None


def recent(frame: Frame, config: DataConfig) -> Callable[[Ints], Ints]:
    """From the positions of one node's rows, in time order, to those that `data.recent` keeps."""
    if config.recent_s is None:
        first = -int(config.recent or 0)
        return lambda positions: positions[first:]
    if (column := time_column(frame, config)) is None:
        raise FedlarkError(f"{frame.source} has no times for data.recent: set data.time, or count rows")
    seconds, is_guess = clock.elapsed_s(frame, column, config)
    if is_guess and len(frame) and not clock.unix_tick_s(cells.first_cells(frame[column])):
        raise FedlarkError(f"{frame.source}: data.recent needs the unit of {column!r}: set data.time_unit")
    seconds, span_s = clock.filled(seconds), config.recent_s
    return lambda positions: positions[~(seconds[positions] <= seconds[positions[-1:]] - span_s)]
