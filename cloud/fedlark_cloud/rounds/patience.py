"""How long to wait for nodes that have hung before. A restarted cloud begins by trusting all of them."""

import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from fedlark_core.tasks.basic import ReportChannel

LEAST_WAIT_S = 0.5
"""A doubted node gets as long again as the others took, and at least this."""
_BACK_OFF = 4
_REPORT = ReportChannel.__name__


class _Doubt(NamedTuple):
    task_kind: str
    hangs: int
    until_s: float


@dataclass
class Patience:
    timeout_s: float
    _doubts: dict[str, _Doubt] = field(default_factory=dict)
    stalled_since_s: float | None = None
    """Since when secure sums have lacked the nodes that they need."""

    def hung(self, node: str, task_kind: str) -> None:
        hangs = self._doubts[node].hangs + 1 if node in self._doubts else 1
        self._doubts[node] = _Doubt(task_kind, hangs, time.monotonic() + self.timeout_s * _BACK_OFF**hangs)

    def answered(self, node: str, task_kind: str) -> None:
        if node in self._doubts and self._doubts[node].task_kind in (task_kind, _REPORT):
            del self._doubts[node]

    def doubted(self, task_kind: str = "") -> set[str]:
        """A node may only be slow, so at ever longer intervals its work gets the whole timeout again."""
        now_s = time.monotonic()
        return {node for node, doubt in self._doubts.items() if task_kind == _REPORT or now_s < doubt.until_s}


class GivenUpError(Exception):
    """Only doubted nodes are left to answer, and their time is up."""


class Wait:
    """For the replies to one order."""

    def __init__(self, nodes: Iterable[str], doubted: set[str]) -> None:
        self.waiting = set(nodes)
        self._trusted = self.waiting - doubted
        self.started_s = self._trusted_done_s = time.monotonic()

    def heard(self, nodes: Collection[str]) -> None:
        self.waiting.difference_update(nodes)
        if not self._trusted.isdisjoint(nodes):
            self._trusted.difference_update(nodes)
            self._trusted_done_s = time.monotonic()

    def check(self) -> None:
        allowed_s = max(self._trusted_done_s - self.started_s, LEAST_WAIT_S)
        if self.waiting and not self._trusted and time.monotonic() > self._trusted_done_s + allowed_s:
            raise GivenUpError
