"""Noticing that an agent's link has gone silent, at no cost to an idle agent.

gRPC's pings cannot be switched on for one connection alone, so the cloud uses gRPC's health check instead.
An agent's channel keeps a Watch call open, and opens another as soon as it ends. The cloud ends the call
of an agent that owes it an answer, and waits for the next. That takes no Python on the agent, so long
training is not mistaken for silence.
"""

import asyncio
from collections.abc import Callable, Set
from dataclasses import dataclass
from typing import Any

import grpc
from grpc_health.v1.health_pb2 import HealthCheckResponse

from fedlark_cloud.gateway.link import Link

_TICK_S = 1.0
"""Silence is counted in ticks, not by the clock, so that a stall of the cloud is not held against agents."""
_PROBE_TICKS, _ANSWER_TICKS = 2, 6
_PROBES_PER_TICK = 500
MAX_STRAYS = 1000
"""Watch calls on connections on which no agent has joined. They need no credential."""
_STRAY_S = 20


@dataclass
class _Watched:
    link: Link
    quiet_ticks: int = 0
    unanswered_ticks: int | None = None


class Liveness:
    """Runs on the gateway's event loop alone. A peer is gRPC's name for the far end of a connection."""

    def __init__(self) -> None:
        self._watched: dict[str, _Watched] = {}
        self._calls: dict[str, asyncio.Event] = {}
        self._is_closed = False

    def close(self) -> None:
        """Ends the calls, which would hold up the server's stop."""
        self._is_closed = True
        for peer in list(self._calls):
            self._end_call(peer)

    def join(self, peer: str, link: Link) -> None:
        self._watched[peer] = _Watched(link)

    def leave(self, peer: str) -> None:
        self._watched.pop(peer, None)
        self._end_call(peer)

    def heard(self, peer: str) -> None:
        if watched := self._watched.get(peer):
            watched.quiet_ticks, watched.unanswered_ticks = 0, None

    async def watch(self, request: bytes, context: "grpc.aio.ServicerContext[Any, Any]") -> None:
        """Serves grpc.health.v1.Health/Watch."""
        peer, ended = context.peer(), asyncio.Event()
        self.heard(peer)
        self._end_call(peer)
        has_room = peer in self._watched or len(self._calls) - len(self._watched) < MAX_STRAYS
        if has_room and not self._is_closed:
            self._calls[peer] = ended
            try:
                await context.write(HealthCheckResponse(status="SERVING").SerializeToString())
                await asyncio.wait_for(ended.wait(), _STRAY_S)
            except TimeoutError:
                if peer in self._watched:
                    await ended.wait()
            finally:
                if self._calls.get(peer) is ended:
                    del self._calls[peer]
        if not ended.is_set():
            # At this status a client takes the server for healthy, and stops asking.
            await context.abort(grpc.StatusCode.UNIMPLEMENTED, "only agents are watched")

    async def patrol(self, awaited: Callable[[], Set[Link]]) -> None:
        while True:
            await asyncio.sleep(_TICK_S)
            due, working = [], awaited()
            for peer, watched in self._watched.items():
                if watched.unanswered_ticks is not None:
                    watched.unanswered_ticks += 1
                    if watched.unanswered_ticks >= _ANSWER_TICKS:
                        watched.link.cut(grpc.StatusCode.UNAVAILABLE, "its link went silent")
                elif watched.link in working and peer in self._calls:
                    watched.quiet_ticks += 1
                    if watched.quiet_ticks >= _PROBE_TICKS:
                        due.append(peer)
            for peer in sorted(due, key=lambda peer: -self._watched[peer].quiet_ticks)[:_PROBES_PER_TICK]:
                self._watched[peer].unanswered_ticks = 0
                self._end_call(peer)

    def handler(self) -> grpc.GenericRpcHandler:
        methods: dict[str, Any] = {"Watch": grpc.unary_stream_rpc_method_handler(self.watch)}
        return grpc.method_handlers_generic_handler("grpc.health.v1.Health", methods)

    def _end_call(self, peer: str) -> None:
        if ended := self._calls.pop(peer, None):
            ended.set()
