"""What the API sees of the fleet."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from fedlark_cloud.gateway.devices import Devices


@dataclass(frozen=True, slots=True)
class AgentView:
    name: str
    device: bool
    """Whether it joined with a device's credential."""
    nodes: tuple[str, ...]
    """Those leased to it now."""


class FleetView(Protocol):
    devices: Devices

    def agents(self) -> Sequence[AgentView]:
        """The connected ones. Safe on any thread, and never blocks."""


def node_count(agents: Sequence[AgentView]) -> int:
    return sum(len(agent.nodes) for agent in agents)
