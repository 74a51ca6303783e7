"""Channel state from the operator's own function, for a live radio."""

import logging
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
        reports = (self._read_one(node, time_s) for node in nodes)
        return [csi if csi and csi.age_s <= radio.max_csi_age_s else None for csi in reports]

    def _read_one(self, node: str, time_s: float) -> Csi | None:
        try:
            csi = self.measure(node, time_s)
        except OSError as error:  # a radio that does not answer costs its node one round, not the run
            log.warning("no channel state for node %r: %s", node, error)
            return None
        if csi is None:
            return None
        if not isinstance(csi, Csi):
            raise FedlarkError(f"the CSI function must return a Csi or None, not a {type(csi).__name__}")
        if not (0 <= csi.gain_bs <= 1 and 0 <= csi.gain_uav <= 1 and csi.age_s >= 0):
            raise FedlarkError(
                f"the CSI function gave node {node!r} gains {csi.gain_bs} and {csi.gain_uav}, aged "
                f"{csi.age_s} s: gains are linear, from 0 to 1 (not dB), and an age is not negative"
            )
        position_m = None if csi.position_m is None else (float(csi.position_m[0]), float(csi.position_m[1]))
        return Csi(float(csi.gain_bs), float(csi.gain_uav), position_m, float(csi.age_s))
