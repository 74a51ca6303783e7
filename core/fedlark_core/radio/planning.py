"""What the cloud asks the optimizer before a round, and what it gets back. Arrays hold one value a node."""

from dataclasses import dataclass, is_dataclass, replace
from typing import Any, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedlark_core.arrays import Bools, Floats, Ints
from fedlark_core.config.radio import Goal, RadioConfig, Solver
from fedlark_core.radio.csi import Setting
from fedlark_core.radio.devices import Devices

T = TypeVar("T")
_USUAL = RadioConfig()


@dataclass(frozen=True)
class Links:
    """The nodes' channels, work and hardware. Gains are linear power gains; 0 means no such route."""

    gain_bs: Floats
    gain_uav: Floats
    payload_bits: Floats
    cycles_per_step: Floats
    download_bits: Floats
    other_cycles: Floats
    """Of a round, whatever its steps."""
    band_share: Floats
    """Each node's band, as a multiple of `bandwidth_hz`."""
    devices: Devices
    relay_slots: int
    relay_delay_s: float
    bandwidth_hz: float
    noise_w: float
    sender_w: float
    """The downlink's power."""
    least_snr: float = 0.0
    """No node sends below this."""
    is_lossy: bool = False
    wait_s: float = 0.0
    """Passes in every round before the nodes start, as their channel reports do."""

    @classmethod
    def of(
        cls,
        gain_bs: ArrayLike,
        gain_uav: ArrayLike,
        payload_bits: ArrayLike,
        cycles_per_step: ArrayLike,
        radio: RadioConfig,
        devices: Devices | None = None,
        download_bits: ArrayLike = 0.0,
        other_cycles: ArrayLike = 0.0,
        band_share: ArrayLike = 1.0,
        least_snr: float = 0.0,
    ) -> Self:
        """A number stands for all nodes. With no `devices`, they are the published ones."""
        count = np.size(gain_bs)
        by_node = gain_bs, gain_uav, payload_bits, cycles_per_step, download_bits, other_cycles, band_share
        bs, uav, payload, cycles, download, other, share = (np.full(count, each, float) for each in by_node)
        own = devices or Devices.of(count, f_max_hz=radio.f_max_hz, p_max_w=radio.p_max_w, kappa=radio.kappa)
        return cls(
            *(bs, uav, payload, cycles, download, other, share, own),
            *(radio.relay_slots, radio.relay_delay_s, radio.bandwidth_hz, radio.noise_w),
            *(radio.downlink_power_w, least_snr, radio.packet_errors),
        )

    def weakest_gain(self, snr: float) -> Floats:
        """That which gives each node this SNR at full power."""
        return snr * self.noise_w * self.band_share / self.devices.p_max_w

    def above(self, snr: float) -> "Links":
        """Less the routes that do not reach this SNR at full power."""
        weakest = self.weakest_gain(snr)
        gain_bs, gain_uav = (np.where(gain >= weakest, gain, 0.0) for gain in (self.gain_bs, self.gain_uav))
        return replace(self, gain_bs=gain_bs, gain_uav=gain_uav)


@dataclass(frozen=True)
class Placement:
    """Lets the optimizer move the UAV, at its height, by up to `reach_m` before the round."""

    positions_m: Floats
    """(K, 2). NaN where unknown; the UAV holds still while it hears such a node."""
    uav_m: tuple[float, float, float]
    """Where the UAV was when `Links.gain_uav` was measured."""
    reach_m: float
    from_m: tuple[float, float] | None = None
    """Where it is now, if it has moved since."""
    relay_exponent: float = _USUAL.relay_exponent
    blocked_gain: float = _USUAL.blocked_gain


@dataclass(frozen=True)
class PlanRequest:
    """The optimizer chooses whichever of `rounds_left` and `steps` is unset, and always f, p and relays."""

    links: Links
    remaining_progress: float
    remaining_s: float
    """At or below 0 once the run is past its deadline."""
    steps_per_halving: float
    solver: Solver = "global"
    rounds_left: int | None = None
    steps: Ints | None = None
    previous_rounds: float | None = None
    """The last plan's `rounds_left`. It only speeds up the search."""
    share_band: bool = False
    """Divide the served nodes' bands among them by need."""
    placement: Placement | None = None
    objective: Goal = "energy"
    turn_share: float = 1.0
    """The share of the rounds left in which a node can expect to work, and its battery must last."""


@dataclass(frozen=True)
class Plan:
    eta: float
    """The round makes 1 - eta of progress: none if no node is served."""
    steps: Ints
    f_hz: Floats
    p_w: Floats
    relayed: Bools
    served: Bools
    """False for a node with no route or a flat battery, which sits out: its steps, f and p are 0."""
    round_s: float
    """Until the last node is done."""
    rounds_left: int
    """Counting this one."""
    late: bool
    """The deadline cannot be met on today's channels, so the round runs as fast as it can."""
    shortest_s: float
    """When late, the least `remaining_s` at which this request is feasible; otherwise 0."""
    energy_j: float
    """Of this round, over all nodes."""
    band_share: Floats | None = None
    """With `share_band`: each node's band as a multiple of `Links.bandwidth_hz`."""
    uav_m: tuple[float, float, float] | None = None
    """With `placement`: where the UAV goes."""
    gain_uav: Floats | None = None
    """With `placement`: the relay gains from there."""

    def setting(self, index: int) -> Setting:
        """What one node's device is told."""
        f_hz, p_w = self.f_hz.item(index), self.p_w.item(index)
        return Setting(f_hz, p_w, self.relayed.item(index), self.steps.item(index), self.eta)


def arrays_of(record: object) -> dict[str, NDArray[Any]]:
    return {name: value for name, value in vars(record).items() if isinstance(value, np.ndarray)}


def only(record: T, nodes: Bools | Ints) -> T:
    """A request, a plan or a part of one, for some of its nodes."""
    changes: dict[str, Any] = {name: values[nodes] for name, values in arrays_of(record).items()}
    changes |= {name: only(part, nodes) for name, part in vars(record).items() if is_dataclass(part)}
    return replace(record, **changes)  # type: ignore[type-var]


class Planner(Protocol):
    def plan(self, request: PlanRequest) -> Plan: ...
