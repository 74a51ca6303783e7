"""The Fleet RPC: who may connect, and what a connected agent may send."""

import asyncio
import logging
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import TypeAlias

import grpc
from google.protobuf.message import DecodeError
from grpc import StatusCode

from fedlark_cloud.gateway.devices import MAX_NAME_CHARS, Device, Devices
from fedlark_cloud.gateway.dispatch import Dispatcher
from fedlark_cloud.gateway.link import Link
from fedlark_cloud.gateway.liveness import Liveness
from fedlark_core.errors import FedlarkError
from fedlark_core.v1 import fleet_pb2 as pb
from fedlark_core.v1.fleet_pb2_grpc import FleetServicer
from fedlark_core.wire.channels import bearer_token
from fedlark_core.wire.chunks import Joiner, split
from fedlark_core.wire.credentials import Identity
from fedlark_core.wire.orders import PROTOCOL, VERSION

log = logging.getLogger(__name__)
MAX_AGENTS = 10_000
MAX_JOINS_PER_MINUTE = 30
"""For each device credential."""
HELLO_TIMEOUT_S = 20
MAX_HELLO_BYTES = 4096
_REFUSAL = "the credential is missing, wrong or revoked"
_Context: TypeAlias = "grpc.aio.ServicerContext[pb.Chunk, pb.Chunk]"


class FleetService(FleetServicer):
    def __init__(self, dispatcher: Dispatcher, identity: Identity, devices: Devices) -> None:
        self._dispatcher = dispatcher
        self._identity = identity
        self._devices = devices
        self._device_links: dict[str, Link] = {}
        self._joins_s: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=MAX_JOINS_PER_MINUTE))
        self._join_count = self._call_count = 0
        self.liveness = Liveness()

    async def Serve(self, chunks: AsyncIterator[pb.Chunk], context: _Context) -> None:  # type: ignore[override]
        token = bearer_token(context.invocation_metadata())
        device = await self._authenticate(token, context)
        if self._call_count >= MAX_AGENTS:
            await context.abort(StatusCode.RESOURCE_EXHAUSTED, f"the cloud has {MAX_AGENTS:,} agents")
        self._call_count += 1
        try:
            await self._serve(token, device, context)
        finally:
            self._call_count -= 1

    async def _serve(self, token: str, device: Device | None, context: _Context) -> None:
        if device and self._joins_too_often(device):
            await context.abort(StatusCode.RESOURCE_EXHAUSTED, f"over {MAX_JOINS_PER_MINUTE} joins a minute")
        hello = await _hello(context)
        await self._authenticate(token, context)  # It may have been revoked in the meantime.
        link, peer = self._admit(hello, device), context.peer()
        self.liveness.join(peer, link)
        pumps = [asyncio.create_task(self._read(link, context)), asyncio.create_task(_write(link, context))]
        reason = "its connection ended"
        try:
            code, reason = await link.ending
        finally:
            self._release(link)
            self.liveness.leave(peer)
            log.info("agent %r left: %s", link.name, reason)
            for pump in pumps:
                pump.cancel()
        await context.abort(code, reason)

    def cut(self, device: Device) -> None:
        if link := self._device_links.get(device.id):
            link.cut(StatusCode.UNAUTHENTICATED, "the credential was revoked")

    async def _authenticate(self, token: str, context: _Context) -> Device | None:
        device = self._devices.holding(token)
        if not device and not self._identity.accepts(token):
            await context.abort(StatusCode.UNAUTHENTICATED, _REFUSAL)
        return device

    def _joins_too_often(self, device: Device) -> bool:
        joins_s, now_s = self._joins_s[device.id], time.monotonic()
        if len(joins_s) == MAX_JOINS_PER_MINUTE and now_s - joins_s[0] < 60:
            return True
        joins_s.append(now_s)
        return False

    def _admit(self, hello: pb.Hello, device: Device | None) -> Link:
        self._join_count += 1
        name = hello.name if 0 < len(hello.name) <= MAX_NAME_CHARS else f"agent-{self._join_count}"
        link = Link(device.name if device else name, device, hello.version[:40])
        if device:
            if earlier := self._device_links.get(device.id):
                earlier.cut(StatusCode.ALREADY_EXISTS, "another agent has joined with the same credential")
            self._device_links[device.id] = link
        link.send(pb.CloudMessage(welcome=pb.Welcome(nodes=device.nodes if device else (), version=VERSION)))
        self._dispatcher.join(link)
        log.info("agent %r joined", link.name)
        if link.version != VERSION:
            log.warning(
                "agent %r runs fedlark %r and the cloud %s: upgrade the older",
                link.name,
                link.version,
                VERSION,
            )
        return link

    def _release(self, link: Link) -> None:
        self._dispatcher.leave(link)
        if link.device and self._device_links.get(link.device.id) is link:
            del self._device_links[link.device.id]

    async def _read(self, link: Link, context: _Context) -> None:
        joiner, heard = Joiner(), partial(self.liveness.heard, context.peer())
        try:
            while (message := await _next(context, joiner, heard)) is not None and not link.ending.done():
                if link.receipts_due and not message.WhichOneof("kind"):
                    link.receipts_due -= 1
                else:
                    self._dispatcher.receive(link, message)
        except FedlarkError as error:
            link.cut(StatusCode.INVALID_ARGUMENT, str(error))
        finally:
            link.cut(StatusCode.UNAVAILABLE, "its connection ended")


async def _hello(context: _Context) -> pb.Hello:
    try:
        message = await asyncio.wait_for(_next(context, Joiner(MAX_HELLO_BYTES)), HELLO_TIMEOUT_S)
    except TimeoutError:
        await context.abort(StatusCode.DEADLINE_EXCEEDED, f"no Hello came within {HELLO_TIMEOUT_S} s")
    except FedlarkError as error:
        await context.abort(StatusCode.INVALID_ARGUMENT, str(error))
    if message is None or not message.HasField("hello"):
        await context.abort(StatusCode.INVALID_ARGUMENT, "the first message must be a Hello")
    if message.hello.protocol != PROTOCOL:
        reason = (
            f"the agent runs fedlark {message.hello.version or '0.1.0'} (protocol {message.hello.protocol}) "
            f"and the cloud {VERSION} (protocol {PROTOCOL}): upgrade the older"
        )
        await context.abort(StatusCode.FAILED_PRECONDITION, reason)
    return message.hello


async def _next(
    context: _Context, joiner: Joiner, on_chunk: Callable[[], None] = lambda: None
) -> pb.AgentMessage | None:
    """None at the end of the stream."""
    try:
        while isinstance(chunk := await context.read(), pb.Chunk):
            on_chunk()
            if (whole := joiner.add(chunk)) is not None:
                return pb.AgentMessage.FromString(whole)
    except DecodeError:
        raise FedlarkError("a message is not valid protobuf") from None
    return None


async def _write(link: Link, context: _Context) -> None:
    try:
        while True:
            for chunk in split(*await link.outbox.get()):
                link.receipts_due += chunk.more
                await context.write(chunk)
    except grpc.aio.BaseError:
        link.cut(StatusCode.UNAVAILABLE, "its connection ended")
