"""The shared rounds."""

import math

import numpy as np

from fedlark_methods import api
from fedlark_methods.built_in.personal.adapting import STOPS, adapt
from fedlark_methods.built_in.personal.ramps import fine_encoding
from fedlark_methods.built_in.personal.settings import Settings, settings_of

_WEIGHT_DECAY = 0.3
_WARM_UP_ROUNDS = 5
_LOSS_TOLERANCE, _SQUARED_TOLERANCE = 0.02, 0.1
"""Later weights are preferred, unless their validation loss is this share above the lowest so far.

A mean of squared errors follows its few largest, and so wavers more.
"""
_PENALTY, _FIRST_LOSS = 0.1, 0.5
_ADAPTING_DEADLINE_SHARE = 0.2
_ONLINE_BYTES = 100
"""What the online metrics add to a score."""


class Server(api.State):
    model: api.TrainedModel
    adam: api.ServerAdam
    kept: api.Float32s
    lowest_losses: api.Floats
    """Each node's, in the best round that it was in."""


@api.method("personal", settings=Settings, ignores=["privacy", "alone", "model", "recipe", "planning"])
def personal(job: api.Job) -> api.Outcome:
    settings = settings_of(job)
    model = _train_together(job, job.new_model(fine_encoding(job, settings.extra_inputs), settings.model))
    # More rows support more steps. Their root is how far a mean of them can be trusted.
    steps = {node: min(round(20 * math.sqrt(own.train_rows)), 4000) for node, own in job.nodes.items()}
    rows = {node: settings.tuning.batch_rows or 3 * own.train_rows for node, own in job.nodes.items()}
    flops = api.row_flops(model.blueprint)
    adapting = api.Workload(
        *(api.SCORE_BYTES + _ONLINE_BYTES, rows, 1, steps),
        row_flops=flops.training,
        other_flops={
            node: flops.forward * (STOPS * own.validation_rows + own.test_rows)
            for node, own in job.nodes.items()
        },
        deadline_share=_ADAPTING_DEADLINE_SHARE,
    )
    outcome = job.scored_round(adapt(model, settings.tuning, settings.recency), adapting)
    outcome.model = model
    return outcome


def _train_together(job: api.Job, start: api.TrainedModel) -> api.TrainedModel:
    settings = settings_of(job)
    # Rounding errors cancel over many nodes and rounds, so no node has to store them.
    workload = job.federated(
        start,
        settings.recipe,
        planning=settings.planning,
        deadline_share=1 - _ADAPTING_DEADLINE_SHARE,
        up=api.quantizer(start, job.config.update_bits or settings.update_bits, feedback=False),
        down=api.quantizer(start, job.config.downlink_bits or settings.downlink_bits, feedback=False),
    )
    adam = api.ServerAdam.of(start, betas=(0.7, 0.95), tau=1e-6, is_debiased=True)
    state = Server(model=start, adam=adam, kept=start.weights, lowest_losses=np.full(len(job.nodes), np.nan))
    is_regression = job.config.data.is_regression
    tolerance = _SQUARED_TOLERANCE if is_regression else _LOSS_TOLERANCE
    for round_ in job.rounds(state, workload):
        recipe = (
            _held_back(job, start, settings.recipe, state.lowest_losses) if is_regression else settings.recipe
        )
        mean, done, left = round_.average(state.model, recipe), round_.number, round_.plan.rounds_left
        if not round_.steps:
            continue
        rate = settings.server_rate * min(1, done / _WARM_UP_ROUNDS, 2 * left / (done - 1 + left))
        state.model = state.adam.step(state.model, mean, rate, done, _WEIGHT_DECAY)
        # Nodes' losses differ far more than rounds' do, so only the same nodes can be compared.
        losses, lowest = (
            np.array([round_.losses.get(node, np.nan) for node in job.nodes]),
            state.lowest_losses,
        )
        both = ~np.isnan(losses + lowest)
        if losses[both].sum() <= lowest[both].sum() + tolerance * abs(lowest[both].sum()):
            state.kept = state.model.weights
        is_lower = losses[both].sum() <= lowest[both].sum()
        state.lowest_losses = np.where(np.isnan(lowest) | (both & is_lower), losses, lowest)
    return start.with_weights(state.kept)


def _held_back(job: api.Job, model: api.TrainedModel, recipe: api.Recipe, losses: api.Floats) -> api.Recipe:
    """As in ridge regression, weights are held back more the noisier the label and the scarcer the rows.

    That keeps a forecast near repeating the latest value where little else is to be learned.
    """
    noise = _FIRST_LOSS if np.isnan(losses).all() else min(abs(float(np.nanmean(losses))), _FIRST_LOSS)
    scarcity = model.encoding.example.floats / sum(own.train_rows for own in job.nodes.values())
    penalty = _PENALTY * noise * math.sqrt(min(scarcity, 1)) / model.encoding.outputs
    return recipe.model_copy(update={"weight_decay": recipe.weight_decay + float(f"{penalty:.2g}")})
