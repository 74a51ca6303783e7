"""One connected agent."""

import asyncio
from dataclasses import dataclass, field

from grpc import StatusCode

from fedlark_cloud.gateway.devices import Device
from fedlark_core.v1 import fleet_pb2 as pb

MAX_UNREAD_MESSAGES = 64


@dataclass(frozen=True, slots=True)
class AgentView:
    name: str
    device: bool
    """Whether it joined with a device's credential."""
    nodes: tuple[str, ...]
    """Those leased to it now."""
    version: str = ""


@dataclass(eq=False)
class Link:
    name: str
    device: Device | None
    """None for an agent with the cloud's own edge credential, which may serve any node."""
    version: str
    held: tuple[str, ...] = ()
    context: bytes = b""
    """The blueprints that it was last sent."""
    owed: int = 0
    """Offers and replies that were asked of it and have not come. It may send nothing else."""
    outbox: asyncio.Queue[tuple[bytes, ...]] = field(default_factory=asyncio.Queue)
    ending: asyncio.Future[tuple[StatusCode, str]] = field(default_factory=asyncio.Future)

    def send(self, message: pb.CloudMessage) -> None:
        self.send_parts(message.SerializeToString())

    def send_parts(self, *parts: bytes) -> None:
        if self.outbox.qsize() >= MAX_UNREAD_MESSAGES:
            self.cut(StatusCode.RESOURCE_EXHAUSTED, f"the agent left {MAX_UNREAD_MESSAGES} messages unread")
        else:
            self.outbox.put_nowait(parts)

    def cut(self, code: StatusCode, reason: str) -> None:
        if not self.ending.done():
            self.ending.set_result((code, reason))
