"""What a method has cost. Work that methods share is done once and charged to each of them."""

from typing import Any

from pydantic import BaseModel

from fedlark_cloud.rounds.exchange import Replies
from fedlark_core.config.privacy import LEVELS, Level
from fedlark_core.tasks import Task


class Tally(BaseModel):
    """The cost of one stage of work."""

    method: str
    """The method under which its rounds were first recorded."""
    rounds_before: int = 0
    rounds: int = 0
    exchanges: int = 0
    energy_j: float = 0
    time_s: float = 0
    budget_s: float = 0
    uplink_bytes: int = 0
    other_bytes: int = 0
    level: Level = "private"
    sent_plain_tensors: bool = False
    epsilon: dict[str, float] = {}
    dropped: dict[str, str] = {}
    excluded: set[str] = set()
    """Nodes that take no further part in any method that uses this stage."""
    notes: list[str] = []

    def count(self, task: Task[Any], replies: Replies[Any]) -> None:
        self.exchanges += 1
        if replies:
            self.level = max(self.level, task.sharing_level(), key=LEVELS.index)
        for node, usage in replies.usage.items():
            if usage.epsilon is not None:
                self.epsilon[node] = max(usage.epsilon, self.epsilon.get(node, 0))
            elif usage.has_tensors:
                self.sent_plain_tensors = True
        self.dropped |= {node: reason for node, (_, reason) in replies.left_out.items()}


class Tallies(dict[str, Tally]):
    """Those of one method, by stage."""

    def total(self, figure: str) -> Any:
        return sum(getattr(tally, figure) for tally in self.values())

    def epsilons(self) -> dict[str, float]:
        """By node. There are none if the method also sent plain updates, rows or histograms."""
        most: dict[str, float] = {}
        for tally in () if self.total("sent_plain_tensors") else self.values():
            for node, epsilon in tally.epsilon.items():
                most[node] = max(epsilon, most.get(node, 0))
        return most
