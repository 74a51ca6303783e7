"""The device-profile seam: each node's limits and power draw, as arrays over the nodes."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fedlark_core.arrays import Floats
from fedlark_core.config.devices import DEVICE_KEYS
from fedlark_core.config.run import RunConfig
from fedlark_core.errors import FedlarkError
from fedlark_core.seeds import generator_for

_IDEAL = {
    "f_min_hz": 0.0,
    "p_min_w": 0.0,
    "flops_per_cycle": 2.0,
    "static_w": 0.0,
    "efficiency": 1.0,
    "circuit_w": 0.0,
    "receive_w": 0.0,
    "battery_j": math.inf,
}
"""The published device, which spends only radiated power and kappa f^2 a cycle."""
EMBEDDED = {"static_w": 0.1, "efficiency": 0.35, "circuit_w": 0.1, "receive_w": 0.1}
"""Assumptions of a usual size, not measurements."""
_CPU_RANGE = 10
_MIXED_SPREAD = 10


@dataclass(frozen=True)
class Devices:
    """The fields mean what the settings `devices.*` do."""

    f_min_hz: Floats
    f_max_hz: Floats
    p_min_w: Floats
    p_max_w: Floats
    kappa: Floats
    flops_per_cycle: Floats
    static_w: Floats
    efficiency: Floats
    circuit_w: Floats
    receive_w: Floats
    battery_j: Floats

    @classmethod
    def of(cls, count: int, **values: ArrayLike) -> Self:
        """Needs `f_max_hz`, `p_max_w` and `kappa`. The rest is ideal unless given."""
        return cls(**{key: np.full(count, value, np.float64) for key, value in (_IDEAL | values).items()})

    def __getitem__(self, nodes: Any) -> "Devices":
        return Devices(**{key: values[nodes] for key, values in vars(self).items()})


def fleet_devices(
    config: RunConfig, declared: Mapping[str, Mapping[str, float]], absent: Collection[str] = ()
) -> Devices:
    """For the nodes of `declared`, in its order: the profile, then the settings, then what each edge said."""
    radio, profile, nodes = config.radio, config.devices.profile, list(declared)
    scale = np.ones(len(nodes))
    if profile == "mixed":
        scale = generator_for(config.seed, "devices").permutation(
            np.geomspace(1, 1 / _MIXED_SPREAD, len(nodes))
        )
    devices = Devices.of(
        len(nodes),
        f_min_hz=math.nan,
        f_max_hz=radio.f_max_hz * scale,
        p_max_w=radio.p_max_w * scale,
        kappa=radio.kappa,
        **({} if profile == "published" else EMBEDDED),
    )
    place = {node: index for index, node in enumerate(nodes)}
    for key in DEVICE_KEYS:
        if isinstance(given := getattr(config.devices, key), dict):
            given = {node: value for node, value in given.items() if node not in absent}
        _fill(getattr(devices, key), key, given, place)
    for node, own in declared.items():
        for key, value in own.items():
            getattr(devices, key)[place[node]] = value
    # What an edge declares stands, so a run's value for the other end of its range gives way.
    for node, own in declared.items():
        if ("f_min_hz" in own) != ("f_max_hz" in own):
            ends = devices.f_min_hz[place[node]], devices.f_max_hz[place[node]]
            if ends[0] > ends[1]:
                devices.f_min_hz[place[node]] = devices.f_max_hz[place[node]] = ends["f_max_hz" in own]
    usual_hz = 0.0 if profile == "published" else devices.f_max_hz / _CPU_RANGE
    np.copyto(devices.f_min_hz, usual_hz, where=np.isnan(devices.f_min_hz))
    for index in np.flatnonzero(devices.f_min_hz > devices.f_max_hz)[:1]:
        raise FedlarkError(
            f"node {nodes[index]!r} has devices.f_min_hz = {devices.f_min_hz[index]:g}, "
            f"above its f_max_hz of {devices.f_max_hz[index]:g}"
        )
    return devices


def _fill(
    values: Floats,
    key: str,
    given: float | Sequence[float] | Mapping[str, float] | None,
    place: dict[str, int],
) -> None:
    if isinstance(given, Mapping):
        for node in sorted(given.keys() - place.keys())[:1]:
            raise FedlarkError(f"devices.{key} names {node!r}, but the nodes have ids such as {min(place)!r}")
        values[[place[node] for node in given]] = list(given.values())
    elif isinstance(given, Sequence) and len(given) != len(values):
        raise FedlarkError(f"devices.{key} lists {len(given):,} values for {len(values):,} nodes")
    elif given is not None:
        values[:] = given
