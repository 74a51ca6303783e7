"""Channel state from the vehicle positions in SUMO's floating-car data (`sumo --fcd-output`)."""

import re
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from fedlark_core.config.radio import RadioConfig
from fedlark_core.errors import FedlarkError
from fedlark_core.radio.csi import Csi
from fedlark_edge.csi.modelled import modelled_csi
from fedlark_edge.csi.replay import Recording, duration_s
from fedlark_edge.data.files import READ_ERRORS, open_bytes

# SUMO copies its options, as they were typed, into a comment; with --write-metadata, into elements.
_GEO_OPTION = "fcd-output.geo"
_GEO_IN_COMMENT = re.compile(rf'<{_GEO_OPTION} value="(\w+)"')
_TRUE = ("true", "t", "yes", "on", "1", "x")


class FloatingCars:
    """Positions are metres in the SUMO network's frame, as the base station's and the UAV's must be."""

    simulated = True

    def __init__(self, path: Path) -> None:
        tracks: dict[str, int] = {}
        values = array("d")
        for vehicle, *sample in _samples(path):
            values.extend((tracks.setdefault(vehicle, len(tracks)), *sample))
        if not tracks:
            raise FedlarkError(f"{path} holds no vehicle: it should come from sumo --fcd-output")
        table = np.frombuffer(values).reshape(-1, 4)
        if not np.isfinite(table).all():
            raise FedlarkError(f"{path} has a time or a position that is not a finite number")
        time_s, self._positions_m = table[:, 1] - table[:, 1].min(), table[:, 2:]
        lengths_s = np.full(len(tracks), duration_s(np.unique(time_s)))
        self._recording = Recording(list(tracks), table[:, 0].astype(np.int64), time_s, lengths_s)

    def read(self, nodes: Sequence[str], time_s: float, radio: RadioConfig, seed: int) -> list[Csi | None]:
        samples = self._recording.latest(nodes, time_s, radio.max_csi_age_s, seed)
        positions_m = self._positions_m[[sample.row if sample else 0 for sample in samples]]
        reports = modelled_csi(nodes, positions_m, time_s, radio, seed)
        return [
            replace(csi, age_s=sample.age_s) if sample else None
            for csi, sample in zip(reports, samples, strict=True)
        ]


def _samples(path: Path) -> Iterator[tuple[str, float, float, float]]:
    """(vehicle, time, x, y), holding one time step in memory at a time."""
    try:
        with open_bytes(path) as stream:
            for event, element in ElementTree.iterparse(stream, ("comment", "end")):
                if event == "comment" or element.tag == _GEO_OPTION:
                    _refuse_degrees(element, path)
                if element.tag == "timestep":
                    time_s = _seconds(element.attrib["time"])
                    for vehicle in element.iterfind("vehicle"):
                        given = vehicle.attrib
                        yield given["id"], time_s, float(given["x"]), float(given["y"])
                    element.clear()
    except KeyError as error:
        raise FedlarkError(f"{path} has a time step or a vehicle without the attribute {error}") from error
    except (*READ_ERRORS, ElementTree.ParseError, ValueError, LookupError) as error:
        raise FedlarkError(f"cannot read {path} as SUMO floating-car data: {error}") from error


def _refuse_degrees(option: ElementTree.Element, path: Path) -> None:
    values = [option.get("value", ""), *_GEO_IN_COMMENT.findall(option.text or "")]
    if any(value.lower() in _TRUE for value in values):
        raise FedlarkError(f"{path} has positions in degrees: export it without --{_GEO_OPTION}")


def _seconds(text: str) -> float:
    """Plain seconds, or [days:]hours:minutes:seconds as --human-readable-time writes them."""
    parts = text.split(":")[::-1]
    return sum(float(part) * unit_s for part, unit_s in zip(parts, (1, 60, 3600, 86400), strict=False))
