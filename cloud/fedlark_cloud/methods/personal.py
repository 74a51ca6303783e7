"""Personal models: the nodes train one small model together, then each adapts it to its own rows.

The shared model reads finely encoded columns and moves by Adam on the server, as in FedAdam, with a rate
that warms up and anneals. How far a node adapts it is decided on that node's validation rows.
"""

import math
from dataclasses import replace

import numpy as np

from fedlark_cloud import workload
from fedlark_cloud.aggregation import aggregate
from fedlark_cloud.asking import Question
from fedlark_cloud.fine_encoding import fine_encoding
from fedlark_cloud.job import Job, Outcome
from fedlark_cloud.registry import method
from fedlark_cloud.workload import Workload
from fedlark_core.results import Score
from fedlark_core.tasks.personal import Adapt
from fedlark_core.trained_model import TrainedModel

_BETA_1, _BETA_2, _TAU = 0.7, 0.95, 1e-6
_WEIGHT_DECAY = 0.3
_WARM_UP_ROUNDS = 5
_LOSS_TOLERANCE = 1.02
"""Later weights are preferred, unless their validation loss is this many times the lowest so far."""
_ADAPTING_DEADLINE_SHARE = 0.2


@method("personal")
def personal(job: Job) -> Outcome:
    settings, adapting = job.config.personal, _adapting(job)
    model = job.new_model(fine_encoding(job, settings.extra_inputs), settings.model)
    job.expect(adapting)
    model = _train_together(job, model)
    task = Adapt(method=job.method, blueprint=model.blueprint)
    return replace(job.scored_round(Question(task, Score, {"weights": model.weights}), adapting), model=model)


def _train_together(job: Job, model: TrainedModel) -> TrainedModel:
    settings, count = job.config.personal, model.blueprint.architecture.parameter_count
    work = replace(
        job.federated(model, settings.recipe),
        planning=settings.planning,
        deadline_share=1 - _ADAPTING_DEADLINE_SHARE,
    )
    zeros = np.zeros(count, np.float32)
    state = {
        "weights": model.weights,
        "kept": model.weights,
        "m": zeros,
        "v": zeros,
        "lowest_losses": np.full(len(job.nodes), np.nan),
    }
    for round_ in job.rounds(state, work):
        updates = round_.train(model.with_weights(state["weights"]), settings.recipe)
        if not updates:
            continue
        mean, done, left = aggregate(job, updates), round_.number, round_.schedule.plan.rounds_left
        state["m"] = _BETA_1 * state["m"] + (1 - _BETA_1) * mean[:count]
        state["v"] = _BETA_2 * state["v"] + (1 - _BETA_2) * mean[:count] ** 2
        direction = state["m"] / (1 - _BETA_1**done) / (np.sqrt(state["v"] / (1 - _BETA_2**done)) + _TAU)
        rate = settings.server_rate * min(1, done / _WARM_UP_ROUNDS, 2 * left / (done - 1 + left))
        step = rate * (direction - _WEIGHT_DECAY * state["weights"][:count])
        state["weights"] = state["weights"] + np.concatenate([step, mean[count:]])  # buffers take the mean
        # Nodes' losses differ far more than rounds' do, so only the same nodes can be compared.
        losses, lowest = (
            np.array([round_.losses.get(node, np.nan) for node in job.nodes]),
            state["lowest_losses"],
        )
        both = ~np.isnan(losses + lowest)
        if losses[both].sum() <= _LOSS_TOLERANCE * lowest[both].sum():
            state["kept"] = state["weights"]
        is_lower = losses[both].sum() <= lowest[both].sum()
        state["lowest_losses"] = np.where(np.isnan(lowest) | (both & is_lower), losses, lowest)
    return model.with_weights(state["kept"])


def _adapting(job: Job) -> Workload:
    """More rows support more steps. Their root is how far a mean of them can be trusted."""
    steps = {
        node: min(round(20 * math.sqrt(summary.train_rows)), 4000) for node, summary in job.nodes.items()
    }
    batch_rows = job.config.personal.tuning.batch_rows
    rows = {node: batch_rows or 3 * summary.train_rows for node, summary in job.nodes.items()}
    return Workload(workload.SCORE_BYTES, rows, 1, steps, deadline_share=_ADAPTING_DEADLINE_SHARE)
