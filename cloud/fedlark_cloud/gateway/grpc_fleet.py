"""The fleet seam over gRPC. The engine calls it from its own thread; the agents' streams share one loop."""

import asyncio
import itertools
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import grpc

from fedlark_cloud.gateway.devices import Devices
from fedlark_cloud.gateway.dispatch import Dispatcher, OrderInFlight
from fedlark_cloud.gateway.leases import first_fence
from fedlark_cloud.gateway.link import AgentView, Link
from fedlark_cloud.gateway.liveness import MAX_STRAYS
from fedlark_cloud.gateway.service import MAX_AGENTS, FleetService
from fedlark_cloud.rounds.fleet import Roster
from fedlark_cloud.storage.store import Store
from fedlark_core.errors import FedlarkError
from fedlark_core.v1 import fleet_pb2 as pb
from fedlark_core.v1.fleet_pb2_grpc import add_FleetServicer_to_server
from fedlark_core.wire import orders
from fedlark_core.wire.channels import SERVER_OPTIONS, listen
from fedlark_core.wire.chunks import MAX_TENSOR_BYTES
from fedlark_core.wire.credentials import Identity
from fedlark_core.wire.messages import DEFAULT_DATASET, OWN_DATASET, Order, Reading, Reply

T = TypeVar("T")
GRACE_S = 10.0
_CHECK_S = 0.25


class GrpcFleet:
    """Listens from its creation until `close`.

    `store` keeps the device credentials and the fences. A node whose last agent has gone is waited for
    during `grace_s`, which should cover the restart of an agent.
    """

    def __init__(
        self,
        address: str,
        identity: Identity,
        store: Store,
        grace_s: float = GRACE_S,
        public_port: int | None = None,
    ) -> None:
        self._dispatcher = Dispatcher(first_fence(store), grace_s)
        self._order_ids = itertools.count(1)
        self._loop = asyncio.new_event_loop()
        self.devices = Devices(
            store,
            identity.credential.certificate_pem,
            on_revoke=lambda device: self._loop.call_soon_threadsafe(self._service.cut, device),
        )
        self._service = FleetService(self._dispatcher, identity, self.devices)
        self._thread = threading.Thread(target=self._loop.run_forever, name="gateway", daemon=True)
        self._thread.start()
        self.port = self._wait_for(self._listen(address, identity))
        self.public_port = public_port or self.port
        """Where devices join, which differs if the port is forwarded."""

    def close(self) -> None:
        self._wait_for(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()

    def agents(self) -> list[AgentView]:
        """Safe on any thread, and never blocks."""
        return [
            AgentView(link.name, bool(link.device), link.held, link.version)
            for link in list(self._dispatcher.links)
        ]

    def links(self) -> list[Link]:
        return list(self._dispatcher.links)

    def request(self, link: Link, request_json: str, model: bytes = b"") -> Future[str]:
        """Asks one agent about the models that it serves. If it leaves first, no answer comes."""
        message, answer = pb.Serving(id=next(self._order_ids), json=request_json, model=model), Future[str]()
        self._loop.call_soon_threadsafe(link.request, message, answer)
        return answer

    def open(self, reading: Reading, dataset: str | None) -> Roster:
        named = dataset or reading.data.source
        candidates = (named,) if named else (OWN_DATASET, DEFAULT_DATASET)
        return self._wait_for(self._dispatcher.open(reading.text, candidates))

    def start(self, order: Order, deliver: Callable[[list[Reply]], None]) -> Callable[[], None]:
        size = len(order.payload) + max(map(len, order.own_payloads.values()), default=0)
        if size > MAX_TENSOR_BYTES:
            raise FedlarkError(
                f"a node would get {size:,} bytes of tensors, over the limit of {MAX_TENSOR_BYTES:,}"
            )
        flight = OrderInFlight(
            next(self._order_ids), orders.shared_part(order), order, dict.fromkeys(order.nodes), deliver
        )
        self._loop.call_soon_threadsafe(self._dispatcher.start, flight, order.dataset)

        def finish() -> None:
            self._loop.call_soon_threadsafe(self._dispatcher.finish, flight)

        return finish

    def ask(self, order: Order, timeout_s: float, check: Callable[[], None]) -> Iterator[Reply]:
        waiting, inbox = dict.fromkeys(order.nodes), SimpleQueue[list[Reply]]()
        finish, deadline_s = self.start(order, inbox.put), time.monotonic() + timeout_s
        try:
            while waiting:
                check()
                left_s = deadline_s - time.monotonic()
                try:
                    replies = inbox.get(timeout=min(max(left_s, 0), _CHECK_S))
                except Empty:
                    if left_s <= 0:
                        break
                    continue
                for reply in replies:
                    for node in reply.nodes:
                        del waiting[node]
                    yield reply
        finally:
            finish()
        for node in waiting:
            yield Reply(node, absence="missing", reason=f"it did not answer within {timeout_s:g} s")

    def _wait_for(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _listen(self, address: str, identity: Identity) -> int:
        liveness = self._service.liveness
        self._server = grpc.aio.server(
            handlers=[liveness.handler()],
            options=SERVER_OPTIONS,
            maximum_concurrent_rpcs=2 * (MAX_AGENTS + MAX_STRAYS),  # An agent has a stream and a watch.
        )
        add_FleetServicer_to_server(self._service, self._server)
        port = listen(self._server, address, identity)
        await self._server.start()
        self._patrol = asyncio.create_task(liveness.patrol(self._dispatcher.awaited))
        return port

    async def _stop(self) -> None:
        self._patrol.cancel()
        self._service.liveness.close()
        for link in list(self._dispatcher.links):
            link.cut(grpc.StatusCode.UNAVAILABLE, "the cloud is stopping")
        await self._server.stop(grace=1)
