"""Channel state replayed from tables of measured gains, RSRP or SNR."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedlark_core.arrays import Floats
from fedlark_core.config.radio import RadioConfig
from fedlark_core.config.trace import TraceReading
from fedlark_core.errors import FedlarkError, RefusedError
from fedlark_core.radio.csi import Csi
from fedlark_edge.csi.replay import Recording
from fedlark_edge.csi.trace_tables import SIGNALS, Samples, TraceTable
from fedlark_edge.data import files

_USUAL_STEPS_S = (1e-4, 10.0)
"""Between a trace's rows: from under the shortest slot of 5G, to the default age at which a row is stale."""
_LIKELY_UNITS = ((1e7, "nanoseconds"), (1e4, "microseconds"), (1, "milliseconds"), (0, "days"))


class _Replay(NamedTuple):
    recording: Recording
    values: Floats
    positions_m: Floats
    guessed_steps_s: list[float]


@contextmanager
def _in_a_trace() -> Iterator[None]:
    """The readers of tables name the settings of a dataset, and a trace has its own."""
    try:
        yield
    except FedlarkError as error:
        raise FedlarkError(re.sub(r"(?<= )data\.(?=time|decimal)", "radio.trace_", str(error))) from error


class Trace:
    """One table, or a folder of them. A table is one track, or one for each value of its `node` column."""

    simulated = False

    def __init__(self, path: Path, reading: TraceReading) -> None:
        paths = list(files.node_paths(path)[0].values()) if path.is_dir() else [path]
        if not paths:
            raise FedlarkError(f"{path} holds no trace: no {files.FORMATS} file")
        self._path, self._reading = path, reading
        self._replays: dict[str, _Replay] = {}
        with _in_a_trace():
            self._tables = [TraceTable(own, reading) for own in paths]
            self._usual_signal = self._first_signal()

    def read(self, nodes: Sequence[str], time_s: float, radio: RadioConfig, seed: int) -> list[Csi | None]:
        _refuse_other_reading(radio, self._reading)
        signal = radio.trace_signal or self._usual_signal
        if signal not in self._replays:
            with _in_a_trace():
                self._replays[signal] = self._replay(signal, self._samples(signal))
        recording, values, positions_m, guessed_steps_s = self._replays[signal]
        self._refuse_wrong_unit(guessed_steps_s, radio)
        samples = recording.latest(nodes, time_s, radio.max_csi_age_s, seed)
        rows = [sample.row if sample else 0 for sample in samples]
        gains, places_m = _gains(signal, values[rows], radio).tolist(), positions_m[rows].tolist()
        return [
            Csi(direct, relayed, None if np.isnan(x_m + y_m) else (x_m, y_m), sample.age_s)
            if sample
            else None
            for sample, (direct, relayed), (x_m, y_m) in zip(samples, gains, places_m, strict=True)
        ]

    def _samples(self, signal: str) -> list[Samples]:
        return [table.samples(SIGNALS[signal]) for table in self._tables]

    def _first_signal(self) -> str:
        """The most surely named signal that every file measures, or else that any does."""
        sureness = {
            name: max(table.sureness.get(name, np.inf) for table in self._tables)
            for name in SIGNALS
            if any(name in table.sureness for table in self._tables)
        }
        partial = []
        for name in sorted(sureness, key=sureness.__getitem__):
            samples = self._samples(name)
            if any(len(own.track) for own in samples):
                self._replays[name] = self._replay(name, samples)
                partial.append(name)
            if all(len(own.track) for own in samples):
                return name
        if not partial:
            raise FedlarkError(f"{self._path} holds no measurement: every gain, RSRP and SNR is empty")
        return partial[0]

    def _replay(self, signal: str, samples: list[Samples]) -> _Replay:
        names: list[str] = []
        parts = []
        for own in samples:
            parts.append((own.track + len(names), own.time_s, own.values, own.positions_m))
            names += own.names
        lengths_s = [own.length_s for own in samples for _ in own.names]
        steps_s = [own.guessed_step_s for own in samples if own.guessed_step_s]
        track, time_s, values, positions_m = map(np.concatenate, zip(*parts, strict=True))
        if not len(track):
            raise FedlarkError(f"radio.trace_signal is {signal!r}, but {self._path} has no such measurement")
        return _Replay(Recording(names, track, time_s, np.array(lengths_s)), values, positions_m, steps_s)

    def _refuse_wrong_unit(self, steps_s: list[float], radio: RadioConfig) -> None:
        shortest_s, longest_s = _USUAL_STEPS_S[0], max(_USUAL_STEPS_S[1], radio.max_csi_age_s)
        for step_s in (step_s for step_s in steps_s if not shortest_s <= step_s <= longest_s):
            doubt = "beyond radio.max_csi_age_s" if step_s > longest_s else "too close for a radio"
            likely = next(unit for least_s, unit in _LIKELY_UNITS if step_s >= least_s)
            raise FedlarkError(
                f"the rows of {self._path} lie {step_s:g} s apart, {doubt}, so the times may be {likely}: "
                "set radio.trace_time_unit to ms, us, ns, s, min, h or d"
            )


def _refuse_other_reading(asked: TraceReading, fixed: TraceReading) -> None:
    for key, usual in TraceReading():
        if getattr(asked, key) not in (usual, getattr(fixed, key)):
            raise RefusedError(
                f"a run cannot change how an edge reads its trace: give radio.{key} to the edge, "
                "with `fedlark edge --set` or FEDLARK_SET"
            )


def _gains(signal: str, values: Floats, radio: RadioConfig) -> Floats:
    """An SNR is taken to be the one at full power. A route that was not measured has no gain."""
    if signal == "rsrp":
        values = 10 ** ((values - radio.trace_reference_dbm) / 10)
    elif signal == "snr":
        noise_w = radio.noise_w * radio.trace_bandwidth_hz / radio.bandwidth_hz
        values = 10 ** (values / 10) * noise_w / radio.p_max_w
    return np.minimum(np.nan_to_num(values), 1.0)
