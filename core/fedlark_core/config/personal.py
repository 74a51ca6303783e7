"""Settings of the `personal` method."""

from pydantic import Field

from fedlark_core.config.model import ModelSpec, Recipe
from fedlark_core.config.radio import PlanningConfig
from fedlark_core.config.section import Section


class PersonalConfig(Section):
    """A shared model on finely encoded columns, which each node then adapts as far as its rows support."""

    model: ModelSpec = ModelSpec(hidden=(32,), dropout=0.0)
    """The shared model, and each node's."""
    extra_inputs: int = Field(default=192, ge=0, le=4096)
    """Most inputs to add to the encoding, as ramps of the numeric columns."""
    recipe: Recipe = Recipe(learning_rate=0.2, momentum=0.0, weight_decay=1e-4, batch_rows=64)
    """The local steps of a federated round."""
    planning: PlanningConfig = PlanningConfig(progress=45, steps_per_halving=1.5, cycles_per_row=5e4)
    """In place of the run's own: this model needs many rounds of few steps."""
    server_rate: float = Field(default=0.03, gt=0, le=1)
    """The highest step size of Adam on the server."""
    tuning: Recipe = Recipe(learning_rate=0.004, batch_rows=64)
    """How a node adapts the shared model to its own rows."""
    recency: float = Field(default=3.0, ge=1, le=100)
    """As adapting starts, a node's newest row counts this many times as much as its oldest; later, more."""
