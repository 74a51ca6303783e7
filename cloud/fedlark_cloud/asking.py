"""Giving nodes a task, and sorting their replies into answers and reasons."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ValidationError

from fedlark_cloud.checks import Layout, check_tensors
from fedlark_cloud.session import Session
from fedlark_core import codec
from fedlark_core.arrays import Tensors
from fedlark_core.config.build import explain
from fedlark_core.errors import FedlarkError, RefusedError, UnavailableError
from fedlark_core.messages import Assignment, Order, Problem, Reply
from fedlark_core.radio.csi import Setting
from fedlark_core.results import Score
from fedlark_core.tasks import Task

F = TypeVar("F", bound=BaseModel)
MAX_REASON_CHARS = 500


class NoFacts(BaseModel, extra="forbid"):
    pass


@dataclass(frozen=True, slots=True)
class Answer(Generic[F]):
    """A reply that passed its checks."""

    node: str
    tensors: Tensors
    facts: F
    rows: int
    size_bytes: int
    epsilon: float | None


@dataclass(frozen=True)
class Question(Generic[F]):
    task: Task
    facts: type[F]
    tensors: Tensors = field(default_factory=dict)
    own_tensors: Mapping[str, Tensors] = field(default_factory=dict)
    """Tensors for single nodes."""
    layout: Layout = field(default_factory=dict)
    """The tensors that each answer must hold."""
    check: Callable[[Answer[F]], None] | None = None
    """Raises FedlarkError to reject an answer."""


@dataclass
class Answers(Generic[F]):
    """Iterates over the good answers in node order, so that sums do not depend on who answered first."""

    good: dict[str, Answer[F]] = field(default_factory=dict)
    left_out: dict[str, tuple[Problem, str]] = field(default_factory=dict)

    def __iter__(self) -> Iterator[Answer[F]]:
        return (self.good[node] for node in sorted(self.good))

    def __len__(self) -> int:
        return len(self.good)

    def facts(self) -> dict[str, F]:
        return {answer.node: answer.facts for answer in self}

    def having(self, *problems: Problem) -> list[str]:
        return sorted(node for node, (problem, _) in self.left_out.items() if problem in problems)

    def lacks_quorum(self, quorum: float) -> bool:
        """Whether too many nodes are silent. One that declines or answers badly has still been heard."""
        silent = len(self.having("missing"))
        return len(self.good) + len(self.left_out) - silent < quorum * (len(self.good) + len(self.left_out))

    def first_reason(self, *problems: Problem) -> str:
        node = self.having(*problems)[0]
        return f"node {node!r}: {self.left_out[node][1]}"


def ask_once(
    session: Session,
    question: Question[F],
    stage: str,
    round_number: int,
    nodes: Sequence[str],
    settings: Mapping[str, Setting] | None = None,
    answers: Answers[F] | None = None,
) -> Answers[F]:
    answers = Answers() if answers is None else answers
    assignments = tuple(
        Assignment(
            node, settings[node] if settings else None, codec.encode(question.own_tensors.get(node, {}))
        )
        for node in nodes
    )
    order = Order(
        run_id=session.record.id,
        config_json=session.config_json,
        dataset=session.roster.dataset,
        stage=stage,
        round=round_number,
        task_kind=type(question.task).__name__,
        task_json=question.task.model_dump_json(),
        payload=codec.encode(question.tensors),
        assignments=assignments,
    )
    for reply in session.services.fleet.ask(order, session.config.faults.round_timeout_s, session.check):
        session.check()
        session.count_answer()
        if reply.problem is None:
            try:
                answers.good[reply.node] = _checked(session, reply, question)
                answers.left_out.pop(reply.node, None)
                continue
            except FedlarkError as error:
                reply = replace(reply, problem="rejected", reason=str(error))
        leave_out(session, answers, reply.node, reply.problem or "failed", reply.reason)
    return answers


def ask_until_quorum(
    session: Session, question: Question[F], stage: str, round_number: int, nodes: Sequence[str]
) -> Answers[F]:
    """Asks again, for as long as it takes, while too many nodes are silent."""
    answers: Answers[F] = Answers()

    def attempt() -> None:
        ask_once(session, question, stage, round_number, answers.having("missing") or nodes, answers=answers)
        if answers.lacks_quorum(session.config.faults.quorum):
            heard = len(nodes) - len(answers.having("missing"))
            needed = math.ceil(session.config.faults.quorum * len(nodes))
            raise UnavailableError(
                f"waiting for a quorum: {heard} of {len(nodes)} nodes answer, and {needed} must"
            )

    session.patiently(attempt)
    return answers


def leave_out(session: Session, answers: Answers[Any], node: str, problem: Problem, reason: str) -> None:
    entry = problem, " ".join(reason[:MAX_REASON_CHARS].split())
    answers.good.pop(node, None)
    if answers.left_out.get(node) != entry:
        answers.left_out[node] = entry
        for observer in session.services.observers:
            observer.node_left_out(session.record.id, node, *entry)


def require_enough(session: Session, answers: Answers[Any], faulty: set[str]) -> None:
    """Raises if no node is willing, or if so many are faulty that the fault must be the run's own.

    `faulty` gathers the nodes whose latest answer was bad, since a round may ask only a few.
    """
    if (
        answers.left_out
        and not answers.good
        and not answers.having("skipped", "failed", "rejected", "missing")
    ):
        raise RefusedError(answers.first_reason("refused"))
    bad = answers.having("failed", "rejected")
    faulty.difference_update(answers.good)
    faulty.update(bad)
    fleet_size = len(session.summaries)
    if bad and fleet_size - len(faulty) < session.config.faults.quorum * fleet_size:
        cause = answers.first_reason("failed", "rejected")
        raise FedlarkError(f"{len(faulty)} of {fleet_size} nodes failed, such as {cause}")


def _checked(session: Session, reply: Reply, question: Question[F]) -> Answer[F]:
    tensors = codec.decode(reply.payload)
    check_tensors(tensors, question.layout)
    try:
        facts = question.facts.model_validate_json(reply.facts_json or "{}")
    except ValidationError as error:
        raise FedlarkError(f"its report is malformed ({explain(error)})") from None
    if reply.rows < 0 or not 0 <= (reply.epsilon or 0) < math.inf:
        raise FedlarkError("it reported impossible rows or epsilon")
    answer = Answer(reply.node, tensors, facts, reply.rows, reply.size_bytes, reply.epsilon)
    if isinstance(facts, Score) and facts.test_rows != session.summaries[reply.node].test_rows:
        raise FedlarkError("its rows have changed since the run began")
    if question.check:
        question.check(answer)
    return answer
