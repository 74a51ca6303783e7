"""The fleet seam in one process: orders are plain calls to one agent."""

from collections.abc import Callable, Iterator

from fedlark_cloud.fleet import Roster
from fedlark_core.config.run import RunConfig
from fedlark_core.messages import Order, Reply
from fedlark_edge.agent import Agent


class DirectFleet:
    def __init__(self, agent: Agent, dataset: str) -> None:
        self._agent = agent
        self._dataset = dataset

    def open(self, config: RunConfig, dataset: str | None) -> Roster:
        return Roster.of(self._agent.announce(config, self._dataset))

    def ask(self, order: Order, timeout_s: float, check: Callable[[], None]) -> Iterator[Reply]:
        return self._agent.handle(order)
