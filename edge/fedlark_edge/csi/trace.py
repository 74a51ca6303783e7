"""Channel state replayed from tables of measured gains, RSRP or SNR."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from fedlark_core import gaps
from fedlark_core.arrays import Floats, Ints
from fedlark_core.config.data import DataConfig
from fedlark_core.config.radio import RadioConfig
from fedlark_core.errors import FedlarkError
from fedlark_core.radio.csi import Csi
from fedlark_edge.csi.replay import Recording, duration_s
from fedlark_edge.data import cells
from fedlark_edge.data.files import node_id, read_frame, table_files

TIME_COLUMNS = ("t", "time_s", "time")
POSITION_COLUMNS = ("x_m", "y_m")
# Unix time in milliseconds is above this, and no time in seconds is.
LATEST_TIME_S = 1e11


class _Signal(NamedTuple):
    columns: tuple[str, str]
    """To the base station, and to the UAV."""
    low: float
    high: float
    meaning: str
    marks: tuple[float, ...]
    """What loggers write for no reading, beside the marks of any table."""


SIGNALS = {
    "gain": _Signal(
        ("gain_bs", "gain_uav"),
        0,
        1,
        "a linear power gain",
        (-1, 99, 255, -999, 999, -9999, 9999, 32767, 65535),
    ),
    "rsrp": _Signal(("rsrp_dbm", "rsrp_uav_dbm"), -200, 0, "an RSRP in dBm", (-255, -1, 0, 99, 127)),
    "snr": _Signal(("snr_db", "snr_uav_db"), -100, 100, "an SNR in dB", (-255, -128, -127, -99, 99, 127)),
}


class _Table(NamedTuple):
    names: list[str]
    track: Ints
    time_s: Floats
    signals: dict[str, Floats]
    """(rows, 2) for each signal that the table has a value of."""
    positions_m: Floats


class Trace:
    """One table, or a folder of them. A table is one track, or one for each value of its `node` column."""

    simulated = False

    def __init__(self, path: Path) -> None:
        files = list(table_files(path).values()) if path.is_dir() else [path]
        if not files:
            raise FedlarkError(f"{path} holds no trace: no CSV, Parquet or NPZ file")
        self._path = path
        self._tables = [_read(file) for file in files]
        self._replays: dict[str, tuple[Recording, Floats, Floats]] = {}
        shared = [name for name in SIGNALS if all(name in table.signals for table in self._tables)]
        self._usual_signal = (shared or [name for table in self._tables for name in table.signals] or [""])[0]
        if not self._usual_signal:
            raise FedlarkError(f"{path} holds no measurement: every gain, RSRP and SNR is empty")

    def read(self, nodes: Sequence[str], time_s: float, radio: RadioConfig, seed: int) -> list[Csi | None]:
        signal = radio.trace_signal or self._usual_signal
        if signal not in self._replays:
            self._replays[signal] = self._replay(signal)
        recording, values, positions_m = self._replays[signal]
        samples = recording.latest(nodes, time_s, radio.max_csi_age_s, seed)
        rows = [sample.row if sample else 0 for sample in samples]
        gains, places_m = _gains(signal, values[rows], radio).tolist(), positions_m[rows].tolist()
        return [
            Csi(direct, relayed, None if np.isnan(x_m + y_m) else (x_m, y_m), sample.age_s)
            if sample
            else None
            for sample, (direct, relayed), (x_m, y_m) in zip(samples, gains, places_m, strict=True)
        ]

    def _replay(self, signal: str) -> tuple[Recording, Floats, Floats]:
        """The rows that measure this signal on either route. The others are gaps."""
        names: list[str] = []
        lengths_s, parts = [], []
        for table in self._tables:
            if signal in table.signals:
                columns = (table.track + len(names), table.time_s, table.signals[signal], table.positions_m)
                measured = ~np.isnan(table.signals[signal]).all(axis=1)
                parts.append([column[measured] for column in columns])
            names += table.names
            lengths_s += [duration_s(np.unique(table.time_s))] * len(table.names)
        if not parts:
            raise FedlarkError(f"radio.trace_signal is {signal!r}, but {self._path} has no such measurement")
        track, time_s, values, positions_m = map(np.concatenate, zip(*parts, strict=True))
        return Recording(names, track, time_s, np.array(lengths_s)), values, positions_m


def _gains(signal: str, values: Floats, radio: RadioConfig) -> Floats:
    """An SNR is taken to be the one at full power. A route that was not measured has no gain."""
    if signal == "rsrp":
        values = 10 ** ((values - radio.trace_reference_dbm) / 10)
    elif signal == "snr":
        noise_w = radio.noise_w * radio.trace_bandwidth_hz / radio.bandwidth_hz
        values = 10 ** (values / 10) * noise_w / radio.p_max_w
    return np.minimum(np.nan_to_num(values), 1.0)


def _plain_name(column: str) -> str:
    """`RSRP (dBm)` is rsrp_dbm."""
    return "_".join(re.findall(r"\w+", column) or [column])


def _read(path: Path) -> _Table:
    frame = read_frame(path, DataConfig())
    frame.columns = pd.Index(cells.column_names(map(_plain_name, frame.columns), str(path)))
    frame.attrs["units"] = {_plain_name(name): unit for name, unit in cells.units_of(frame).items()}
    present = {name: signal for name, signal in SIGNALS.items() if set(signal.columns) & set(frame.columns)}
    if frame.empty:
        raise FedlarkError(f"{path} has no rows")
    if not present:
        wanted = ", ".join(signal.columns[0] for signal in SIGNALS.values())
        raise FedlarkError(f"{path} is not a channel trace: it needs one of the columns {wanted}")
    signals = {name: _signal_values(frame, signal) for name, signal in present.items()}
    measured = {name: values for name, values in signals.items() if not np.isnan(values).all()}
    (names, track), times_s = _tracks(frame, path), _times_s(frame, path)
    # A logger repeats a time now and then, and its last row counts. Many repeats are several radios' rows.
    if 3 * pd.MultiIndex.from_arrays([track, times_s]).duplicated().sum() >= len(frame):
        raise FedlarkError(f"{path} has many rows that share a time: does it lack a column named node?")
    return _Table(names, track, times_s, measured, _pair(frame, POSITION_COLUMNS, "m"))


def _pair(frame: pd.DataFrame, columns: tuple[str, str], unit: str | None = None) -> Floats:
    """NaN where nothing was measured."""

    def read(name: str) -> Floats:
        if name not in frame:
            return np.full(len(frame), np.nan)
        return (
            cells.numbers_in(frame, name, unit) if unit else gaps.readings(cells.numbers(frame, name), name)
        )

    return np.column_stack([read(name) for name in columns])


def _signal_values(frame: pd.DataFrame, signal: _Signal) -> Floats:
    for column in signal.columns:
        # People write dB for dBm, and a gain in dB is out of range.
        if (unit := cells.units_of(frame).get(column, "db")) not in ("db", "dbm"):
            raise FedlarkError(
                f"{cells.source_of(frame)}: column {column!r} is in {unit}, and not {signal.meaning}"
            )
    values = _pair(frame, signal.columns)
    values[np.isin(values, signal.marks)] = np.nan
    for column, wrong in zip(signal.columns, ((values < signal.low) | (values > signal.high)).T, strict=True):
        if wrong.any():
            cause = f"is not {signal.meaning}, from {signal.low} to {signal.high}: leave a gap empty"
            raise cells.cell_error(frame, column, wrong, cause)
    return values


def _times_s(frame: pd.DataFrame, path: Path) -> Floats:
    column = next((name for name in TIME_COLUMNS if name in frame), None)
    if column is None:
        raise FedlarkError(f"{path} has no column of times in seconds: name it {' or '.join(TIME_COLUMNS)}")
    times_s: Floats = cells.numbers_in(frame, column, "s")
    if (wrong := ~(np.abs(times_s) < LATEST_TIME_S)).any():
        raise cells.cell_error(frame, column, wrong, "is not a time in seconds")
    since_start_s: Floats = times_s - times_s.min()
    return since_start_s


def _tracks(frame: pd.DataFrame, path: Path) -> tuple[list[str], Ints]:
    if "node" not in frame:
        return [node_id(path)], np.zeros(len(frame), dtype=np.int64)
    codes, texts = cells.texts_of(frame, "node")
    if (codes < 0).any():
        raise cells.cell_error(frame, "node", codes < 0, "names no node")
    names, merged = np.unique(texts, return_inverse=True)
    return names.tolist(), merged[codes]
