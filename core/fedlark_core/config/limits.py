"""The ranges that the planner accepts, shared by the settings, `fedlark plan` and the optimizer service."""

from typing import Any

from pydantic import Field

MAX_NODES = 200_000

RANGES: dict[str, tuple[float, float]] = {
    "gain_bs": (0, 1),
    "gain_uav": (0, 1),
    "payload_bits": (0, 1e13),
    "cycles_per_step": (0, 1e22),
    "download_bits": (0, 1e13),
    "other_cycles": (0, 1e22),
    "band_share": (1e-12, 1e12),
    "sender_w": (1e-9, 1e4),
    "least_snr": (0, 1e10),
    "wait_s": (0, 1e12),
    "turn_share": (0, 1),
    "f_min_hz": (0, 1e15),
    "f_max_hz": (1e3, 1e15),
    "p_min_w": (0, 1e4),
    "flops_per_cycle": (1e-3, 1e7),
    "static_w": (0, 1e4),
    "efficiency": (1e-3, 1),
    "circuit_w": (0, 1e4),
    "receive_w": (0, 1e4),
    "battery_j": (0, float("inf")),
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
    "relay_exponent": (1, 8),
    "blocked_gain": (1e-9, 1),
}


def limited(name: str, default: Any = ...) -> Any:
    """A settings field held to the range of that name."""
    low, high = RANGES[name]
    return Field(default, ge=low, le=high)
