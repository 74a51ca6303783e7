"""The connection to the cloud: the agent dials out, keeps one stream open, and redials when it ends."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from queue import SimpleQueue

import grpc
from grpc import StatusCode

from fedlark_core.errors import FedlarkError, UnavailableError
from fedlark_core.v1 import fleet_pb2 as pb
from fedlark_core.v1.fleet_pb2_grpc import FleetStub
from fedlark_core.wire.channels import AGENT_OPTIONS, open_channel, through
from fedlark_core.wire.chunks import Joiner, split
from fedlark_core.wire.credentials import Credential
from fedlark_core.wire.home import Home
from fedlark_core.wire.orders import PROTOCOL, VERSION

log = logging.getLogger(__name__)
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.1, 1.0
_RECEIPT_S = 1.0
"""The cloud's probes wait behind a long download, so the agent tells it this often that data arrives."""
_FINAL = (StatusCode.UNAUTHENTICATED, StatusCode.FAILED_PRECONDITION, StatusCode.ALREADY_EXISTS)


def credential_source(given: str | None) -> Callable[[], Credential]:
    """From a credential's text or file; by default, the one that a cloud with the same home publishes."""
    if given is None:
        return partial(Credential.read, Home().edge_credential)
    # An error never quotes `given`, which may be a mistyped secret.
    is_file = os.path.lexists(given)
    credential = Credential.read(Path(given)) if is_file else Credential.parse(given)
    return lambda: credential


@dataclass
class Stream:
    """One connection. Work that came on it is pointless once it has closed."""

    cloud: str
    """The fingerprint of the cloud's certificate."""
    allowed: frozenset[str] = frozenset()
    """The nodes that the credential names; empty if it allows all."""
    cancelled_ids: set[int] = field(default_factory=set)
    is_open: bool = False
    outbox: SimpleQueue[bytes | None] = field(default_factory=SimpleQueue)

    def send(self, message: pb.AgentMessage) -> None:
        self.outbox.put(message.SerializeToString())

    def wants(self, order_id: int) -> bool:
        return self.is_open and order_id not in self.cancelled_ids

    def forget(self, order_id: int) -> None:
        """The order has been dealt with, as have those before it."""
        self.cancelled_ids.difference_update([each for each in list(self.cancelled_ids) if each < order_id])

    def chunks(self) -> Iterator[pb.Chunk]:
        for message in iter(self.outbox.get, None):
            yield from split(message)


@dataclass
class Uplink:
    """Runs on a thread of its own, so that the agent finds a restarted cloud even while it trains."""

    address: str
    credential: Callable[[], Credential]
    """Called for each attempt, since a file may appear or change while the agent waits."""
    name: str
    on_change: Callable[[bool], None] = lambda is_connected: None
    proxy: str | None = field(default=None, repr=False)
    """Tried in turn with the direct way, since a site that has a proxy may also reach its cloud without."""
    _uses_proxy: bool = False
    on_serving: Callable[[Stream, pb.Serving], None] = lambda stream, request: None
    """Gets requests about served models, which must not wait behind training."""
    _inbox: SimpleQueue[tuple[Stream, pb.CloudMessage] | Exception | None] = field(
        default_factory=SimpleQueue
    )
    _closed: threading.Event = field(default_factory=threading.Event)
    _hang_up: Callable[[], object] = lambda: None
    _pause_s: float = _FIRST_PAUSE_S
    _troubles: set[str] = field(default_factory=set)
    """Those logged since the agent was last connected."""
    _was_welcomed: bool = False

    def messages(self) -> Iterator[tuple[Stream, pb.CloudMessage]]:
        """What the cloud sends, until `close`. Raises FedlarkError if the cloud turns the agent away."""
        thread = threading.Thread(target=self._keep_connected, name="uplink", daemon=True)
        thread.start()
        try:
            for item in iter(self._inbox.get, None):
                if isinstance(item, Exception):
                    raise item
                yield item
        finally:
            self.close()
            thread.join(timeout=2)

    def close(self) -> None:
        self._closed.set()
        self._hang_up()
        self._inbox.put(None)

    def _keep_connected(self) -> None:
        try:
            while not self._closed.is_set():
                self._was_welcomed = False
                try:
                    self._connect()
                except UnavailableError as error:
                    if str(error) not in self._troubles and not self._closed.is_set():
                        log.warning("%s", error)
                    self._troubles.add(str(error))
                if self.proxy and not self._was_welcomed:
                    self._uses_proxy = not self._uses_proxy
                self._closed.wait(self._pause_s)
                self._pause_s = min(2 * self._pause_s, _LONGEST_PAUSE_S)
        except Exception as error:
            self._inbox.put(error)

    def _connect(self) -> None:
        credential = self.credential()
        stream = Stream(credential.fingerprint)
        stream.send(pb.AgentMessage(hello=pb.Hello(protocol=PROTOCOL, name=self.name, version=VERSION)))
        options = (*AGENT_OPTIONS, *(through(self.proxy) if self.proxy and self._uses_proxy else ()))
        with open_channel(self.address, credential, options) as channel:
            call = FleetStub(channel).Serve(stream.chunks(), metadata=credential.metadata)
            self._hang_up = call.cancel
            try:
                if not self._closed.is_set():
                    self._listen(stream, call)
            except grpc.RpcError as error:
                raise self._explain(error) from None
            finally:
                stream.is_open = False
                stream.outbox.put(None)
                self.on_change(False)

    def _listen(self, stream: Stream, chunks: Iterator[pb.Chunk]) -> None:
        joiner, receipt_s = Joiner(), 0.0
        for chunk in chunks:
            if (whole := joiner.add(chunk)) is None:
                if time.monotonic() > receipt_s:
                    stream.send(pb.AgentMessage())
                    receipt_s = time.monotonic() + _RECEIPT_S
                continue
            message = pb.CloudMessage.FromString(whole)
            if message.HasField("welcome"):
                stream.allowed, stream.is_open = frozenset(message.welcome.nodes), True
                self._pause_s, self._troubles, self._was_welcomed = _FIRST_PAUSE_S, set(), True
                log.info("connected to the cloud at %s", self._way())
                if message.welcome.version != VERSION:
                    log.warning(
                        "the cloud runs fedlark %r and this agent %s", message.welcome.version, VERSION
                    )
                self.on_change(True)
            elif message.HasField("serving"):
                self.on_serving(stream, message.serving)
            elif message.HasField("cancel"):
                stream.cancelled_ids.add(message.cancel.order_id)
            else:
                self._inbox.put((stream, message))

    def _way(self) -> str:
        if not (self.proxy and self._uses_proxy):
            return self.address
        without_password = self.proxy.partition("://")[2].rpartition("@")[2].rstrip("/")
        return f"{self.address}, through the proxy {without_password}"

    def _explain(self, error: grpc.RpcError) -> FedlarkError:
        details = error.details() or ""
        if error.code() in _FINAL:
            return FedlarkError(f"the cloud at {self.address} turned this agent away: {details}")
        if "CERTIFICATE_VERIFY_FAILED" in details:
            details = "its certificate is not the one that the credential pins"
        elif error.code() == StatusCode.UNAVAILABLE:
            details = "it cannot be reached"
        return UnavailableError(f"waiting for the cloud at {self._way()}: {details}")
