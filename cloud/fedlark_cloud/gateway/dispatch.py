"""Routing orders to the agents that hold the nodes, while agents come and go."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from fedlark_cloud.gateway.leases import Leases
from fedlark_cloud.gateway.link import Link
from fedlark_cloud.gateway.opening import OPEN_WAIT_S, Opening
from fedlark_cloud.rounds.fleet import Roster
from fedlark_core.errors import FedlarkError, UnavailableError
from fedlark_core.v1 import fleet_pb2 as pb
from fedlark_core.wire import orders
from fedlark_core.wire.messages import Order, Reply

log = logging.getLogger(__name__)
_REVIEW_S = 0.05
"""Joins and departures within this time are handled together."""
_OPEN_CALL_S = 1.5
_OWN_PART_BYTES = 32 * 2**20


@dataclass
class OrderInFlight:
    id: int
    shared_part: bytes
    order: Order
    unsent: dict[str, None]
    deliver: Callable[[list[Reply]], None]
    """Hands replies to the engine's thread."""
    sent: dict[str, Link] = field(default_factory=dict)


class Dispatcher:
    """Runs on the gateway's event loop alone."""

    def __init__(self, first_fence: int, grace_s: float) -> None:
        self.links: dict[Link, None] = {}
        self._grace_s = grace_s
        self._leases = Leases[Link](first_fence)
        self._opening = Opening(0, "", (), is_spent=True)
        self._flights: dict[int, OrderInFlight] = {}
        self._lost_at_s: dict[str, float] = {}
        self._last_join_s = 0.0
        self._review: asyncio.TimerHandle | None = None
        self._is_stale = self._is_balanced = False

    def join(self, link: Link) -> None:
        self.links[link] = None
        self._last_join_s = time.monotonic()
        if self._opening.id:
            self._opening.invite(link)

    def leave(self, link: Link) -> None:
        del self.links[link]
        self._opening.forget(link)
        self._lost_at_s |= dict.fromkeys(link.held, time.monotonic())
        for flight in self._flights.values():
            for node in [node for node, holder in flight.sent.items() if holder is link]:
                del flight.sent[node]
                flight.unsent[node] = None
        self._fleet_changed()

    def receive(self, link: Link, message: pb.AgentMessage) -> None:
        if message.HasField("serving"):
            link.take_answer(message.serving)
            return
        count = 1 if message.HasField("offer") else len(message.replies.replies)
        if others := sum(len(reply.others) for reply in message.replies.replies):
            if link.device:
                raise FedlarkError("a device must answer for each of its nodes singly")
            count += others
        if not 0 < count <= link.owed:
            raise FedlarkError("the agent sent what was not asked for")
        link.owed -= count
        if message.HasField("offer"):
            self._opening.take(link, message.offer)
            self._fleet_changed()
        elif flight := self._flights.get(message.replies.order_id):
            awaited = []
            for reply in message.replies.replies:
                nodes = {reply.node, *reply.others}
                if len(nodes) > len(reply.others) and all(flight.sent.get(node) is link for node in nodes):
                    for node in nodes:
                        del flight.sent[node]
                    awaited.append(orders.read_reply(reply))
            flight.deliver(awaited)

    async def open(self, reading_json: str, candidates: tuple[str, ...]) -> Roster:
        opening = self._opening
        if opening.is_spent or (opening.reading_json, opening.candidates) != (reading_json, candidates):
            opening = self._opening = Opening(opening.id + 1, reading_json, candidates)
            self._lost_at_s.clear()
            for link in self.links:
                opening.invite(link)
        give_up_s = time.monotonic() + _OPEN_CALL_S
        while not opening.is_settled(self._last_join_s):
            if time.monotonic() > give_up_s:
                raise UnavailableError("waiting for the agents to open the data")
            await asyncio.sleep(_REVIEW_S)
        self._fleet_changed()
        if not self.links:
            raise UnavailableError("waiting for an agent to connect")
        return opening.roster()

    def start(self, flight: OrderInFlight, dataset: str) -> None:
        is_first = not self._opening.is_spent
        self._opening.candidates, self._opening.is_spent = (dataset,), True
        if is_first or self._is_stale or not self._is_balanced:
            self._lease(rebalance=True)
        self._flights[flight.id] = flight
        self._send(flight)

    def finish(self, flight: OrderInFlight) -> None:
        """Replies that come after this are dropped."""
        if not self._flights.pop(flight.id, None):
            return
        for link in set(flight.sent.values()):
            link.send(pb.CloudMessage(cancel=pb.Cancel(order_id=flight.id)))
        if not self._is_balanced:
            self._fleet_changed()

    def awaited(self) -> set[Link]:
        """The agents whose offer or replies are still wanted."""
        return self._opening.reading.union(*(flight.sent.values() for flight in self._flights.values()))

    def _fleet_changed(self) -> None:
        self._is_stale = True
        self._review_soon()

    def _review_soon(self) -> None:
        self._review = self._review or asyncio.get_running_loop().call_later(_REVIEW_S, self._review_now)

    def _review_now(self) -> None:
        self._review = None
        if self._is_stale:
            self._lease(rebalance=not self._flights)
        for flight in self._flights.values():
            self._send(flight)

    def _lease(self, rebalance: bool) -> None:
        held = self._leases.update(self._opening.offers(), rebalance)
        self._is_stale, self._is_balanced = False, rebalance
        for link in self.links:
            nodes = held.get(link, [])
            if nodes != list(link.held):
                if not set(nodes).issuperset(link.held):
                    link.send(pb.CloudMessage(retain=pb.Retain(nodes=nodes)))
                link.held = tuple(nodes)

    def _send(self, flight: OrderInFlight) -> None:
        """Sends what has a holder. A node with none gets the grace time to come back, and is then missing."""
        by_link, missing = defaultdict(list), []
        patience_s = self._grace_s + (OPEN_WAIT_S if self._opening.reading else 0)
        lost_before_s = time.monotonic() - patience_s
        for node in list(flight.unsent):
            if lease := self._leases.by_node.get(node):
                del flight.unsent[node]
                flight.sent[node] = lease.holder
                by_link[lease.holder].append((node, lease.fence))
            elif self._lost_at_s.get(node, self._opening.started_s) < lost_before_s:
                del flight.unsent[node]
                missing.append(Reply(node, absence="missing", reason="no connected agent serves it"))
        for link, fenced in by_link.items():
            link.owed += len(fenced)
            for batch in _batches(flight.order, fenced):
                context = flight.order.context * (flight.order.context != link.context)
                link.context = context or link.context
                own = orders.own_part(flight.id, flight.order, batch, context, may_bundle=not link.device)
                link.send_parts(flight.shared_part, own)
        if missing:
            flight.deliver(missing)
        if flight.unsent:
            self._review_soon()


def _batches(order: Order, fenced: list[tuple[str, int]]) -> Iterator[dict[str, int]]:
    """Keeps a message within its limit when every node gets tensors of its own."""
    count = max(1, _OWN_PART_BYTES // max(1, *(len(order.own_payloads.get(node, b"")) for node, _ in fenced)))
    return (dict(fenced[start : start + count]) for start in range(0, len(fenced), count))
