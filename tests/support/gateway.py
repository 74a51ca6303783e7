"""A gateway on a free port, and agents that the test drives message by message."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue

import grpc

from fedlark_cloud.gateway.grpc_fleet import GrpcFleet
from fedlark_cloud.storage.store import SqliteStore
from fedlark_core.errors import UnavailableError
from fedlark_core.v1 import fleet_pb2 as pb
from fedlark_core.v1.fleet_pb2_grpc import FleetStub
from fedlark_core.wire.channels import open_channel
from fedlark_core.wire.chunks import Joiner, split
from fedlark_core.wire.credentials import Credential, Identity
from fedlark_core.wire.messages import Order, Reading
from fedlark_core.wire.orders import PROTOCOL, VERSION


class Puppet:
    def __init__(self, address, credential, metadata=None, name="puppet", protocol=PROTOCOL, version=VERSION):
        self.outbox = SimpleQueue()
        self.channel = open_channel(address, credential)
        metadata = credential.metadata if metadata is None else metadata
        self.call = FleetStub(self.channel).Serve(iter(self.outbox.get, None), metadata=metadata, timeout=60)
        self.send(hello=pb.Hello(protocol=protocol, name=name, version=version))

    def send(self, **kind):
        for chunk in split(pb.AgentMessage(**kind).SerializeToString()):
            self.outbox.put(chunk)

    def take(self, kind):
        """The next message of this kind."""
        joiner = Joiner()
        for chunk in self.call:
            if (whole := joiner.add(chunk)) and (message := pb.CloudMessage.FromString(whole)).HasField(kind):
                return getattr(message, kind)
        raise AssertionError(f"the stream ended with no {kind}")

    def offer(self, nodes, dataset="own", error="", **more):
        text = json.dumps({"dataset": dataset, "nodes": nodes, **more})
        self.send(offer=pb.Offer(open_id=self.take("open").id, offer_json=text, error=error))

    def answer(self, order, payload=b"", nodes=None):
        nodes = nodes or [own.node for own in order.nodes]
        replies = [pb.Reply(node=node, payload=payload) for node in nodes]
        self.send(replies=pb.Replies(order_id=order.id, replies=replies))

    def ending(self):
        """The status with which the cloud ends the stream."""
        with suppress(grpc.RpcError):
            list(self.call)
        return self.call.code(), self.call.details()

    def close(self):
        self.outbox.put(None)
        self.channel.close()


class Gateway:
    """The engine's calls run in the background, so that the test can play the agents meanwhile."""

    def __init__(self, folder, grace_s=0.3):
        self.identity = Identity.load(folder)
        self.store = SqliteStore(folder / "gateway.sqlite")
        self.fleet = GrpcFleet("127.0.0.1:0", self.identity, self.store, grace_s)
        self.address = f"127.0.0.1:{self.fleet.port}"
        self._engine, self._puppets = ThreadPoolExecutor(1), []

    def puppet(self, credential=None, **options):
        self._puppets.append(Puppet(self.address, credential or self.identity.credential, **options))
        return self._puppets[-1]

    def joined(self, credential=None, **options):
        puppet = self.puppet(credential, **options)
        puppet.take("welcome")
        return puppet

    def issue(self, *nodes):
        device, text = self.fleet.devices.issue(nodes)
        return device, Credential.parse(text)

    def open(self, reading=None, dataset=None):
        def attempt():
            for _ in range(20):
                try:
                    return self.fleet.open(reading or Reading(), dataset)
                except UnavailableError as error:
                    if "to open the data" not in str(error):
                        raise
            raise TimeoutError

        return self._engine.submit(attempt)

    def pool(self, count, nodes):
        """Agents that all offer these nodes."""
        puppets = [self.joined(name=f"agent-{number}") for number in range(count)]
        roster = self.open()
        for puppet in puppets:
            puppet.offer(nodes)
        assert roster.result().nodes == tuple(sorted(nodes))
        return puppets

    def ask(self, nodes, timeout_s=30, payload=b"", own=b"", **fields):
        plain = {"run_id": "run", "reading_json": "{}", "dataset": "own", "method": "method"}
        plain |= {"stage": "stage", "round": 1, "task_kind": "Describe", "task_json": "{}", **fields}
        order = Order(**plain, payload=payload, nodes=tuple(nodes), own_payloads=dict.fromkeys(nodes, own))
        return self._engine.submit(
            lambda: sorted(self.fleet.ask(order, timeout_s, lambda: None), key=lambda reply: reply.node)
        )

    def close(self):
        for puppet in self._puppets:
            puppet.close()
        self.fleet.close()
        self.store.close()
        self._engine.shutdown(wait=False)
