"""The method's settings. They suit a log loss, and are changed for regression."""

from pydantic import Field

from fedlark_methods import api

_RATE_FACTOR = 0.15
"""A squared error curves more than a log loss, and does not flatten once the model is right."""
_ADAM_RATE_FACTOR, _ADAM_PENALTY = 0.075, 0.002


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


def settings_of(job: api.Job) -> Settings:
    own: Settings = job.settings
    if not job.config.data.is_regression:
        return own
    # With ReLU, small changes give small answers as large ones give large, so unlike nodes share more.
    model = own.model.model_copy(
        update={} if own.model.activation or own.model.dropout else {"activation": "relu"}
    )
    # Nodes' errors may differ a hundredfold, and Adam adapts them all equally fast.
    by_adam = {
        "optimizer": "adam",
        "learning_rate": _ADAM_RATE_FACTOR * own.tuning.learning_rate,
        "weight_decay": own.tuning.weight_decay + _ADAM_PENALTY,
    }
    changes = {
        "model": model,
        "recipe": own.recipe.model_copy(update={"learning_rate": _RATE_FACTOR * own.recipe.learning_rate}),
        "tuning": own.tuning.model_copy(update=by_adam if own.tuning.optimizer == "sgd" else {}),
        # Rounding that leaves a class as it is still shows in a quantity.
        "update_bits": own.update_bits and min(2 * own.update_bits, 8),
        "downlink_bits": own.downlink_bits and min(2 * own.downlink_bits, 8),
    }
    return own.model_copy(update=changes)
