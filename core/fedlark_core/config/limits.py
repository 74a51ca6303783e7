"""The ranges that the planner accepts, shared by the settings, `fedlark plan` and the optimizer service."""

from typing import Any

from pydantic import Field

MAX_NODES = 200_000

RANGES: dict[str, tuple[float, float]] = {
    "gain_bs": (0, 1),
    "gain_uav": (0, 1),
    "payload_bits": (0, 1e13),
    "cycles_per_step": (0, 1e22),
    "f_max_hz": (1e3, 1e15),
    "p_max_w": (1e-9, 1e4),
    "relay_slots": (0, 1_000_000),
    "relay_delay_s": (0, 1e6),
    "kappa": (1e-40, 1e-15),
    "bandwidth_hz": (1, 1e12),
    "noise_w": (1e-30, 1),
    "remaining_progress": (-1e6, 1e6),
    "remaining_s": (-1e30, 1e12),
    "steps_per_halving": (1e-3, 1e4),
    "rounds_left": (1, 1e15),
    "previous_rounds": (0, 1e15),
    "steps": (0, 1e12),
    "reach_m": (0, float("inf")),
    "uav_m": (-1e7, 1e7),
    "from_m": (-1e7, 1e7),
}


def limited(name: str, default: Any = ...) -> Any:
    """A settings field held to the range of that name."""
    low, high = RANGES[name]
    return Field(default, ge=low, le=high)
