"""What passes from one run to the next: the model that nodes serve, and the one that a run starts from."""

from collections.abc import Iterator
from itertools import islice

from pydantic import BaseModel

from fedlark_cloud.rounds.exchange import Exchange
from fedlark_cloud.rounds.line import Address
from fedlark_cloud.rounds.run import Run
from fedlark_cloud.storage.run_store import RunStore, bucket
from fedlark_core.config.link import LINK_METHOD
from fedlark_core.errors import FedlarkError
from fedlark_core.results import Result
from fedlark_core.tasks.adoption import Adopt, offered_methods
from fedlark_core.wire.serving import FleetModel

OFFERS = "offers"
LATEST = "latest"
_SEARCHED_RUNS = 50


class Offered(BaseModel):
    """How the nodes took a run's models."""

    format: int = 1
    models: list[FleetModel]
    """The global ones, for nodes that have no rows."""
    is_turned_down: bool
    """By most of the nodes that told."""


def offer_to_nodes(run: Run, result: Result) -> None:
    """It is no part of a method, so nobody is charged. A node that misses it keeps what it serves."""
    record = run.record
    run.say("fitting the models to serve", len(run.nodes))
    replies = Exchange(run, Address("", "adoption"), Adopt(), run.nodes, {}).ask()
    votes = [vote.admitted for vote in replies.values() if vote.admitted is not None]
    shared = [name for name, method in result.methods.items() if method.has_global_model]
    offered = Offered(
        models=[
            FleetModel(run=record.id, method=name, dataset=run.roster.dataset)
            for name in offered_methods(shared)
        ],
        is_turned_down=2 * sum(votes) < len(votes),
    )
    notes = []
    if held := len(votes) - sum(votes):
        notes.append(
            f"{held:,} of {len(votes):,} nodes hold this run's model back: `fedlark models` says why."
        )
    for node, (_, reason) in islice(replies.left_out.items(), 1):
        notes.append(f"{len(replies.left_out):,} nodes missed the model to serve, such as {node!r}: {reason}")
    result = result.model_copy(update={"notes": tuple(dict.fromkeys([*result.notes, *notes]))})
    writes = {(OFFERS, record.id): offered, (bucket(record.id, "results"), "result"): result}
    run.save({}, {place: value.model_dump_json().encode() for place, value in writes.items()})


def _offers(runs: RunStore) -> Iterator[tuple[str, Offered | None]]:
    """Of the finished runs, newest first."""
    stored = runs.store.items(OFFERS)
    for run_id, state in reversed(runs.states().items()):
        if state == "finished":
            yield run_id, Offered.model_validate_json(stored[run_id]) if run_id in stored else None


def fleet_models(runs: RunStore) -> tuple[FleetModel, ...]:
    """Each dataset's newest predictor and link controller that the nodes took, newest first."""
    found: dict[tuple[str, bool], FleetModel] = {}
    for _, offered in _offers(runs):
        for model in offered.models if offered and not offered.is_turned_down else ():
            found.setdefault((model.dataset, model.method == LINK_METHOD), model)
    return tuple(found.values())


def starts_from(earlier: RunStore, run_id: str, methods: tuple[str, ...]) -> dict[str, bytes | None]:
    """The checkpoints that make each method start from its own global model of that run."""
    if not earlier.record(run_id):
        raise FedlarkError(f"start_from: there is no run {run_id!r}")
    if methods == (LINK_METHOD,):
        raise FedlarkError(
            "start_from: a link model derives its inputs afresh in each run, so it cannot carry on"
        )
    models = {
        f"start/{name}": model
        for name in methods
        if name != LINK_METHOD and (model := earlier.model(run_id, name))
    }
    if not models:
        raise FedlarkError(f"start_from: run {run_id} has no global model of {' or '.join(methods)}")
    return {**models, "start": run_id.encode()}


def copy_starts(run: Run) -> None:
    """So that the run can resume even if the earlier one is deleted."""
    runs, (wanted, methods) = run.services.runs, (run.config.start_from, run.config.methods)
    if wanted is None or run.load("start"):
        return

    def latest() -> str | None:
        taken = (run_id for run_id, offered in _offers(runs) if not (offered and offered.is_turned_down))
        for run_id in islice(taken, _SEARCHED_RUNS):
            result = runs.result(run_id)
            if result and _same_task(result, run) and any(runs.model(run_id, name) for name in methods):
                return run_id
        return None

    run_id = run.patiently(latest) if wanted == LATEST else wanted
    run.save(run.patiently(lambda: starts_from(runs, run_id, methods)) if run_id else {"start": b"none"})


def _same_task(earlier: Result, run: Run) -> bool:
    """Only the choice of rows may differ."""
    rows = {"recent", "train_share", "validation_share", "source", "rows", "nodes", "drift"}
    is_same = earlier.config.data.model_dump(exclude=rows) == run.config.data.model_dump(exclude=rows)
    return is_same and earlier.data.dataset == run.roster.dataset
