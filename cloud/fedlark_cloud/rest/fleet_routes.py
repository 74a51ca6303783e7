"""Nodes, agents, and the credentials of devices."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Path, Query

from fedlark_cloud.gateway.devices import Device, DeviceRequest
from fedlark_cloud.rest.errors import documented
from fedlark_cloud.rest.models import Agent, IssuedDevice, Node, Page
from fedlark_cloud.rest.monitor import Monitor
from fedlark_cloud.rest.nodes import node_views
from fedlark_cloud.rest.paging import DEFAULT_LIMIT, Limit, Offset, page_of
from fedlark_cloud.rest.run_routes import find_run
from fedlark_cloud.runs.queue import RunQueue


def routes(queue: RunQueue, monitor: Monitor) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["fleet"])
    fleet = monitor.fleet

    @router.get("/nodes", responses=documented(404))
    def list_nodes(
        run: Annotated[str | None, Query(max_length=200, description="Default: the current run.")] = None,
        offset: Offset = 0,
        limit: Limit = DEFAULT_LIMIT,
    ) -> Page[Node]:
        """Each node's agent, channel, plan, privacy spent and gain from joining, in order of id."""
        current = queue.current
        record = find_run(queue, run) if run else current
        # Leases are those of the current run's dataset, where the same id may be another node.
        agents = fleet.agents() if not record or (current and record.id == current.id) else ()
        holders = {node: agent.name for agent in agents for node in agent.nodes}
        return page_of(node_views(queue.runs, record, holders, monitor.absences), offset, limit)

    @router.get("/agents")
    def list_agents(offset: Offset = 0, limit: Limit = DEFAULT_LIMIT) -> Page[Agent]:
        """The connected agents, in order of name."""
        agents = [
            Agent(name=one.name, device=one.device, nodes=len(one.nodes), version=one.version)
            for one in fleet.agents()
        ]
        return page_of(sorted(agents, key=lambda agent: agent.name), offset, limit)

    @router.get("/devices")
    def list_devices(offset: Offset = 0, limit: Limit = DEFAULT_LIMIT) -> Page[Device]:
        """Oldest first, revoked ones included."""
        return page_of(fleet.devices.all(), offset, limit)

    @router.post("/devices", status_code=201, responses=documented(400, 413))
    def add_device(request: DeviceRequest) -> IssuedDevice:
        """Issue a credential that may serve these nodes and nothing else."""
        device, credential = fleet.devices.issue(request.nodes, request.name)
        return IssuedDevice(device=device, credential=credential, gateway_port=fleet.public_port)

    @router.delete("/devices/{device_id}", responses=documented(404))
    def revoke_device(device_id: Annotated[str, Path(max_length=200)]) -> Device:
        """Revoke the credential, and cut the device's connection."""
        if device := fleet.devices.revoke(device_id):
            return device
        raise HTTPException(404, f"there is no device {device_id!r}")

    return router
