"""Carrying a run from wherever it stands to its end."""

import logging
import threading
from contextlib import suppress
from datetime import UTC, datetime

from pydantic import BaseModel, ValidationError

from fedlark_cloud.rounds.exchange import Exchange
from fedlark_cloud.rounds.fleet import Roster
from fedlark_cloud.rounds.job import Job
from fedlark_cloud.rounds.line import Address
from fedlark_cloud.rounds.round import RoundLostError
from fedlark_cloud.rounds.run import Run, Services, StoppedError
from fedlark_cloud.runs.handover import copy_starts, offer_to_nodes
from fedlark_cloud.runs.results import empty_result, with_method
from fedlark_cloud.storage.run_store import RunRecord, State, bucket
from fedlark_cloud.storage.store import Writes
from fedlark_core.collector import collecting_for
from fedlark_core.config.build import explain
from fedlark_core.config.data import MAX_ROWS, DataConfig
from fedlark_core.config.methods import check_plugins
from fedlark_core.errors import FedlarkError, RefusedError, UnavailableError
from fedlark_core.radio.devices import fleet_devices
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
    run = Run(services, record, stop)
    record.error = record.ended_at = None
    try:
        check_plugins(record.config)
        run.patiently(lambda: services.runs.upgrade(record))
        earlier = _open(run)
        with collecting_for(len(run.roster.nodes)):
            enrolment = _enrol(run, earlier)
            copy_starts(run)
            result = _run_methods(run, enrolment)
        if services.serves and run.config.serve:
            offer_to_nodes(run, result)
    except StoppedError:
        raise
    except Exception as error:
        cause = str(error) if isinstance(error, FedlarkError) else f"{type(error).__name__}: {error}"
        with suppress(FedlarkError):  # The store may be the cause, and the first error says more.
            _end(run, "failed", cause)
        raise
    _end(run, "finished", None)
    return result


def _end(run: Run, state: State, error: str | None) -> None:
    record = run.record
    record.state, record.error, record.ended_at, record.activity = state, error, datetime.now(UTC), ""
    try:
        run.save({})
    finally:
        run.publish()


def _open(run: Run) -> _Enrolment | None:
    """Gives the run its roster, and returns its enrolment if it has begun before."""
    fleet, config = run.services.fleet, run.config
    stored = run.load("enrolment")
    earlier = _Enrolment.model_validate_json(stored) if stored else None

    def gather() -> Roster:
        roster = fleet.open(run.reading, earlier.roster.dataset if earlier else None)
        if not earlier and len(roster.nodes) < config.faults.min_nodes:
            raise UnavailableError(
                f"waiting for nodes: {len(roster.nodes)} of {config.faults.min_nodes} have joined"
            )
        return roster

    run.roster = run.patiently(gather)
    return earlier


def _enrol(run: Run, earlier: _Enrolment | None) -> _Enrolment:
    config = run.config
    enrolment = earlier or _describe(run)
    if earlier and run.services.fixed_data and _describe(run).summaries != earlier.summaries:
        raise FedlarkError("the data have changed since this run began: restore them, or start a new run")
    run.roster, run.summaries = enrolment.roster, enrolment.summaries
    own = config.data.model_dump(exclude_defaults=True)
    try:
        data = DataConfig.model_validate({**enrolment.roster.stated, **own})
    except ValidationError as error:
        raise FedlarkError(f"the run's data settings do not fit the edges': {explain(error)}") from None
    is_secure = config.aggregation.secure or any(own.min_group for own in run.summaries.values())
    aggregation = config.aggregation.model_copy(update={"secure": is_secure})
    run.config = config.model_copy(update={"data": data, "aggregation": aggregation})
    run.devices = fleet_devices(
        config, {node: own.device for node, own in run.summaries.items()}, enrolment.skipped
    )
    for finding in () if earlier else enrolment.roster.findings:
        log.warning("Warning: %s", finding)
    run.save({"enrolment": enrolment.model_dump_json().encode()})
    for observer in run.services.observers:
        observer.nodes_enrolled(run.record.id, enrolment.skipped)
    return enrolment


def _describe(run: Run) -> _Enrolment:
    roster = run.roster
    run.say("reading data", len(roster.nodes))

    def check(node: str, summary: NodeSummary) -> None:
        if (rows := summary.train_rows + summary.validation_rows + summary.test_rows) > MAX_ROWS:
            raise FedlarkError(f"it claims {rows:,} rows, above the limit of {MAX_ROWS:,}")

    replies = Exchange(
        run, Address("", "enrolment"), Describe(), sorted(roster.nodes), {"check": check}
    ).until_quorum()
    for node in replies.having("failed", "refused"):
        if node not in roster.devices:
            raise FedlarkError(replies.left_out[node][1])
    summaries = {node: facts for node, facts in replies.items() if facts.train_rows}
    if not summaries:
        causes = "".join(f": {node!r}: {reason}" for node, (_, reason) in list(replies.left_out.items())[:1])
        raise FedlarkError(f"no node has data to train on{causes}")
    skipped = roster.unreadable | {node: reason for node, (_, reason) in replies.left_out.items()}
    return _Enrolment(roster=roster, summaries=summaries, skipped=skipped)


def _run_methods(run: Run, enrolment: _Enrolment) -> Result:
    record, runs = run.record, run.services.runs
    result = run.patiently(lambda: runs.result(record.id)) or empty_result(run, enrolment.skipped)
    for name in run.config.methods:
        if name in record.finished_methods:
            continue
        record.method, record.round, record.planned_rounds = name, 0, None
        place = bucket(record.id, "results")
        writes: Writes = {}
        try:
            result, writes = _run_method(run, name, result)
        except RefusedError as refusal:
            if len(run.config.methods) > 1:
                log.warning("%s was refused: %s", name, refusal)
            result = result.model_copy(update={"refused": {**result.refused, name: str(refusal)}})
        record.finished_methods.append(name)
        run.save({}, {**writes, (place, "result"): result.model_dump_json().encode()})
        run.publish()
    if not result.methods:
        name, refusal_text = next(iter(result.refused.items()))
        raise FedlarkError(f"every method was refused, such as {name}: {refusal_text}")
    return result


def _run_method(run: Run, name: str, result: Result) -> tuple[Result, Writes]:
    while True:
        job = Job(run, name)
        with suppress(RoundLostError):
            outcome = job.outcome_of(name)
            model = outcome.model.to_bytes() if outcome.model else None
            scoring, last_round = job.logbook.closing()
            for observer in run.services.observers:
                observer.method_closed(run.record.id, name, scoring)
            writes = {(bucket(run.record.id, "results"), f"model/{name}"): model, **last_round}
            return with_method(result, run, job, outcome), writes
