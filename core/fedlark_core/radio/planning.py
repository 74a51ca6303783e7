"""What the cloud asks the optimizer before a round, and what it gets back. Arrays hold one value a node."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from fedlark_core.arrays import Bools, Floats, Ints
from fedlark_core.config.radio import RadioConfig, Solver
from fedlark_core.radio.csi import Csi, Setting


@dataclass(frozen=True)
class Links:
    """The nodes' channels, work and limits. Gains are linear power gains; 0 means no such route."""

    gain_bs: Floats
    gain_uav: Floats
    payload_bits: Floats
    cycles_per_step: Floats
    f_max_hz: Floats
    p_max_w: Floats
    relay_slots: int
    relay_delay_s: float
    kappa: float
    bandwidth_hz: float
    noise_w: float

    @classmethod
    def from_csi(
        cls,
        reports: Sequence[Csi | None],
        radio: RadioConfig,
        payload_bits: ArrayLike,
        cycles_per_step: ArrayLike,
    ) -> "Links":
        """A missing report gives its node no route, and a route in outage is no route."""
        gains = np.reshape([(csi.gain_bs, csi.gain_uav) if csi else (0.0, 0.0) for csi in reports], (-1, 2))
        weakest = 10 ** (radio.outage_snr_db / 10) * radio.noise_w / radio.p_max_w
        gain_bs, gain_uav = np.where((gains >= weakest) & (gains <= 1), gains, 0.0).T
        each = np.ones(len(reports))
        return cls(
            gain_bs,
            gain_uav,
            each * np.asarray(payload_bits),
            each * np.asarray(cycles_per_step),
            each * radio.f_max_hz,
            each * radio.p_max_w,
            radio.relay_slots,
            radio.relay_delay_s,
            radio.kappa,
            radio.bandwidth_hz,
            radio.noise_w,
        )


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


@dataclass(frozen=True)
class Plan:
    eta: float
    """The round makes 1 - eta of progress: none if no node is served."""
    steps: Ints
    f_hz: Floats
    p_w: Floats
    relayed: Bools
    served: Bools
    """False for a node with no route, which sits the round out: its steps, f and p are 0."""
    round_s: float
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
        f_hz, p_w, relayed, steps = (
            own[index].item() for own in (self.f_hz, self.p_w, self.relayed, self.steps)
        )
        return Setting(f_hz, p_w, relayed, steps, self.eta)


class Planner(Protocol):
    def plan(self, request: PlanRequest) -> Plan: ...
