"""One connected agent."""

import asyncio
from concurrent.futures import Future
from dataclasses import dataclass, field

from grpc import StatusCode

from fedlark_cloud.gateway.devices import Device
from fedlark_core.errors import FedlarkError
from fedlark_core.v1 import fleet_pb2 as pb

MAX_UNREAD_MESSAGES = 64
MAX_OPEN_REQUESTS = 8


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
    receipts_due: int = 0
    """Chunks of long messages that it may still confirm, each with an empty message."""
    outbox: asyncio.Queue[tuple[bytes, ...]] = field(default_factory=asyncio.Queue)
    ending: asyncio.Future[tuple[StatusCode, str]] = field(default_factory=asyncio.Future)
    requests: dict[int, Future[str]] = field(default_factory=dict)
    """Those about served models that it has yet to answer."""

    def request(self, message: pb.Serving, answer: Future[str]) -> None:
        if len(self.requests) >= MAX_OPEN_REQUESTS or self.ending.done():
            answer.set_exception(FedlarkError(f"agent {self.name!r} does not answer"))
        else:
            self.requests[message.id] = answer
            self.send(pb.CloudMessage(serving=message))

    def take_answer(self, message: pb.Serving) -> None:
        if message.id not in self.requests:
            raise FedlarkError("the agent sent what was not asked for")
        self.requests.pop(message.id).set_result(message.json)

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
