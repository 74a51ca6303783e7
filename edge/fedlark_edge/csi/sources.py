"""The seam between an agent and its channel state."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from fedlark_core.config.radio import RadioConfig
from fedlark_core.config.trace import TraceReading
from fedlark_core.errors import FedlarkError
from fedlark_core.radio.csi import Csi
from fedlark_edge.csi.live import LiveRadio, Measure
from fedlark_edge.csi.modelled import MobilityModel


class ChannelSource(Protocol):
    @property
    def simulated(self) -> bool:
        """False if its positions are real, and so leave the node only when the operator opts in."""

    def read(self, nodes: Sequence[str], time_s: float, radio: RadioConfig, seed: int) -> list[Csi | None]:
        """Each node's channel at the run's modelled time, or None where it is missing or stale."""


def open_channel(spec: str | Path | Measure | None, reading: TraceReading | None = None) -> ChannelSource:
    """The mobility model for None, a live radio for a function, and otherwise a file or folder to replay.

    Text is only ever a path, so a setting can never make an agent import code. `reading` is the
    operator's, and never a remote run's.
    """
    if spec is None:
        return MobilityModel()
    if callable(spec):
        return LiveRadio(spec)
    path = Path(spec).expanduser()
    if not path.exists():
        raise FedlarkError(f"the channel trace {path} does not exist")

    # The readers bring in pandas, which the mobility model and a live radio do without.
    from fedlark_edge.csi.sumo import FloatingCars
    from fedlark_edge.csi.trace import Trace

    is_sumo = ".xml" in map(str.lower, path.suffixes[-2:])
    return FloatingCars(path) if is_sumo else Trace(path, reading or TraceReading())
