"""Plan requests and plans, to and from the optimizer's gRPC messages. Fields have the same names in both."""

from dataclasses import is_dataclass
from typing import Any

import numpy as np
from google.protobuf.message import Message

from fedlark_core.errors import FedlarkError
from fedlark_core.radio.devices import Devices
from fedlark_core.radio.planning import Links, Placement, Plan, PlanRequest
from fedlark_core.v1 import optimizer_pb2 as pb

# Room for the largest request that the limits allow, which is about 35 MB.
MESSAGE_OPTIONS = (("grpc.max_receive_message_length", 48 << 20),)


def request_to_wire(request: PlanRequest) -> pb.PlanRequest:
    return pb.PlanRequest(**_plain(request))


def plan_to_wire(plan: Plan) -> pb.Plan:
    return pb.Plan(**_plain(plan))


def request_from_wire(message: pb.PlanRequest) -> PlanRequest:
    """Only its form is checked here, not its values."""
    placement = _placement_from_wire(message.placement) if message.HasField("placement") else None
    links = Links(**_fields(message.links, devices=Devices(**_fields(message.links.devices))))
    named = {"solver": message.solver or "global", "objective": message.objective or "energy"}
    return PlanRequest(**_fields(message, "steps", links=links, placement=placement, **named))


def plan_from_wire(message: pb.Plan) -> Plan:
    return Plan(**_fields(message, "band_share", "gain_uav", uav_m=tuple(message.uav_m) or None))


def _fields(message: Message, *optional_arrays: str, **given: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for field in message.DESCRIPTOR.fields:
        name, value = field.name, getattr(message, field.name)
        if field.is_repeated:
            found[name] = np.array(value) if value or name not in optional_arrays else None
        else:
            found[name] = None if field.has_presence and not message.HasField(name) else value
    return found | given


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
        message.relay_exponent,
        message.blocked_gain,
    )


def _plain(record: Any) -> Any:
    if isinstance(record, np.ndarray):
        return record.ravel().tolist()
    if is_dataclass(record):
        return {name: _plain(value) for name, value in vars(record).items() if value is not None}
    return record
