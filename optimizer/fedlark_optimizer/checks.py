"""Refuses a request that is outside the limits, before any work is spent on it."""

from typing import get_args

import numpy as np

from fedlark_core.config.limits import MAX_NODES, RANGES
from fedlark_core.config.radio import Goal, Solver
from fedlark_core.errors import FedlarkError
from fedlark_core.radio.planning import PlanRequest


def check_request(request: PlanRequest) -> None:
    nodes, placement = len(request.links.gain_bs), request.placement
    if not 1 <= nodes <= MAX_NODES:
        raise FedlarkError(f"a plan is for 1 to {MAX_NODES:,} nodes, not {nodes:,}")
    for name, kind in (("solver", Solver), ("objective", Goal)):
        if getattr(request, name) not in get_args(kind):
            raise FedlarkError(f"{name} must be one of {', '.join(get_args(kind))}")
    own = request.links.devices
    fields = vars(request.links) | vars(own) | vars(request) | (vars(placement) if placement else {})
    for name, value in fields.items():
        if isinstance(value, np.ndarray) and len(value) != nodes:
            raise FedlarkError(f"{name} has {len(value):,} values for {nodes:,} nodes")
        if name in RANGES and value is not None:
            low, high = RANGES[name]
            values = np.ravel(value)
            if len(outside := values[~((low <= values) & (values <= high))]):
                raise FedlarkError(f"{name} = {outside[0]:g} is outside its range, {low:g} to {high:g}")
    if (own.f_min_hz > own.f_max_hz).any() or (own.p_min_w > own.p_max_w).any():
        raise FedlarkError("a node's f_min_hz or p_min_w is above its f_max_hz or p_max_w")
    if placement and (placement.uav_m[2] < 1 or (np.abs(placement.positions_m) > RANGES["uav_m"][1]).any()):
        raise FedlarkError(f"the UAV flies at 1 m or more, and positions are within {RANGES['uav_m'][1]:g} m")
