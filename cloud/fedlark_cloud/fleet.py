"""The fleet seam: all that the engine knows of agents, whether they are in this process or behind gRPC."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Protocol

from pydantic import JsonValue

from fedlark_core.config.run import RunConfig
from fedlark_core.config.section import Section
from fedlark_core.messages import Announcement, Order, Reply


class Roster(Section):
    """The nodes that can take part in a run."""

    dataset: str
    nodes: tuple[str, ...]
    simulated: bool = False
    credit: str | None = None
    devices: tuple[str, ...] = ()
    """Nodes that joined with a credential of their own. Unreadable data on one does not stop a run."""
    unreadable: dict[str, str] = {}
    """The nodes of devices that could not open their data, and why."""
    stated: dict[str, JsonValue] = {}
    """The data settings that the edges' operators gave, where they agree."""
    findings: tuple[str, ...] = ()

    @classmethod
    def of(cls, offer: Announcement) -> "Roster":
        return cls(**dataclasses.asdict(offer))


class Fleet(Protocol):
    def open(self, config: RunConfig, dataset: str | None) -> Roster:
        """Make this dataset the one being served, also by agents that join later, and list its nodes.

        With `dataset` None, it is `config.data.source`, else the agents' own data, else the study's
        built-in. Raises UnavailableError while no agent offers it, and FedlarkError if they cannot open it.
        """

    def ask(self, order: Order, timeout_s: float, check: Callable[[], None]) -> Iterator[Reply]:
        """Yield exactly one reply for each assignment, as they come; `missing` where none came in time.

        While it waits it calls `check` at least twice a second, which raises if the run must stop.
        """
