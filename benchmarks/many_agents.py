"""The cloud's time for a round, against the number of connected agents.

    python benchmarks/many_agents.py

Each agent is a light client with its own TLS connection and device credential, and speaks the real protocol.
One real agent works out each answer once, and all the clients send it: workload W's model, at full size.
"""

import asyncio
import resource
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import grpc
from deployed import Deployment, per_round, rounds_done
from workloads import W

from fedlark.plugins import load_plugins
from fedlark_core.v1 import fleet_pb2 as pb
from fedlark_core.v1.fleet_pb2_grpc import FleetStub
from fedlark_core.wire import orders
from fedlark_core.wire.channels import CLIENT_OPTIONS
from fedlark_core.wire.chunks import Joiner, split
from fedlark_core.wire.credentials import Credential
from fedlark_core.wire.messages import Offer
from fedlark_edge.agent import Agent
from fedlark_edge.catalog import Catalog
from fedlark_edge.options import EdgeOptions

COUNTS, DURATION_S = (50, 125, 250, 500), 5


class Answers:
    def __init__(self, folder):
        load_plugins(())
        self._agent = Agent(Catalog({"own": {"real": W.node_table(0)}}), EdgeOptions(Path(folder)))
        self._order_id, self._reply = 0, None

    def to(self, order):
        if order.id > self._order_id:
            read = orders.read_order(order)
            settings = {"real": read.settings[read.nodes[0]]} if read.settings else {}
            (reply,) = self._agent.handle(replace(read, nodes=("real",), settings=settings))
            self._order_id, self._reply = order.id, orders.write_reply(reply)
        self._reply.node = order.nodes[0].node
        return pb.Replies(order_id=order.id, replies=[self._reply])


async def light_agent(address, credential, node, answers):
    trust = grpc.ssl_channel_credentials(credential.certificate_pem)
    async with grpc.aio.secure_channel(address, trust, CLIENT_OPTIONS) as channel:
        call, joiner = FleetStub(channel).Serve(metadata=credential.metadata, wait_for_ready=True), Joiner()

        async def send(**kind):
            for chunk in split(pb.AgentMessage(**kind).SerializeToString()):
                await call.write(chunk)

        await send(hello=pb.Hello(protocol=orders.PROTOCOL, version=orders.VERSION))
        async for chunk in call:
            message = pb.CloudMessage.FromString(joiner.add(chunk) or b"")
            if message.HasField("open"):
                offer = Offer(dataset="own", nodes=(node,)).model_dump_json()
                await send(offer=pb.Offer(open_id=message.open.id, offer_json=offer))
            elif message.HasField("order"):
                await send(replies=answers.to(message.order))


def measure(deployment, count):
    deployment.wait_for_agents(count)
    run_id = deployment.submit(W.settings | {"rounds": 1000, "faults.min_nodes": count})
    servers = [deployment.process(name) for name in deployment.processes]
    figures = per_round(lambda: rounds_done(deployment), servers, DURATION_S)
    deployment.client.cancel(run_id)
    assert all(
        len(record.plan.f) == count and not record.dropped for record in deployment.client.rounds(run_id)
    )
    return figures


async def main(deployment):
    answers, agents, first_s = Answers(deployment.folder), [], None
    for count in COUNTS:
        for node in map(str, range(len(agents), count)):
            credential = Credential.parse(deployment.client.add_device([node]).credential)
            agents.append(asyncio.create_task(light_agent(deployment.gateway, credential, node, answers)))
        wall_s, cpu_s = await asyncio.to_thread(measure, deployment, count)
        first_s = first_s or cpu_s / count
        print(
            f"| a round with {count} connected agents | {1000 * wall_s:.0f} ms; the servers' CPU is "
            f"{1000 * cpu_s / count:.2f} ms an agent | ours with {COUNTS[0]} agents "
            f"| {cpu_s / count / first_s:.2f} of that CPU an agent (linear: 1) |",
            flush=True,
        )


if __name__ == "__main__":
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 4096), most_files))
    with TemporaryDirectory() as folder, Deployment(folder, fresh=True) as deployment:
        deployment.start_servers()
        deployment.wait_for_agents(0)
        asyncio.run(main(deployment))
