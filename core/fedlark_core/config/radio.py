"""The uplink, the road, and the constants that rounds are planned with."""

from typing import Annotated, Literal

from pydantic import Field

from fedlark_core.config.section import Section

Solver = Literal["global", "alternating"]
Metres = Annotated[float, Field(ge=-1e7, le=1e7)]

MAX_PROGRESS = 1e6
MAX_STEPS_PER_HALVING = 1e4


class RadioConfig(Section):
    """Each node has its own band to the base station (BS), directly or through one UAV relay."""

    relay_slots: int = Field(5, ge=0, le=1_000_000)
    """How many nodes the UAV can relay in one round."""
    relay_delay_s: float = Field(0.0, ge=0, le=1e6)
    """Extra delay of the relayed route. The transmitter is charged for it."""
    kappa: float = Field(1e-28, ge=1e-40, le=1e-15)
    """Chip coefficient: a cycle at f Hz costs kappa f^2 joules."""
    bandwidth_hz: float = Field(1e6, ge=1, le=1e12)
    """Each node's own band."""
    noise_w: float = Field(4e-15, ge=1e-30, le=1)
    """Noise power in that band (the default is -174 dBm/Hz over 1 MHz)."""
    f_max_hz: float = Field(2e9, ge=1e3, le=1e15)
    """Highest CPU speed of a node."""
    p_max_w: float = Field(0.1, ge=1e-9, le=1e4)
    """Highest transmit power of a node."""
    outage_snr_db: float = Field(-10.0, ge=-100, le=100)
    """A route whose SNR at full power is below this cannot serve a node."""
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

    fading: Literal["none", "rayleigh", "rician"] = "none"
    """Block fading on top of modelled path loss. Measured channels are left as they are."""
    rician_k_db: float = Field(10.0, ge=-30, le=60)
    """Power of the line of sight over that of the scattered paths."""
    fading_block_s: float = Field(1.0, ge=1e-6, le=1e6)
    """How long one fade lasts."""

    trace_reference_dbm: float = Field(15.0, ge=-100, le=100)
    """Power at which a trace's reference signal was sent: its gain is RSRP less this."""


class PlanningConfig(Section):
    """The planning bound: a round of v log2(1/eta) local steps makes 1 - eta of progress."""

    progress: float = Field(38.37641821656742, gt=0, le=MAX_PROGRESS)
    """Progress that a run must make (a), so it takes a / (1 - eta) rounds."""
    steps_per_halving: float = Field(34.18803418803419, ge=1e-3, le=MAX_STEPS_PER_HALVING)
    """Local steps that halve a node's local error (v)."""
    cycles_per_row: float = Field(1.5e4, ge=1, le=1e13)
    """CPU cycles that one row costs in one step (C)."""
    solver: Solver = "global"
    """`global` finds the least energy; `alternating` is the published baseline, which stalls above it."""
