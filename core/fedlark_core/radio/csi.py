"""What a radio reports before a round, and what it is told to do in it."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Csi:
    """Channel state: linear power gains to the base station and to the UAV, 0 where there is no route."""

    gain_bs: float
    gain_uav: float = 0.0
    position_m: tuple[float, float] | None = None
    age_s: float = 0.0
    """How long ago the gains were measured."""


@dataclass(frozen=True, slots=True)
class Setting:
    """One node's part of a plan."""

    f_hz: float
    p_w: float
    relayed: bool
    steps: int
    eta: float
