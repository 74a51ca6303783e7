"""What a method has cost. Work that methods share is done once and charged to each of them."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from fedlark_cloud.asking import Answers
from fedlark_cloud.runbook import bucket, round_key
from fedlark_cloud.session import Session
from fedlark_core.config.privacy import LEVELS, Level
from fedlark_core.results import NodeSummary, RoundRecord
from fedlark_core.tasks import Task


class Tally(BaseModel):
    """The cost of one stage of work."""

    method: str
    """The method under which its rounds were first recorded."""
    rounds_before: int = 0
    rounds: int = 0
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

    def note(self, task: Task, answers: Answers[Any]) -> None:
        if answers.good:
            self.level = max(self.level, task.level, key=LEVELS.index)
        for answer in answers:
            if answer.epsilon is not None:
                self.epsilon[answer.node] = max(answer.epsilon, self.epsilon.get(answer.node, 0))
            elif answer.tensors:
                self.sent_plain_tensors = True
        self.dropped |= {node: reason for node, (_, reason) in answers.left_out.items()}


@dataclass
class Account:
    session: Session
    method: str
    tallies: dict[str, Tally] = field(default_factory=dict)
    faulty: set[str] = field(default_factory=set)
    nodes: dict[str, NodeSummary] = field(init=False)
    """Those of the run's nodes that take part in this method."""

    def __post_init__(self) -> None:
        self.nodes = self.session.summaries

    def exclude(self, nodes: set[str]) -> None:
        if nodes:
            self.nodes = {node: summary for node, summary in self.nodes.items() if node not in nodes}

    @property
    def rounds(self) -> int:
        return sum(tally.rounds for tally in self.tallies.values())

    @property
    def time_s(self) -> float:
        return sum(tally.time_s for tally in self.tallies.values())

    def adopt(self, stage: str, tally: Tally) -> None:
        """Charges a stored stage to this method, and lists its rounds under this method too."""
        if stage in self.tallies:
            return
        session, before = self.session, self.rounds
        self.tallies[stage] = tally
        self.exclude(tally.excluded)
        session.record.round = self.rounds
        if tally.method != self.method and session.record.rounds.get(self.method, 0) < self.rounds:
            keys = [round_key(tally.method, tally.rounds_before + i + 1) for i in range(tally.rounds)]
            originals = session.patiently(lambda: session.services.book.rounds_at(session.record.id, keys))
            changes = {"method": self.method, "wall_s": 0.0, "solver_s": 0.0}
            copies = [
                record.model_copy(update={**changes, "round": before + i + 1})
                for i, record in enumerate(originals)
            ]
            self.commit(copies, {})

    def commit(self, records: list[RoundRecord], checkpoints: dict[str, bytes | None]) -> None:
        """Stores rounds with the state that they led to, so that after a crash none counts twice."""
        session = self.session
        rounds = bucket(session.record.id, "rounds")
        if records:
            session.record.round = session.record.rounds[self.method] = self.rounds
        session.save(
            checkpoints,
            {
                (rounds, round_key(record.method, record.round)): record.model_dump_json().encode()
                for record in records
            },
        )
        for record in records:
            for observer in session.services.observers:
                observer.round_finished(session.record.id, record)
        session.publish()
