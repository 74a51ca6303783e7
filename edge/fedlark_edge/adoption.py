"""After a run: a node fits the run's model to its newest rows too, and serves it if it is no worse."""

import hashlib
import logging
import math
import time
from contextlib import suppress

import numpy as np

from fedlark_core.arrays import Tensors
from fedlark_core.config.model import Recipe
from fedlark_core.errors import FedlarkError
from fedlark_core.learning.trained_model import TrainedModel
from fedlark_core.rows import Rows
from fedlark_core.tasks import handles
from fedlark_core.tasks.adoption import Adopt, Vote, offered_methods
from fedlark_core.tensors import load_tensors, save_tensors
from fedlark_edge.data.datasets import NodeRows
from fedlark_edge.node import Examples, Node
from fedlark_edge.serving import gate
from fedlark_edge.serving.gate import Verdict
from fedlark_edge.serving.learner import (
    WARMING_ROWS,
    can_learn,
    memory_file,
    of_known_class,
    read_outcomes,
    warmed_adapter,
)
from fedlark_edge.serving.recent import newest
from fedlark_edge.serving.shelf import Shelf, editing, fitted_key, methods_by_run, shelved_model
from fedlark_edge.serving.watch import usual_inputs
from fedlark_edge.snapshots import taken_at_s

log = logging.getLogger(__name__)
_RECIPE = Recipe(optimizer="adam", learning_rate=0.006, batch_rows=64)
_RECENCY = 100
"""The newest row counts this many times as much as the oldest."""
_STEPS_A_ROOT_ROW, _MOST_STEPS, _MOST_ROWS = 2, 300, 100_000
_SHARES = {0.0: 0.2, 0.1: 0.35, 0.25: 0.3, 0.5: 0.1, 1.0: 0.05}
"""Of the way from the run's model to the fitted one, each with its weight before any row is seen."""
_EVIDENCE = 0.2
"""What a row counts for. Neighbouring rows are far from independent, so it is well below 1."""
_JUDGING_SHARE, _MOST_JUDGING_ROWS = 0.15, 1000
_OUTCOMES_LAST_S = 7 * 86_400


@handles(Adopt)
async def adopt(node: Node, task: Adopt) -> Vote:
    """All of it owes to real rows, so at level `private` the reply is the same whatever happens."""
    with node.store.blobs() as blobs:
        methods = offered_methods(methods_by_run(blobs).get(node.order.run_id, ()))
    try:
        verdicts = [await _adopt(node, method) for method in methods]
    except FedlarkError as error:
        if not node.is_private:
            raise
        log.error("node %r cannot judge the new model: %s", node.id, error)
        verdicts = []
    node.rows_processed, node.flops = 0, 0
    return Vote(admitted=all(verdicts) if verdicts and not node.is_private else None)


async def _adopt(node: Node, method: str) -> bool:
    run, scored = node.order.run_id, node.kept(method)
    with node.store.blobs() as blobs:
        shelf = Shelf.read(node.store, blobs, but_run=run)
        if (same := shelf.find(run, method)) and blobs.get(fitted_key(same, "from")) == _digest(scored):
            return same.verdict == "admitted"
        served = shelf.served(method)
        present = shelved_model(blobs, served) if served and served is not same else None
        witnesses = load_tensors(blobs.get(fitted_key(served, "witnesses")) or b"") if served else {}
    parts = {"from": _digest(scored)}
    if scored.blueprint.controller:
        verdict = Verdict(True, "a controller guards itself, by falling back to OLLA")
    else:
        rows = _newest_rows(node.rows)
        judging = min(math.ceil(_JUDGING_SHARE * len(rows)), _MOST_JUDGING_ROWS, max(len(node.rows.test), 1))
        ends = [
            await _fitted(node, scored, rows[:-judging], "trial"),
            await _fitted(node, scored, rows, "final"),
        ]
        share = _share_to_go(scored, ends[0], newest([rows], judging))
        trial, final = (_part_way(scored, end, share) for end in ends)
        verdict = (
            _judge(node, (scored, trial, final), present, rows, judging, witnesses)
            if present
            else Verdict(True, "it is the node's first")
        )
        recent = newest([rows], WARMING_ROWS)
        start = warmed_adapter(final, recent).state if can_learn(final.encoding) else {}
        parts["model"], parts["witnesses"] = final.to_bytes(), save_tensors(gate.witnesses(rows))
        parts["adapter"] = save_tensors(start | usual_inputs(final.encoding, final.encoding.features(recent)))
    entry = verdict.entry(run, method)
    with editing(node.store, is_fenced=True, but_run=run) as (shelf, blobs):
        shelf.add(entry)
        for part, blob in parts.items():
            blobs.put(fitted_key(entry, part), blob)
    if not verdict.is_admitted:
        log.warning("node %r holds back the model of run %s: %s", node.id, run, verdict.reason)
    return verdict.is_admitted


def _judge(
    node: Node,
    stages: tuple[TrainedModel, TrainedModel, TrainedModel],
    present: TrainedModel,
    rows: Rows,
    judging: int,
    witnesses: Tensors,
) -> Verdict:
    scored, trial, final = stages
    if not gate.can_read(present, rows):
        with suppress(FedlarkError):  # It may need a column that the log has, and that this run left out.
            wider = _newest_rows(node.unnarrowed().read(node.id))
            rows = wider if gate.can_read(final, wider) else rows
    last = newest([rows], judging)
    # A present model that was fitted on some of these rows would beat any that has not seen them.
    verdict = gate.compare(final if gate.holds_any(last, witnesses) else trial, present, last, "rows")
    if not verdict.is_admitted or verdict.present_loss is None:
        return verdict
    if gate.is_worse_than_chance(scored, last):
        return Verdict(False, f"as the run made it, it is worse than chance on the newest {judging:,} rows")
    outcomes = read_outcomes(memory_file(node.store.path))
    if (
        outcomes
        and len(outcomes.rows) >= gate.LEAST_OUTCOMES
        and time.time() - outcomes.observed_at_s < _OUTCOMES_LAST_S
        and gate.can_read(final, outcomes.rows)
    ):
        if outcomes.observed_at_s > taken_at_s(node.store):
            return gate.compare(final, present, outcomes.rows, "outcomes")
        if gate.is_worse_than_chance(final, outcomes.rows):
            return Verdict(False, f"worse than chance on the newest {len(outcomes.rows):,} outcomes")
    elif gate.contradicts(rows, witnesses):
        return Verdict(False, "the rows that the present model was fitted on now have other labels")
    return verdict


def _digest(model: TrainedModel) -> bytes:
    return hashlib.sha256(model.to_bytes()).digest()


def _newest_rows(own: NodeRows) -> Rows:
    return newest((own.train, own.validation, own.test), _MOST_ROWS)


def _examples(model: TrainedModel, rows: Rows) -> Examples:
    rows = of_known_class(model.encoding, rows)
    return Examples(model.encoding.features(rows), model.encoding.labels(rows))


async def _fitted(node: Node, model: TrainedModel, rows: Rows, purpose: str) -> TrainedModel:
    """On rows that are drawn with a taste for the recent."""
    steps = min(round(_STEPS_A_ROOT_ROW * math.sqrt(len(rows))), _MOST_STEPS)
    cumulative = np.cumsum(np.geomspace(1, _RECENCY, len(rows)))
    count = min(steps * (_RECIPE.batch_rows or 1), 3 * len(rows))
    if not count:
        return model
    drawn = _examples(model, rows[cumulative.searchsorted((np.arange(count) + 0.5) / count * cumulative[-1])])
    if not len(drawn.y):
        return model
    fitted = await node.train(model, _RECIPE, drawn, steps=steps, purpose=f"adopt/{purpose}")
    return fitted if np.isfinite(fitted.weights).all() else model


def _share_to_go(start: TrainedModel, end: TrainedModel, unseen: Rows) -> float:
    """A steady link gains little from the fitting and can lose by it, so the rows decide how far."""
    losses = np.array([gate.row_losses(_part_way(start, end, share), unseen).sum() for share in _SHARES])
    weights = np.array(list(_SHARES.values())) * np.exp(-_EVIDENCE * (losses - losses.min()))
    return float(np.average(list(_SHARES), weights=weights))


def _part_way(start: TrainedModel, end: TrainedModel, share: float) -> TrainedModel:
    return start.with_weights(start.weights + np.float32(share) * (end.weights - start.weights))
