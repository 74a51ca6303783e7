"""Secure sums as the engine uses them: of a round's updates, and of statistics outside the rounds."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from fedlark_cloud.rounds.checks import norm
from fedlark_cloud.rounds.exchange import Exchange, Options
from fedlark_cloud.rounds.line import Address, Line
from fedlark_cloud.rounds.reducers import Mean, Reducer
from fedlark_cloud.rounds.replies import Replies, require_enough
from fedlark_cloud.rounds.run import Run
from fedlark_cloud.rounds.secure import costs
from fedlark_cloud.rounds.secure.protocol import SecureSum, Send, least_group
from fedlark_cloud.rounds.secure.ring import holder_count
from fedlark_cloud.rounds.workload import Workload
from fedlark_core.arrays import Floats
from fedlark_core.config.privacy import MAX_GROUP
from fedlark_core.errors import RefusedError
from fedlark_core.learning.trained_model import TrainedModel
from fedlark_core.secure.fixed_point import Masked
from fedlark_core.seeds import generator_for
from fedlark_core.tasks import Task

R = TypeVar("R")
_LEAST_BOUND = 10.0
_SAMPLE_NODES = 1024
SHORTENED = "Some updates were shortened to `aggregation.bound` before they were masked."
EMPTY_ROUNDS = "Some rounds changed nothing, since too few nodes were left for a secure sum."


def with_masking(run: Run, workload: Workload, model: TrainedModel) -> Workload:
    """Masked words do not compress, and the keys and shares add to both links."""
    nodes = run.wanted_nodes(workload.participation, len(workload.step_rows))
    least = least_group(run, run.nodes)
    if not least <= nodes <= MAX_GROUP:
        raise RefusedError(f"a secure sum takes {least} to {MAX_GROUP:,} nodes, and a round has {nodes:,}")
    holders, codec = holder_count(nodes, least, run.config.aggregation.neighbours), _codec(run, model)
    unpacked_bytes = codec.most_bytes - (workload.up.most_bytes if workload.up else model.weights.nbytes)
    return (
        replace(workload, up=None)
        .with_more_bytes(unpacked_bytes + costs.upload_bytes(holders), costs.download_bytes(holders))
        .with_more_flops(costs.masking_flops(holders, codec.word_count))
    )


def sum_updates(
    line: Line,
    address: Address,
    task: Task[R],
    model: TrainedModel,
    into: Reducer | None,
    nodes: Sequence[str],
    options: Options,
    send: Send[R],
) -> SecureSum[R]:
    """The reducer gets the sum as another of its kind would hand it over."""
    run = line.run
    if not isinstance(into, Mean):
        rule = run.config.aggregation.rule
        what = "the method" if into is None or rule == "mean" else f"aggregation.rule = {rule!r}"
        raise RefusedError(
            f"{what} needs each node's update, and under secure aggregation there are only sums"
        )
    rows = {node: run.summaries[node].train_rows for node in nodes}
    if into.weights and any(into.weights[node] != own for node, own in rows.items()):
        raise RefusedError("in a secure sum the nodes weigh themselves, either equally or by their rows")
    most_rows = max(rows.values(), default=1) if into.weights else None
    held = line.held.model_copy(deep=True)

    def send_afresh(asked: Sequence[str], masking: Options) -> Replies[R]:
        vars(line.held).update(vars(held.model_copy(deep=True)))  # A node that repeats a task forgets it too.
        return send(asked, masking)

    secure = SecureSum(run, address, task, nodes, _codec(run, model, most_rows), options)
    if total := secure.open(send_afresh):
        weight = sum(rows[node] for node in secure.replies) if into.weights else len(secure.replies)
        into.merge(Mean(total=total.values, weight=weight))
    return secure


def sum_statistics(
    line: Line,
    address: Address,
    task: Task[R],
    size: int,
    nodes: Sequence[str],
    by_rows: bool,
    options: Options,
) -> tuple[Replies[R], Floats]:
    """Of the nodes or, in a large fleet, of a sample that is the same all through the run."""
    run = line.run
    if (wanted := run.wanted_nodes(run.config.participation, len(nodes))) > MAX_GROUP:
        raise RefusedError(
            f"a secure sum takes up to {MAX_GROUP:,} nodes, not {wanted:,}: lower participation"
        )
    if len(nodes) > (most := max(_SAMPLE_NODES, least_group(run, nodes[:MAX_GROUP]))):
        luck = generator_for(run.config.seed, "secure sample").random(len(run.nodes))[run.places(nodes)]
        nodes = [nodes[index] for index in np.sort(luck.argsort()[:most])]
    most_rows = int(run.row_counts[:, 0].max()) if by_rows else None
    secure = SecureSum(run, address, task, nodes, Masked(size=size, most_rows=most_rows), options)
    while not (total := secure.open(lambda asked, own: Exchange(run, address, task, asked, own).ask())):
        require_enough(run, secure.replies, line.faulty)
        if secure.replies.lacks_quorum(run.config.faults.quorum):
            run.wait(f"waiting for a quorum: {secure.cause}")
        elif secure.has_silent_nodes:
            wait_for_nodes(run, secure)
        else:
            raise RefusedError(secure.cause)
    return secure.replies, total.values


def wait_for_nodes(run: Run, secure: SecureSum[Any]) -> None:
    """For a moment. Nodes that never come back must not hold up the run's other methods for ever."""
    since_s = run.patience.stalled_since_s = run.patience.stalled_since_s or time.monotonic()
    if time.monotonic() - since_s > run.config.faults.round_timeout_s:
        run.patience.stalled_since_s = None
        raise RefusedError(secure.cause)
    run.wait(f"waiting for nodes: {secure.cause}")


def _codec(run: Run, model: TrainedModel, most_rows: int | None = None) -> Masked:
    """Buffers, such as running variances, may be far larger than any step, so they are not shortened."""
    usual = max(2 * norm(model.weights[: model.parameter_count]), _LEAST_BOUND)
    bound = run.config.aggregation.bound or float(f"{usual:.2g}")
    return Masked(size=len(model.weights), bounded=model.parameter_count, bound=bound, most_rows=most_rows)
