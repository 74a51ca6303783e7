"""What the API sees of the fleet."""

from collections.abc import Sequence
from typing import Protocol

from fedlark_cloud.gateway.devices import Devices
from fedlark_cloud.gateway.link import AgentView
from fedlark_cloud.runs.served import Agents


class FleetView(Agents, Protocol):
    devices: Devices
    public_port: int
    """Where devices join."""

    def agents(self) -> Sequence[AgentView]:
        """The connected ones. Safe on any thread, and never blocks."""


def node_count(agents: Sequence[AgentView]) -> int:
    return sum(len(agent.nodes) for agent in agents)
