"""Channel state computed from positions by the path-loss model."""

from collections.abc import Sequence

from fedlark_core.arrays import Floats
from fedlark_core.config.radio import RadioConfig
from fedlark_core.radio import channel, mobility
from fedlark_core.radio.csi import Csi


class MobilityModel:
    simulated = True

    def read(self, nodes: Sequence[str], time_s: float, radio: RadioConfig, seed: int) -> list[Csi | None]:
        return [*modelled_csi(nodes, mobility.positions(nodes, time_s, radio, seed), time_s, radio, seed)]


def modelled_csi(
    nodes: Sequence[str], positions_m: Floats, time_s: float, radio: RadioConfig, seed: int
) -> list[Csi]:
    direct_fade, relay_fade = channel.fades(nodes, time_s, radio, seed)
    gain_bs = channel.direct_gain(positions_m, radio.bs_position_m) * direct_fade
    gain_uav = channel.relay_gain(positions_m, radio.uav_position_m) * relay_fade
    return [
        Csi(direct, relayed, (x_m, y_m))
        for direct, relayed, (x_m, y_m) in zip(
            gain_bs.tolist(), gain_uav.tolist(), positions_m.tolist(), strict=True
        )
    ]
