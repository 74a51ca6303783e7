"""What form should the accuracy target's decay take, and how much relay delay can be afforded?

Planning only, on the published road: energy is modelled, and progress is that of the planning bound.
The last table prices UAV placement and bandwidth shares in the same way.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from road import DEADLINE_S, PLANNING, Drive, dynamic_steps, fixed_steps, names

from fedlark_core.config.radio import RadioConfig
from fedlark_core.radio.mobility import positions
from fedlark_core.radio.planning import Placement

SEEDS = range(10)
TARGET_GAP = 1e-3
# The progress that shrinks the bound on the loss gap by a factor of e.
Q = PLANNING.progress / math.log(1 / TARGET_GAP)
UAV_SPEED_M_S = 20.0


def shaped(drive: Drive, shape: Callable[[np.ndarray], np.ndarray]) -> Drive:
    """As many rounds as the first plan has, with progress and time shared out by shape(-1..1)."""
    weights = shape(np.linspace(-1, 1, drive.plan(PLANNING.progress, DEADLINE_S).rounds_left))
    for progress in PLANNING.progress * weights / weights.sum():
        within_s = drive.remaining_s * progress / drive.remaining_progress
        drive.run(drive.plan(progress, within_s, rounds_left=1))
    return drive


def open_loop(drive: Drive, alpha: float) -> Drive:
    """The remaining target is eps0 alpha^round, whatever the rounds so far have achieved."""
    while (believed := PLANNING.progress - Q * len(drive.plans) * math.log(alpha)) > 1e-9:
        if drive.remaining_s < 1e-9:
            break
        drive.run(drive.plan(believed, drive.remaining_s))
    return drive


def flying(drive: Drive) -> dict:
    where_m = positions(names(), drive.time_s, drive.radio, drive.seed)
    last = drive.plans[-1] if drive.plans else None
    reach_m, from_m = (UAV_SPEED_M_S * last.round_s, last.uav_m[:2]) if last else (0.0, None)
    return {"placement": Placement(where_m, drive.radio.uav_position_m, reach_m, from_m)}


def drives(loop: Callable[[Drive], Drive] = dynamic_steps, **radio) -> list[Drive]:
    return [loop(Drive(RadioConfig(**radio), seed)) for seed in SEEDS]


def mean(runs: list[Drive], measure: Callable[[Drive], float] = lambda drive: drive.energy_j) -> float:
    return float(np.mean([measure(drive) for drive in runs]))


def header(*titles: str) -> None:
    print(f"\n| {' | '.join(titles)} |\n{'|---' * len(titles)}|")


def main() -> None:
    closed = drives()
    forms = {"constant eta, from the first plan": fixed_steps}
    for slope in (0.05, 0.15):
        forms[f"progress rises linearly, ±{slope:.0%}"] = partial(shaped, shape=lambda x, s=slope: 1 + s * x)
        forms[f"progress falls linearly, ±{slope:.0%}"] = partial(shaped, shape=lambda x, s=slope: 1 - s * x)
    forms["progress steps down at half time, ±15%"] = partial(shaped, shape=lambda x: 1 - 0.15 * np.sign(x))
    forms["progress follows a half cosine, ±15%"] = partial(
        shaped, shape=lambda x: 1 - 0.15 * np.sin(x * np.pi / 2)
    )
    forms |= {f"open loop, alpha {alpha}": partial(open_loop, alpha=alpha) for alpha in (1.06, 1.14, 1.25)}
    header(
        "decay", "energy (J)", "over the closed loop", "rounds", "latest end (s)", "worst bound on the gap"
    )
    for name, runs in {"closed loop": closed, **{name: drives(loop) for name, loop in forms.items()}}.items():
        rounds, end_s = mean(runs, lambda drive: len(drive.plans)), max(drive.time_s for drive in runs)
        gap = math.exp(-min(drive.progress for drive in runs) / Q)
        excess = mean(runs) / mean(closed) - 1
        print(f"| {name} | {mean(runs):.3f} | {excess:+.1%} | {rounds:.1f} | {end_s:.2f} | {gap:.1e} |")

    no_uav_j = mean(drives(relay_slots=0))
    header("relay delay (ms)", "energy (J)", "share of the UAV's saving kept", "vehicles relayed a round")
    for delay_ms in (0, 0.5, 5, 20, 50, 100, 200, 400, 800):
        runs = drives(relay_delay_s=delay_ms / 1e3) if delay_ms else closed
        relayed = mean(runs, lambda drive: np.mean([plan.relayed.sum() for plan in drive.plans]))
        kept = (no_uav_j - mean(runs)) / (no_uav_j - mean(closed))
        print(f"| {delay_ms} | {mean(runs):.3f} | {kept:.1%} | {relayed:.1f} |")
    print(f"| no UAV | {no_uav_j:.3f} | 0% | 0 |")

    options = {
        "bandwidth shares": lambda drive: {"share_band": True},
        f"UAV placement, at {UAV_SPEED_M_S:.0f} m/s": flying,
        "both": lambda drive: {"share_band": True, **flying(drive)},
    }
    header("option", "energy (J)", "the closed loop's energy over it")
    for name, chosen in options.items():
        runs = drives(partial(dynamic_steps, options=chosen))
        print(f"| {name} | {mean(runs):.3f} | {mean(closed) / mean(runs):.2f}x |")


if __name__ == "__main__":
    main()
