"""The published road, planned round by round with no training: for the planner's benchmarks and tests."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from fedlark_core.config.radio import PlanningConfig, RadioConfig, Solver
from fedlark_core.radio.devices import EMBEDDED, Devices
from fedlark_core.radio.planning import Links, Plan, PlanRequest
from fedlark_edge.csi.modelled import MobilityModel
from fedlark_optimizer.planner import DirectPlanner

SAMPLES = (138, 67, 109, 185, 91, 94, 73, 107, 76, 220)
PAYLOAD_BITS = 3e5
DEADLINE_S = 40.0
OUTAGE_SNR = 0.1
PLANNING = PlanningConfig()


def names(vehicles: int = len(SAMPLES)) -> list[str]:
    """As the `vehicles` preset names them, so that they drive the same trips."""
    return [f"vehicle{index:02}" for index in range(vehicles)]


def road_links(radio: RadioConfig, seed: int, time_s: float = 0.0, vehicles: int = len(SAMPLES)) -> Links:
    reports = MobilityModel().read(names(vehicles), time_s, radio, seed)
    cycles = np.resize(SAMPLES, vehicles) * PLANNING.cycles_per_row
    gains = np.transpose([(csi.gain_bs, csi.gain_uav) for csi in reports])
    return Links.of(*gains, PAYLOAD_BITS, cycles, radio).above(OUTAGE_SNR)


def embedded(links: Links) -> Links:
    """The same fleet as whole devices, which also download the model."""
    own = links.devices
    devices = Devices.of(
        len(own.kappa),
        f_min_hz=own.f_max_hz / 10,
        f_max_hz=own.f_max_hz,
        p_max_w=own.p_max_w,
        kappa=own.kappa,
        **EMBEDDED,
    )
    return replace(links, devices=devices, download_bits=links.payload_bits, least_snr=OUTAGE_SNR)


@dataclass
class Drive:
    radio: RadioConfig
    seed: int
    solver: Solver = "global"
    plans: list[Plan] = field(default_factory=list)
    time_s: float = 0.0
    progress: float = 0.0

    @property
    def energy_j(self) -> float:
        return sum(plan.energy_j for plan in self.plans)

    @property
    def remaining_s(self) -> float:
        return DEADLINE_S - self.time_s

    @property
    def remaining_progress(self) -> float:
        return PLANNING.progress - self.progress

    def plan(self, progress: float, within_s: float, **choices) -> Plan:
        links = road_links(self.radio, self.seed, min(self.time_s, DEADLINE_S))
        request = PlanRequest(links, progress, within_s, PLANNING.steps_per_halving, self.solver, **choices)
        return DirectPlanner().plan(request)

    def run(self, plan: Plan, eta: float | None = None) -> None:
        self.plans.append(plan)
        self.time_s += plan.round_s
        self.progress += 1 - (plan.eta if eta is None else eta)


def dynamic_steps(drive: Drive, options: Callable[[Drive], dict] = lambda drive: {}) -> Drive:
    """The closed loop: every round is planned afresh from what remains."""
    while drive.remaining_progress > 1e-9:
        previous = drive.plans[-1].rounds_left if drive.plans else None
        choices = {"previous_rounds": previous, **options(drive)}
        drive.run(drive.plan(drive.remaining_progress, drive.remaining_s, **choices))
    return drive


def fixed_steps(drive: Drive) -> Drive:
    """The first round's count of rounds, eta and steps are kept; f, p and the relays follow the channel."""
    first = drive.plan(PLANNING.progress, DEADLINE_S)
    for left in range(first.rounds_left, 0, -1):
        plan = drive.plan(drive.remaining_progress, drive.remaining_s, rounds_left=left, steps=first.steps)
        drive.run(plan, first.eta)
    return drive
