"""The shared rounds."""

import math

import numpy as np
from pydantic import Field

from fedlark_methods import api
from fedlark_methods.built_in.personal import quantities
from fedlark_methods.built_in.personal.adapting import STOPS, adapt
from fedlark_methods.built_in.personal.ramps import fine_encoding

_WEIGHT_DECAY = 0.3
_WARM_UP_ROUNDS = 5
_LOSS_TOLERANCE = 0.02
"""Later weights are preferred, unless their validation loss is this share above the lowest so far."""
_ADAPTING_DEADLINE_SHARE = 0.2
_ONLINE_BYTES = 100
"""What the online metrics add to a score."""


class Settings(api.Section):
    """A shared model on finely encoded columns, which each node then adapts as far as its rows support."""

    model: api.ModelSpec = api.ModelSpec(hidden=(32,), dropout=0.0)
    """The shared model, and each node's."""
    extra_inputs: int = Field(default=192, ge=0, le=4096)
    """Most inputs to add to the encoding, as ramps of the numeric columns."""
    recipe: api.Recipe = api.Recipe(learning_rate=0.2, momentum=0.0, weight_decay=1e-4, batch_rows=64)
    """The local steps of a federated round."""
    planning: api.PlanningConfig = api.PlanningConfig(progress=45, steps_per_halving=1.5, cycles_per_row=5e4)
    """In place of the run's own: this model needs many rounds of few steps."""
    update_bits: float | None = Field(default=1.5, ge=0.1, le=8)
    """Bits a weight in an upload, unless the run's `update_bits` is set. Unset, plain floats."""
    downlink_bits: float | None = Field(default=4, ge=4, le=8)
    """Likewise, in the model of a round. The one that nodes adapt is sent exactly."""
    server_rate: float = Field(default=0.03, gt=0, le=1)
    """The highest step size of Adam on the server."""
    tuning: api.Recipe = api.Recipe(learning_rate=0.004, batch_rows=64)
    """How a node adapts the shared model to its own rows."""
    recency: float = Field(default=3.0, ge=1, le=100)
    """As adapting starts, a node's newest row counts this many times as much as its oldest; later, more."""


class Server(api.State):
    model: api.TrainedModel
    adam: api.ServerAdam
    kept: api.Float32s
    lowest_losses: api.Floats
    """Each node's, in the best round that it was in."""


@api.method("personal", settings=Settings, ignores=["privacy", "alone", "model", "recipe", "planning"])
def personal(job: api.Job) -> api.Outcome:
    settings: Settings = job.settings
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
    tuning = quantities.tuning_recipe(settings.tuning) if model.encoding.targets else settings.tuning
    outcome = job.scored_round(adapt(model, tuning, settings.recency), adapting)
    outcome.model = model
    return outcome


def _train_together(job: api.Job, start: api.TrainedModel) -> api.TrainedModel:
    settings: Settings = job.settings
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
    for round_ in job.rounds(state, workload):
        recipe, rate = settings.recipe, settings.server_rate
        if start.encoding.targets:
            recipe = quantities.shared_recipe(job, start, recipe, state.lowest_losses)
            rate *= quantities.SERVER_RATE_FACTOR
        mean, done, left = round_.average(state.model, recipe), round_.number, round_.plan.rounds_left
        if not round_.steps:
            continue
        rate *= min(1, done / _WARM_UP_ROUNDS, 2 * left / (done - 1 + left))
        state.model = state.adam.step(state.model, mean, rate, done, _WEIGHT_DECAY)
        # Nodes' losses differ far more than rounds' do, so only the same nodes can be compared.
        losses, lowest = (
            np.array([round_.losses.get(node, np.nan) for node in job.nodes]),
            state.lowest_losses,
        )
        both = ~np.isnan(losses + lowest)
        if losses[both].sum() <= lowest[both].sum() + _LOSS_TOLERANCE * abs(lowest[both].sum()):
            state.kept = state.model.weights
        is_lower = losses[both].sum() <= lowest[both].sum()
        state.lowest_losses = np.where(np.isnan(lowest) | (both & is_lower), losses, lowest)
    return start.with_weights(state.kept)
