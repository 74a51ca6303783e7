"""Channel state from the operator's own function, for a live radio."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fedlark_core.config.radio import RadioConfig
from fedlark_core.errors import FedlarkError
from fedlark_core.radio.csi import Csi

log = logging.getLogger(__name__)

Measure = Callable[[str, float], Csi | None]
"""Called with a node's id and the run's modelled time in seconds."""


@dataclass(frozen=True)
class LiveRadio:
    measure: Measure
    simulated: bool = False

    def read(self, nodes: Sequence[str], time_s: float, radio: RadioConfig, seed: int) -> list[Csi | None]:
        """A fault costs its own node the round. If every node has one, the first is raised."""
        reports: list[Csi | None] = []
        faults: list[Exception] = []
        for node in nodes:
            try:
                csi = _checked(node, self.measure(node, time_s))
            except Exception as error:
                log.warning("no channel state for node %r: %s: %s", node, type(error).__name__, error)
                csi = None
                if not isinstance(error, OSError):  # A radio that does not answer may be back next round.
                    faults.append(error)
            reports.append(csi if csi and csi.age_s <= radio.max_csi_age_s else None)
        if faults and len(faults) == len(nodes):
            raise faults[0]
        return reports


def _checked(node: str, csi: object) -> Csi | None:
    if csi is None:
        return None
    if not isinstance(csi, Csi):
        raise FedlarkError(f"the CSI function must return a Csi or None, not a {type(csi).__name__}")
    if not (0 <= csi.gain_bs <= 1 and 0 <= csi.gain_uav <= 1 and csi.age_s >= 0):
        raise FedlarkError(
            f"the CSI function gave node {node!r} gains {csi.gain_bs} and {csi.gain_uav}, aged "
            f"{csi.age_s} s: gains are linear, from 0 to 1 (not dB), and an age is not negative"
        )
    x_m, y_m = (math.nan, math.nan) if csi.position_m is None else map(float, csi.position_m[:2])
    position_m = (x_m, y_m) if math.isfinite(x_m + y_m) else None
    return Csi(float(csi.gain_bs), float(csi.gain_uav), position_m, float(csi.age_s))
