"""Carrying a run from wherever it stands to its end."""

import logging
import math
import threading
from contextlib import suppress
from datetime import UTC, datetime

from pydantic import BaseModel, ValidationError

from fedlark_cloud import summary
from fedlark_cloud.account import Account
from fedlark_cloud.asking import Answer, Question, ask_until_quorum
from fedlark_cloud.fleet import Roster
from fedlark_cloud.job import Job, RehearsedError
from fedlark_cloud.registry import check_methods, outcome_of
from fedlark_cloud.rounds import RoundLostError
from fedlark_cloud.runbook import RunRecord, State, bucket
from fedlark_cloud.scheduling import Clock, schedule
from fedlark_cloud.session import Services, Session, StoppedError
from fedlark_cloud.workload import Workload
from fedlark_core.config.build import explain
from fedlark_core.config.data import MAX_ROWS, DataConfig
from fedlark_core.errors import FedlarkError, RefusedError, UnavailableError
from fedlark_core.results import NodeSummary, Result
from fedlark_core.tasks.basic import Describe

log = logging.getLogger(__name__)


class _Enrolment(BaseModel):
    """The nodes of a run are fixed when it starts."""

    roster: Roster
    summaries: dict[str, NodeSummary]
    skipped: dict[str, str]


def execute(services: Services, record: RunRecord, stop: threading.Event) -> Result:
    """Runs or resumes the run. A failure is recorded and raised; setting `stop` raises StoppedError."""
    session = Session(services, record, stop)
    record.error = record.ended_at = None
    try:
        check_methods(record.config)
        result = _run_methods(session, _enrol(session))
    except StoppedError:
        raise
    except Exception as error:
        cause = str(error) if isinstance(error, FedlarkError) else f"{type(error).__name__}: {error}"
        with suppress(FedlarkError):  # The store may be the cause, and the first error says more.
            _end(session, "failed", cause)
        raise
    _end(session, "finished", None)
    return result


def _end(session: Session, state: State, error: str | None) -> None:
    record = session.record
    record.state, record.error, record.ended_at, record.activity = state, error, datetime.now(UTC), ""
    try:
        session.save({})
    finally:
        session.publish()


def _enrol(session: Session) -> _Enrolment:
    fleet, config = session.services.fleet, session.config
    stored = session.load("enrolment")
    earlier = _Enrolment.model_validate_json(stored) if stored else None

    def gather() -> Roster:
        roster = fleet.open(config, earlier.roster.dataset if earlier else None)
        if not earlier and len(roster.nodes) < config.faults.min_nodes:
            raise UnavailableError(
                f"waiting for nodes: {len(roster.nodes)} of {config.faults.min_nodes} have joined"
            )
        return roster

    session.roster = session.patiently(gather)
    enrolment = earlier or _describe(session)
    if earlier and session.services.fixed_data and _describe(session).summaries != earlier.summaries:
        raise FedlarkError("the data have changed since this run began: restore them, or start a new run")
    session.roster, session.summaries = enrolment.roster, enrolment.summaries
    own = config.data.model_dump(exclude_defaults=True)
    try:
        data = DataConfig.model_validate({**enrolment.roster.stated, **own})
    except ValidationError as error:
        raise FedlarkError(f"the run's data settings do not fit the edges': {explain(error)}") from None
    session.config = config.model_copy(update={"data": data})
    for finding in () if earlier else enrolment.roster.findings:
        log.warning("Warning: %s", finding)
    session.save({"enrolment": enrolment.model_dump_json().encode()})
    return enrolment


def _describe(session: Session) -> _Enrolment:
    roster = session.roster
    session.say("reading data", len(roster.nodes))

    def check(answer: Answer[NodeSummary]) -> None:
        if (
            rows := answer.facts.train_rows + answer.facts.validation_rows + answer.facts.test_rows
        ) > MAX_ROWS:
            raise FedlarkError(f"it claims {rows:,} rows, above the limit of {MAX_ROWS:,}")

    question = Question(Describe(), NodeSummary, check=check)
    answers = ask_until_quorum(session, question, "enrolment", 0, sorted(roster.nodes))
    for node in answers.having("failed", "refused"):
        if node not in roster.devices:
            raise FedlarkError(answers.left_out[node][1])
    summaries = {node: facts for node, facts in answers.facts().items() if facts.train_rows}
    if not summaries:
        causes = "".join(f": {node!r}: {reason}" for node, (_, reason) in list(answers.left_out.items())[:1])
        raise FedlarkError(f"no node has data to train on{causes}")
    skipped = roster.unreadable | {node: reason for node, (_, reason) in answers.left_out.items()}
    return _Enrolment(roster=roster, summaries=summaries, skipped=skipped)


def _run_methods(session: Session, enrolment: _Enrolment) -> Result:
    record, book = session.record, session.services.book
    result = session.patiently(lambda: book.result(record.id)) or summary.empty_result(
        session, enrolment.skipped
    )
    if session.config.deadline_s is not None and not record.rounds:
        _check_deadline(session, session.config.deadline_s)
    for name in session.config.methods:
        if name in record.finished_methods:
            continue
        record.method, record.round, record.planned_rounds = name, 0, None
        place = bucket(record.id, "results")
        writes = {}
        try:
            result, model = _run_method(session, name, result)
            writes[place, f"model/{name}"] = model
        except RefusedError as refusal:
            log.warning("%s was refused by the edges, such as %s", name, refusal)
            result = result.model_copy(update={"refused": {**result.refused, name: str(refusal)}})
        record.finished_methods.append(name)
        session.save({}, {**writes, (place, "result"): result.model_dump_json().encode()})
        session.publish()
    if not result.methods:
        name, refusal_text = next(iter(result.refused.items()))
        raise FedlarkError(f"the edges refused every method, such as {name} on {refusal_text}")
    return result


def _run_method(session: Session, name: str, result: Result) -> tuple[Result, bytes | None]:
    while True:
        account = Account(session, name)
        with suppress(RoundLostError):
            outcome = outcome_of(Job(account, name, name), name)
            return summary.with_method(
                result, account, outcome
            ), outcome.model.to_bytes() if outcome.model else None


def _check_deadline(session: Session, deadline_s: float) -> None:
    """Stops the run before any training if a method cannot meet the deadline on the first channels."""
    shortest_s, slowest = 0.0, ""
    for name in session.config.methods:
        account = Account(session, name)
        workloads: list[Workload] = []
        with suppress(RehearsedError, RefusedError):
            outcome_of(Job(account, name, name, workloads), name)
        for work in workloads:
            clock = Clock(start_s=0, progress_left=(work.planning or session.config.planning).progress)
            needed_s = schedule(account, name, work, clock).plan.shortest_s / work.deadline_share
            if needed_s > shortest_s:
                shortest_s, slowest = needed_s, name
    if shortest_s:
        unit_s = 10 ** (math.floor(math.log10(shortest_s)) - 3)
        raise FedlarkError(
            f"deadline_s = {deadline_s:g} is infeasible for {slowest}: "
            f"the shortest feasible deadline is {math.ceil(shortest_s / unit_s) * unit_s:.6g} s"
        )
