"""One file of a channel trace: which of its columns are which, and its samples of one signal."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from fedlark_core import gaps
from fedlark_core.arrays import Bools, Floats, Ints
from fedlark_core.config.data import DataConfig
from fedlark_core.config.trace import TraceReading
from fedlark_core.errors import FedlarkError
from fedlark_edge.csi.replay import duration_s
from fedlark_edge.data import cells, clock, files, srsran, tables, times
from fedlark_edge.data.frame import Frame

_TIME_COLUMNS = ("t", "time_s", "time")
_POSITION_COLUMNS = ("x_m", "y_m")
_NAMED, _DOCUMENTED, _PLAIN = range(3)
"""How a signal's column was found, the surest way first."""
_UNITS = {"db", "dbm"}
_SERVING_CELL = {
    "lte",
    "nr",
    "4g",
    "5g",
    "ss",
    "rs",
    "dl",
    "ul",
    "pusch",
    "serving",
    "cell",
    "pcell",
    "signal",
}
"""Words that tools put beside a signal's name. Any other may mean a neighbour, a target or an offset."""


class Signal(NamedTuple):
    columns: tuple[str, str]
    """To the base station, and to the UAV."""
    words: tuple[str, ...]
    low: float
    high: float
    meaning: str
    marks: tuple[float, ...]
    """What loggers write for no reading, beside the marks of any table."""


SIGNALS = {
    "gain": Signal(
        ("gain_bs", "gain_uav"),
        (),
        0,
        1,
        "a linear power gain",
        (-1, 99, 255, -999, 999, -9999, 9999, 32767, 65535),
    ),
    "rsrp": Signal(
        ("rsrp_dbm", "rsrp_uav_dbm"), ("rsrp", "ssrsrp"), -200, 0, "an RSRP in dBm", (-255, -1, 0, 99, 127)
    ),
    "snr": Signal(
        ("snr_db", "snr_uav_db"),
        ("snr", "sinr", "rssnr", "sssinr"),
        -100,
        100,
        "an SNR in dB",
        (-255, -128, -127, -99, 99, 127),
    ),
}


class Samples(NamedTuple):
    """The rows of one file that measure a signal on either route."""

    names: list[str]
    track: Ints
    time_s: Floats
    values: Floats
    positions_m: Floats
    length_s: float
    guessed_step_s: float | None
    """The median time from a track's row to its next, if nothing gives the times' unit."""


def _median_step_s(track: Ints, times_s: Floats) -> float | None:
    order = np.lexsort((times_s, track))
    steps_s = np.diff(times_s[order])[np.diff(track[order]) == 0]
    return float(np.median(steps_s[steps_s > 0])) if (steps_s > 0).any() else None


def _words(column: str) -> list[str]:
    return re.findall(r"[^\W_]+", column)


def _plain_column(frame: Frame, signal: Signal) -> str | None:
    """The one column that names the signal with the fewest other words."""
    extra = {}
    for column in frame.columns:
        words = set(_words(column)) - _UNITS
        if len(words.intersection(signal.words)) == 1 and words <= _SERVING_CELL.union(signal.words):
            extra[column] = len(words)
    plainest = [column for column in extra if extra[column] == min(extra.values())]
    return plainest[0] if len(plainest) == 1 else None


def _chosen_rows(frame: Frame, reading: TraceReading) -> Frame:
    kept = np.ones(len(frame), bool)
    for column, value in reading.trace_rows.items():
        frame.require(column, "row-choosing", "radio.trace_rows")
        codes, names = tables.coded(frame, column)
        if value not in names:
            held = ", ".join(map(repr, names[:10]))
            raise FedlarkError(
                f"{frame.source}: radio.trace_rows wants {column!r} to be {value!r}, not {held}"
            )
        kept &= codes == names.index(value)
    return frame.take(kept)


class TraceTable:
    """It holds no column but those of its signals, times, tracks and positions."""

    def __init__(self, path: Path, reading: TraceReading) -> None:
        keys = ("time", "time_format", "time_unit", "node", "decimal")
        self._config = config = DataConfig(**{key: getattr(reading, f"trace_{key}") for key in keys})
        self._name, frame = files.node_id(path), files.read_frame(path, config)
        if not len(frame):
            raise FedlarkError(f"{path} has no rows")
        self._is_base_station = srsran.is_base_station(frame)
        if reading.trace_rows:  # A column may hold numbers in these rows alone.
            frame = cells.parse_numbers(
                _chosen_rows(frame, reading), config.decimal, files.text_columns(config)
            )
        else:
            frame = srsran.channel_rows(frame)
        documented = {"_".join(_words(column)): column for column in frame.columns}
        self._columns: dict[str, str] = {
            role: documented[role]
            for role in (*_POSITION_COLUMNS, *(role for own in SIGNALS.values() for role in own.columns))
            if role in documented
        }
        for role, column in reading.trace_columns.items():
            frame.require(column, role, f"radio.trace_columns.{role}")
            self._columns[role] = column
        self.sureness = self._find_signals(frame, reading)
        """By signal that the table has a column of."""
        usual = (documented[name] for name in _TIME_COLUMNS if name in documented and config.time is None)
        self._time = next(usual, None) or times.time_column(frame, config) or ""
        if not self._time:
            raise FedlarkError(f"{path} has no column of times, only {frame.listing()}: set radio.trace_time")
        if config.node not in ("", DataConfig().node):
            frame.require(config.node, "node", "radio.trace_node")
        used = {*self._columns.values(), self._time, "date", config.node}
        frame.columns = {column: own for column, own in frame.columns.items() if column in used}
        self._frame = frame

    def _find_signals(self, frame: Frame, reading: TraceReading) -> dict[str, int]:
        sureness = {}
        for name, signal in SIGNALS.items():
            if self._columns.keys() & signal.columns:
                sureness[name] = _NAMED if reading.trace_columns.keys() & signal.columns else _DOCUMENTED
            if signal.columns[0] not in self._columns and (column := _plain_column(frame, signal)):
                self._columns[signal.columns[0]] = column
                sureness.setdefault(name, _PLAIN)
        if not sureness:
            likely = [repr(column) for column in frame.columns if re.search("rsrp|si?nr|gain|level", column)]
            raise FedlarkError(
                f"{frame.source} has no column that is surely gain_bs, rsrp_dbm or snr_db, only "
                f"{', '.join(likely[:20]) or frame.listing()}: name one, as in "
                "radio.trace_columns.rsrp_dbm=NAME"
            )
        return sureness

    def _signal(self, role: str, signal: Signal) -> Floats:
        frame, column = self._frame, self._columns.get(role)
        if column is None:
            return np.full(len(frame), np.nan)
        if (unit := frame.units.get(column, "db")) not in _UNITS:  # People write dB for dBm.
            raise FedlarkError(f"{frame.source}: column {column!r} is in {unit}, and not {signal.meaning}")
        values = gaps.readings(cells.readings(frame, column), role)
        values = np.where(np.isin(values, signal.marks), np.nan, values)
        if (wrong := (values < signal.low) | (values > signal.high)).any():
            fix = "leave a gap empty, or name another signal in radio.trace_columns"
            raise frame.error(
                column, wrong, f"is not {signal.meaning}, from {signal.low} to {signal.high}: {fix}"
            )
        return values

    def _times_s(self, measured: Bools) -> tuple[Floats, bool]:
        frame, config = self._frame, self._config
        try:
            times_s, is_guess = clock.elapsed_s(frame, self._time, config)
        except FedlarkError:  # A row of some other measurement, or a remark, needs no time.
            own = cells.parse_numbers(frame.take(measured), config.decimal, files.text_columns(config))
            times_s = np.full(len(frame), np.nan)
            times_s[measured], is_guess = clock.elapsed_s(own, self._time, config)
        if (wrong := measured & np.isnan(times_s)).any():
            raise frame.error(self._time, wrong, "is no time")
        return times_s, is_guess

    def _tracks(self, measured: Bools) -> tuple[list[str], Ints]:
        frame, column = self._frame, self._config.node
        if column not in frame:
            return [self._name], np.zeros(len(frame), dtype=np.int64)
        codes, texts = cells.texts_of(frame, column)
        if (wrong := measured & (codes < 0)).any():
            raise frame.error(column, wrong, "names no node")
        names, merged = np.unique(texts, return_inverse=True)
        named = [srsran.node_name(self._name, ue) if self._is_base_station else ue for ue in names.tolist()]
        return named, np.append(merged, -1)[codes]

    def samples(self, signal: Signal) -> Samples:
        frame = self._frame
        values = np.column_stack([self._signal(role, signal) for role in signal.columns])
        measured = ~np.isnan(values[:, 0]) | ~np.isnan(values[:, 1])
        (names, track), (times_s, is_guess) = self._tracks(measured), self._times_s(measured)
        step_s = _median_step_s(track, times_s) if is_guess else None
        length_s = duration_s(np.unique(times_s[~np.isnan(times_s)])) if measured.any() else 1.0
        places = (self._columns.get(role) for role in _POSITION_COLUMNS)
        positions_m = np.column_stack(
            [cells.numbers_in(frame, own, "m") if own else np.full(len(frame), np.nan) for own in places]
        )
        columns = [own[measured] for own in (track, times_s, values, positions_m)]
        self._refuse_several_radios(pd.DataFrame(np.column_stack(columns[:3])))
        return Samples._make([names, *columns, length_s, step_s])

    def _refuse_several_radios(self, samples: pd.DataFrame) -> None:
        """A logger repeats a time now and then, and its last row counts. Many repeats are several cells'."""
        clashes = samples.drop_duplicates().duplicated([0, 1]).sum()
        if self._config.node and clashes and 3 * clashes >= len(samples):
            raise FedlarkError(
                f"{self._frame.source} has many rows that share a time: name the radios' column in "
                "radio.trace_node, or pick the serving cell's rows with radio.trace_rows. If all are one "
                'radio\'s, set radio.trace_node to ""'
            )
