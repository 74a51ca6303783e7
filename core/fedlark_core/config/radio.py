"""The uplink, the road, and the constants that rounds are planned with."""

from typing import Annotated, Literal

from pydantic import Field

from fedlark_core.config.limits import RANGES, limited
from fedlark_core.config.section import Section
from fedlark_core.config.trace import TraceConfig

Solver = Literal["global", "alternating"]
Goal = Literal["energy", "time"]
Metres = Annotated[float, Field(ge=-1e7, le=1e7)]


class RadioConfig(TraceConfig):
    """Each node has its own band to the base station (BS), directly or through one UAV relay."""

    relay_slots: int = limited("relay_slots", 5)
    """How many nodes the UAV can relay in one round."""
    relay_delay_s: float = limited("relay_delay_s", 0.0)
    """Extra delay of the relayed route. The transmitter is charged for it."""
    kappa: float = limited("kappa", 1e-28)
    """Chip coefficient: a cycle at f Hz costs kappa f^2 joules."""
    bandwidth_hz: float = limited("bandwidth_hz", 1e6)
    """Each node's own band."""
    total_bandwidth_hz: float | None = Field(None, ge=1, le=1e15)
    """The most band in use at once. A scheduler picks as many nodes as fit; more nodes get narrower bands."""
    noise_w: float = limited("noise_w", 4e-15)
    """Noise power in `bandwidth_hz`. Unless set, it follows the band, at -174 dBm/Hz."""
    f_max_hz: float = limited("f_max_hz", 2e9)
    """Highest CPU speed of the profile's fastest node."""
    p_max_w: float = limited("p_max_w", 0.1)
    """Highest transmit power of the profile's strongest node."""
    downlink_power_w: float = limited("sender_w", 1.0)
    """What the base station or the UAV sends to a node with."""
    uav_hover_w: float = Field(168.0, ge=0, le=1e6)
    """What the UAV draws. Its energy is reported apart from the nodes'."""
    packet_errors: bool = False
    """Uplink packets meet fast Rayleigh fading, are lost as their SNR and rate imply, and are sent again."""
    packet_bits: float = Field(12_000, ge=8, le=1e9)
    """The longest packet."""
    outage_snr_db: float = Field(-10.0, ge=-100, le=100)
    """A route whose SNR at full power is below this cannot serve a node. Only `published` sends below it."""
    max_csi_age_s: float = Field(10.0, ge=0, le=1e9)
    """An older channel report is stale, and its node sits the round out."""

    bs_position_m: tuple[Metres, Metres] = (0.0, -500.0)
    """Where the base station stands."""
    uav_position_m: tuple[Metres, Metres, Annotated[float, Field(ge=1, le=1e5)]] = (200.0, 220.0, 100.0)
    """Where the UAV hovers: x, y and height."""
    junction_m: tuple[Metres, Metres] = (200.0, 172.0)
    """Where the road's straight arms meet."""
    arm_bearings_deg: tuple[Annotated[float, Field(ge=-360, le=360)], ...] = Field(
        (153.43, 45.0, -26.57, -135.0), min_length=2, max_length=64
    )
    """Direction of each arm, from the x axis."""
    arm_length_m: float = Field(820.0, ge=1, le=1e6)
    """Vehicles start no further out than this, and turn round there."""
    nearest_start_m: float = Field(200.0, ge=0, le=1e6)
    """Vehicles start no nearer to the junction than this."""
    speed_m_s: float = Field(11.0, ge=0, le=1e3)
    """Speed of every vehicle."""

    carrier_hz: float = Field(915e6, ge=1e6, le=1e12)
    """The direct route's gain at distance d is `direct_gain` (wavelength / 4 pi d)^`direct_exponent`."""
    direct_gain: float = Field(3.0, ge=1e-9, le=1e6)
    """Of the antennas, as a factor."""
    direct_exponent: float = Field(2.9, ge=1, le=8)
    """Path-loss exponent to the base station."""
    relay_gain: float = Field(1e-5, ge=1e-15, le=1)
    """The relayed route's gain at 1 m, with a line of sight."""
    relay_exponent: float = limited("relay_exponent", 2.3)
    """Path-loss exponent to the UAV."""
    blocked_gain: float = limited("blocked_gain", 0.2)
    """The share of the relayed route's gain that is left with no line of sight."""

    fading: Literal["none", "rayleigh", "rician"] = "none"
    """Block fading on top of modelled path loss. Measured channels are left as they are."""
    rician_k_db: float = Field(10.0, ge=-30, le=60)
    """Power of the line of sight over that of the scattered paths."""
    fading_block_s: float = Field(1.0, ge=1e-6, le=1e6)
    """How long one fade lasts."""


class PlanningConfig(Section):
    """The planning bound: a round of v log2(1/eta) local steps makes 1 - eta of progress."""

    progress: float = Field(38.37641821656742, gt=0, le=RANGES["remaining_progress"][1])
    """Progress that a run must make (a), so it takes a / (1 - eta) rounds."""
    steps_per_halving: float = limited("steps_per_halving", 34.18803418803419)
    """Local steps that halve a node's local error (v)."""
    cycles_per_row: float = Field(1.5e4, ge=1, le=1e13)
    """CPU cycles that one row costs in one step (C), where FLOPs are not counted."""
    count_flops: bool = True
    """Take cycles from the model's FLOPs. Setting `cycles_per_row` turns this off, as `published` does."""
    objective: Goal = "energy"
    """Least energy within the deadline; or least time, and then least energy within that."""
    solver: Solver = "global"
    """`global` finds the least energy; `alternating` is the published baseline, which stalls above it."""
