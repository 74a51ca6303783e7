"""An agent at work for a remote cloud."""

import logging
import time
from collections.abc import Iterator

from pydantic import ValidationError

from fedlark_core.config.build import explain
from fedlark_core.errors import FedlarkError, RefusedError
from fedlark_core.v1 import fleet_pb2 as pb
from fedlark_core.wire import orders
from fedlark_core.wire.chunks import MAX_TENSOR_BYTES
from fedlark_core.wire.messages import NO_SUCH_DATASET, Order, Reading, Reply
from fedlark_edge.agent import Agent
from fedlark_edge.uplink import Stream, Uplink

log = logging.getLogger(__name__)
_GATHER_S = 0.05
"""Replies that follow each other this closely travel in one message."""
_GATHER_BYTES = 2**19


def serve(agent: Agent, uplink: Uplink) -> None:
    """Works on the calling thread until the uplink is closed."""
    for stream, message in uplink.messages():
        agent.cloud = stream.cloud
        if message.HasField("order"):
            agent.context = message.order.context or agent.context
            if stream.wants(message.order.id):
                _send_replies(agent, stream, message.order)
            stream.forget(message.order.id)
        elif message.HasField("open") and stream.is_open:
            stream.send(pb.AgentMessage(offer=_offer(agent, stream, message.open)))
        elif message.HasField("retain"):
            agent.retain(set(message.retain.nodes))


def _offer(agent: Agent, stream: Stream, request: pb.Open) -> pb.Offer:
    try:
        reading = Reading.model_validate_json(request.reading_json)
    except ValidationError as error:
        cause = f"this agent cannot follow the run's data settings ({explain(error)}): upgrade its fedlark"
        return pb.Offer(open_id=request.id, error=cause)
    try:
        offer = agent.offer(reading, request.dataset or None, stream.allowed)
    except Exception as error:
        return pb.Offer(open_id=request.id, error=_reason(agent, stream, error))
    if offer.nodes:
        log.info("offering %d nodes of the dataset %r", len(offer.nodes), offer.dataset)
    return pb.Offer(open_id=request.id, offer_json=offer.model_dump_json())


def _send_replies(agent: Agent, stream: Stream, order: pb.Order) -> None:
    gathered: list[pb.Reply] = []
    size_bytes, first_s = 0, 0.0
    for reply in _replies(agent, stream, orders.read_order(order)):
        if not stream.wants(order.id):
            return
        gathered.append(orders.write_reply(reply))
        size_bytes, first_s = size_bytes + reply.size_bytes, first_s or time.monotonic()
        if size_bytes > _GATHER_BYTES or time.monotonic() - first_s > _GATHER_S:
            stream.send(pb.AgentMessage(replies=pb.Replies(order_id=order.id, replies=gathered)))
            gathered, size_bytes, first_s = [], 0, 0.0
    if gathered:
        stream.send(pb.AgentMessage(replies=pb.Replies(order_id=order.id, replies=gathered)))


def _replies(agent: Agent, stream: Stream, order: Order) -> Iterator[Reply]:
    """One for each node, whatever goes wrong."""
    waiting = set(order.nodes)
    try:
        if stream.allowed and not waiting <= stream.allowed:
            raise FedlarkError("the order is for a node that the credential does not name")
        for reply in agent.handle(order):
            waiting.difference_update(reply.nodes)
            if reply.size_bytes > MAX_TENSOR_BYTES and not reply.others:
                reason = f"its reply of {reply.size_bytes:,} bytes is over the limit of {MAX_TENSOR_BYTES:,}"
                yield Reply(reply.node, absence="failed", reason=reason)
            elif reply.absence == "failed":
                yield Reply(
                    reply.node, absence="failed", reason=_reason(agent, stream, FedlarkError(reply.reason))
                )
            else:
                yield reply
    except Exception as error:
        reason = _reason(agent, stream, error)
        yield from (Reply(node, absence="failed", reason=reason) for node in sorted(waiting))


def _reason(agent: Agent, stream: Stream, error: Exception) -> str:
    """What the cloud may be told. A message can quote a cell, so only the operator's own agents send it."""
    if not isinstance(error, FedlarkError):
        log.error("unexpected error", exc_info=error)
        return f"the agent met an unexpected {type(error).__name__}: see its log"
    log.log(logging.INFO if str(error).startswith(NO_SUCH_DATASET) else logging.ERROR, "%s", error)
    if not isinstance(error, RefusedError) and (not agent.options.shares_statistics or stream.allowed):
        return "the agent met an error that only its own log shows"
    return str(error).encode(errors="replace").decode()
