"""The fleet seam in one process: orders are plain calls to one agent."""

from collections.abc import Callable, Iterator

from fedlark_cloud.rounds.fleet import Roster
from fedlark_core.wire.messages import Order, Reading, Reply
from fedlark_edge.agent import Agent


class DirectFleet:
    def __init__(self, agent: Agent, dataset: str) -> None:
        self._agent = agent
        self._dataset = dataset

    def open(self, reading: Reading, dataset: str | None) -> Roster:
        return Roster(**dict(self._agent.offer(reading, self._dataset)))

    def ask(self, order: Order, timeout_s: float, check: Callable[[], None]) -> Iterator[Reply]:
        return self._agent.handle(order)
