"""What came back from one exchange."""

from typing import Any, NamedTuple, TypeVar

from fedlark_cloud.rounds.run import Run
from fedlark_core.config.privacy import Level
from fedlark_core.errors import FedlarkError, RefusedError
from fedlark_core.wire.messages import Absence

R = TypeVar("R")
MAX_REASON_CHARS = 500


class Usage(NamedTuple):
    rows: int
    flops: float
    size_bytes: int
    received_bytes: int
    epsilon: float | None
    has_tensors: bool


class Replies(dict[str, R]):
    """The good replies in node order, so that nothing depends on who answered first."""

    def __init__(self) -> None:
        self.left_out: dict[str, tuple[Absence, str]] = {}
        self.usage: dict[str, Usage] = {}
        self.level: Level | None = None
        """In place of the task's own sharing level, where the replies came masked."""

    def having(self, *absences: Absence) -> list[str]:
        return sorted(node for node, (absence, _) in self.left_out.items() if absence in absences)

    def lacks_quorum(self, quorum: float) -> bool:
        """Whether too many nodes are silent. One that declines or replies badly has still been heard."""
        asked = len(self) + len(self.left_out)
        return asked - len(self.having("missing")) < quorum * asked

    def first_reason(self, *absences: Absence) -> str:
        node = min(self.having(*absences) if absences else self.left_out)
        return f"node {node!r}: {self.left_out[node][1]}"

    def at_least_one(self, what: str) -> "Replies[R]":
        """With no reply at all the method cannot go on, but the run's other methods may."""
        if not self:
            raise RefusedError(f"no node took part in {what}; {self.first_reason()}")
        return self

    def leave_out(self, run: Run, node: str, absence: Absence, reason: str) -> None:
        entry = absence, " ".join(reason[:MAX_REASON_CHARS].split())
        self.pop(node, None)
        self.usage.pop(node, None)
        if self.left_out.get(node) != entry:
            self.left_out[node] = entry
            for observer in run.services.observers:
                observer.node_left_out(run.record.id, node, *entry)


def require_enough(run: Run, replies: Replies[Any], faulty: set[str]) -> None:
    """Raises if no node is willing, or if so many are faulty that the fault must be the run's own.

    `faulty` gathers the nodes whose latest reply was bad, since a round may ask only a few.
    """
    if not replies and 0 < len(replies.left_out) == len(replies.having("refused")):
        raise RefusedError(replies.first_reason())
    bad = replies.having("failed", "rejected")
    faulty.difference_update(replies)
    faulty.update(bad)
    fleet_size = len(run.summaries)
    if bad and fleet_size - len(faulty) < run.config.faults.quorum * fleet_size:
        cause = replies.first_reason("failed", "rejected")
        raise FedlarkError(f"{len(faulty)} of {fleet_size} nodes failed, such as {cause}")
