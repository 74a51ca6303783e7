"""What REST and metrics may see of the fleet."""

from collections.abc import Mapping
from typing import Protocol

from fedlark_cloud.gateway.devices import Devices


class FleetView(Protocol):
    """Safe on any thread. The properties never block."""

    devices: Devices

    @property
    def is_ready(self) -> bool:
        """Whether agents can connect."""

    @property
    def agent_count(self) -> int: ...

    @property
    def node_count(self) -> int:
        """Nodes of the current or latest run's dataset that a connected agent offers."""

    @property
    def holders(self) -> Mapping[str, str]:
        """The name of the connected agent that each node is leased to."""
