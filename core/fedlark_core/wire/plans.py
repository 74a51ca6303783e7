"""Plan requests and plans, to and from the optimizer's gRPC messages. Fields have the same names in both."""

from dataclasses import is_dataclass
from typing import Any, cast

import numpy as np

from fedlark_core.config.radio import Solver
from fedlark_core.errors import FedlarkError
from fedlark_core.radio.planning import Links, Placement, Plan, PlanRequest
from fedlark_core.v1 import optimizer_pb2 as pb

# Room for the largest request that the limits allow, which is about 15 MB.
MESSAGE_OPTIONS = (("grpc.max_receive_message_length", 16 << 20),)


def request_to_wire(request: PlanRequest) -> pb.PlanRequest:
    return pb.PlanRequest(**_plain(request))


def plan_to_wire(plan: Plan) -> pb.Plan:
    return pb.Plan(**_plain(plan))


def request_from_wire(message: pb.PlanRequest) -> PlanRequest:
    """Only its form is checked here, not its values."""
    links = message.links
    return PlanRequest(
        Links(
            np.array(links.gain_bs),
            np.array(links.gain_uav),
            np.array(links.payload_bits),
            np.array(links.cycles_per_step),
            np.array(links.f_max_hz),
            np.array(links.p_max_w),
            links.relay_slots,
            links.relay_delay_s,
            links.kappa,
            links.bandwidth_hz,
            links.noise_w,
        ),
        message.remaining_progress,
        message.remaining_s,
        message.steps_per_halving,
        cast(Solver, message.solver or "global"),
        message.rounds_left if message.HasField("rounds_left") else None,
        np.array(message.steps, dtype=np.int64) if message.steps else None,
        message.previous_rounds if message.HasField("previous_rounds") else None,
        message.share_band,
        _placement_from_wire(message.placement) if message.HasField("placement") else None,
    )


def plan_from_wire(message: pb.Plan) -> Plan:
    uav_m = message.uav_m
    return Plan(
        message.eta,
        np.array(message.steps, dtype=np.int64),
        np.array(message.f_hz),
        np.array(message.p_w),
        np.array(message.relayed, dtype=bool),
        np.array(message.served, dtype=bool),
        message.round_s,
        message.rounds_left,
        message.late,
        message.shortest_s,
        message.energy_j,
        np.array(message.band_share) if message.band_share else None,
        (uav_m[0], uav_m[1], uav_m[2]) if uav_m else None,
        np.array(message.gain_uav) if message.gain_uav else None,
    )


def _placement_from_wire(message: pb.Placement) -> Placement:
    uav_m, from_m = message.uav_m, message.from_m
    if len(message.positions_m) % 2 or len(uav_m) != 3 or len(from_m) not in (0, 2):
        raise FedlarkError(
            "a placement has two coordinates a node, three in uav_m, and two or none in from_m"
        )
    return Placement(
        np.array(message.positions_m).reshape(-1, 2),
        (uav_m[0], uav_m[1], uav_m[2]),
        message.reach_m,
        (from_m[0], from_m[1]) if from_m else None,
    )


def _plain(record: Any) -> Any:
    if isinstance(record, np.ndarray):
        return record.ravel().tolist()
    if is_dataclass(record):
        return {name: _plain(value) for name, value in vars(record).items() if value is not None}
    return record
