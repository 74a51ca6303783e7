"""Orders and replies to their protobuf form and back."""

from typing import cast

from fedlark_core.messages import Assignment, Order, Problem, Reply
from fedlark_core.radio.csi import Setting
from fedlark_core.v1 import fleet_pb2 as pb

PROTOCOL = 2
_AGENT_PROBLEMS = ("", "refused", "skipped", "failed")


def shared_part(order: Order) -> bytes:
    """What all agents get, serialized once: protobuf merges it with the `own_part` that follows it."""
    shared = pb.Order(
        run_id=order.run_id,
        config_json=order.config_json,
        dataset=order.dataset,
        stage=order.stage,
        round=order.round,
        task_kind=order.task_kind,
        task_json=order.task_json,
        payload=order.payload,
    )
    return pb.CloudMessage(order=shared).SerializeToString()


def own_part(order_id: int, fenced: list[tuple[Assignment, int]]) -> bytes:
    message = pb.CloudMessage()
    message.order.id = order_id
    for assignment, fence in fenced:
        given = assignment.setting
        setting = given and pb.Setting(
            f_hz=given.f_hz, p_w=given.p_w, relayed=given.relayed, steps=given.steps, eta=given.eta
        )
        message.order.assignments.add(
            node=assignment.node, setting=setting, payload=assignment.payload, fence=fence
        )
    return message.SerializeToString()


def read_order(order: pb.Order) -> Order:
    return Order(
        run_id=order.run_id,
        config_json=order.config_json,
        dataset=order.dataset,
        stage=order.stage,
        round=order.round,
        task_kind=order.task_kind,
        task_json=order.task_json,
        payload=order.payload,
        assignments=tuple(map(_read_assignment, order.assignments)),
    )


def write_reply(reply: Reply) -> pb.Reply:
    return pb.Reply(
        node=reply.node,
        payload=reply.payload,
        facts_json=reply.facts_json,
        rows=reply.rows,
        epsilon=reply.epsilon,
        problem=reply.problem or "",
        reason=reply.reason.encode(errors="replace").decode(),
    )


def read_reply(reply: pb.Reply) -> Reply:
    if reply.problem not in _AGENT_PROBLEMS:
        return Reply(reply.node, problem="rejected", reason="its reply names an unknown problem")
    epsilon = reply.epsilon if reply.HasField("epsilon") else None
    problem = cast(Problem | None, reply.problem or None)
    return Reply(reply.node, reply.payload, reply.facts_json, reply.rows, epsilon, problem, reply.reason)


def _read_assignment(assignment: pb.Assignment) -> Assignment:
    given, is_planned = assignment.setting, assignment.HasField("setting")
    setting = Setting(given.f_hz, given.p_w, given.relayed, given.steps, given.eta) if is_planned else None
    return Assignment(assignment.node, setting, assignment.payload, assignment.fence)
