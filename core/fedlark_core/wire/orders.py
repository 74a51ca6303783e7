"""Orders and replies to their protobuf form and back."""

from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import version
from typing import cast

from fedlark_core.radio.csi import Setting
from fedlark_core.v1 import fleet_pb2 as pb
from fedlark_core.wire.messages import Absence, Order, Reply

PROTOCOL = 2
"""Rises when agents and clouds of two releases can no longer work together."""
VERSION = version("fedlark")
_AGENT_ABSENCES = ("", "refused", "skipped", "failed")
_SHARED = (
    *("run_id", "reading_json", "dataset", "method", "stage", "round"),
    *("task_kind", "task_json", "payload", "exchange", "safe_exchange", "codecs_json"),
)


def shared_part(order: Order) -> bytes:
    """What all agents get, serialized once: protobuf merges it with the `own_part` that follows it."""
    shared = pb.Order(**{name: getattr(order, name) for name in _SHARED})
    return pb.CloudMessage(order=shared).SerializeToString()


def own_part(
    order_id: int, order: Order, fences: Mapping[str, int], context: bytes, may_bundle: bool = False
) -> bytes:
    message = pb.CloudMessage()
    message.order.id, message.order.context = order_id, context
    message.order.bundling_json = order.bundling_json * may_bundle
    for node, fence in fences.items():
        setting = pb.Setting(**asdict(order.settings[node])) if node in order.settings else None
        message.order.nodes.add(node=node, setting=setting, payload=order.own_payloads.get(node), fence=fence)
    return message.SerializeToString()


def read_order(order: pb.Order) -> Order:
    settings = {own.node: own.setting for own in order.nodes if own.HasField("setting")}
    return Order(
        **{name: getattr(order, name) for name in _SHARED},
        context=order.context,
        bundling_json=order.bundling_json,
        nodes=tuple(own.node for own in order.nodes),
        settings={node: Setting(s.f_hz, s.p_w, s.relayed, s.steps, s.eta) for node, s in settings.items()},
        own_payloads={own.node: own.payload for own in order.nodes},
        fences={own.node: own.fence for own in order.nodes},
    )


def write_reply(reply: Reply) -> pb.Reply:
    fields = {name: getattr(reply, name) for name in reply.__match_args__ if name != "reason"}
    return pb.Reply(**fields, reason=reply.reason.encode(errors="replace").decode())


def read_reply(reply: pb.Reply) -> Reply:
    if reply.others:
        return Reply(reply.node, reply.payload, others=tuple(reply.others))
    if reply.absence not in _AGENT_ABSENCES:
        return Reply(reply.node, absence="rejected", reason="its reply gives an unknown cause")
    epsilon = reply.epsilon if reply.HasField("epsilon") else None
    absence = cast(Absence | None, reply.absence or None)
    return Reply(
        reply.node, reply.payload, reply.facts_json, reply.rows, epsilon, absence, reply.reason, reply.flops
    )
