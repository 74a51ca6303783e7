"""What a method has cost. Work that methods share is done once and charged to each of them."""

from typing import Any

import numpy as np
from pydantic import BaseModel

from fedlark_cloud.rounds.replies import Replies
from fedlark_core.arrays import Floats, Ints
from fedlark_core.config.privacy import LEVELS, Level
from fedlark_core.radio.energy import Bill
from fedlark_core.results import Cost
from fedlark_core.tasks import Task


class Tally(BaseModel, ser_json_bytes="base64", val_json_bytes="base64"):
    """The cost of one stage of work."""

    method: str
    """The method under which its rounds were first recorded."""
    rounds_before: int = 0
    rounds: int = 0
    exchanges: int = 0
    in_rounds: Cost = Cost()
    outside: Cost = Cost()
    """Of statistics and scores."""
    node_j: bytes = b""
    """Each of the run's nodes' energy, as float64."""
    budget_s: float = 0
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
            self.level = max(self.level, replies.level or task.sharing_level(), key=LEVELS.index)
        for node, usage in replies.usage.items():
            if usage.epsilon is not None:
                self.epsilon[node] = max(usage.epsilon, self.epsilon.get(node, 0))
            elif usage.has_tensors:
                self.sent_plain_tensors = True
        self.dropped |= {node: reason for node, (_, reason) in replies.left_out.items()}

    def drain(self, bill: Bill, places: Ints, nodes: int) -> Cost:
        """Takes the bill from these of the run's `nodes`. Returns its sum, for work done side by side."""
        node_j = np.frombuffer(self.node_j) if self.node_j else 0.0
        self.node_j = (node_j + np.bincount(places, bill.energy_j, nodes)).tobytes()
        return Cost(
            compute_j=bill.compute_j.sum(),
            uplink_j=bill.uplink_j.sum(),
            downlink_j=bill.downlink_j.sum(),
            time_s=bill.time_s.max(initial=0),
            resent_bytes=round(bill.resent_bits.sum() / 8),
        )


class Tallies(dict[str, Tally]):
    """Those of one method, by stage."""

    def total(self, figure: str) -> Any:
        return sum(getattr(tally, figure) for tally in self.values())

    @property
    def outside(self) -> Cost:
        return sum((tally.outside for tally in self.values()), Cost())

    @property
    def cost(self) -> Cost:
        return sum((tally.in_rounds for tally in self.values()), self.outside)

    def node_j(self, nodes: int) -> Floats:
        return sum((np.frombuffer(tally.node_j) for tally in self.values() if tally.node_j), np.zeros(nodes))

    def epsilons(self) -> dict[str, float]:
        """By node. There are none if the method also sent plain updates, rows or histograms."""
        most: dict[str, float] = {}
        for tally in () if self.total("sent_plain_tensors") else self.values():
            for node, epsilon in tally.epsilon.items():
                most[node] = max(epsilon, most.get(node, 0))
        return most
