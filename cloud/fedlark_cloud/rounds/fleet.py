"""The fleet seam: all that the engine knows of agents, whether they are in this process or behind gRPC."""

from collections.abc import Callable, Iterator
from typing import Protocol, runtime_checkable

from fedlark_core.wire.messages import Offer, Order, Reading, Reply


class Roster(Offer):
    """All agents' offers together: the nodes that can take part in a run."""

    devices: tuple[str, ...] = ()
    """Nodes that joined with a credential of their own. Unreadable data on one does not stop a run."""
    unreadable: dict[str, str] = {}
    """The nodes of devices that could not open their data, and why."""


class Fleet(Protocol):
    def open(self, reading: Reading, dataset: str | None) -> Roster:
        """Make this dataset the one being served, also by agents that join later, and list its nodes.

        With `dataset` None, it is `data.source`, else the agents' own data, else the
        simulator. Raises UnavailableError while no agent offers it, and FedlarkError if they cannot open it.
        """

    def ask(self, order: Order, timeout_s: float, check: Callable[[], None]) -> Iterator[Reply]:
        """Yield replies that answer once for each node, as they come; `missing` where none came in time.

        While it waits it calls `check` at least twice a second, which raises if the run must stop.
        """


@runtime_checkable
class LiveFleet(Fleet, Protocol):
    """One whose nodes take real time, and can work on several orders at once."""

    def start(self, order: Order, deliver: Callable[[list[Reply]], None]) -> Callable[[], None]:
        """Sends the order, and hands over its replies from another thread. Call the result to end it."""
