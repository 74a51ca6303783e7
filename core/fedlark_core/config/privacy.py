"""Sharing levels, and the settings of the differentially private (DP) methods."""

from typing import Literal, get_args

from pydantic import Field

from fedlark_core.config.section import Section

Level = Literal["private", "sums", "updates", "smote", "raw"]
LEVELS: tuple[Level, ...] = get_args(Level)

DEFAULT_CAP = 8.0
"""A node's total epsilon at level `private`, unless its operator sets another."""
CAP_DELTA = 1e-5
"""The delta at which a cap is held. It is the edge's own, so that a run cannot loosen it."""
DEFAULT_GROUP = 3
"""The fewest nodes in a secure sum, unless an edge's operator says otherwise."""
MAX_GROUP = 4096


def allows(granted: Level, needed: Level) -> bool:
    return LEVELS.index(granted) >= LEVELS.index(needed)


class PrivacyConfig(Section):
    """The guarantee that each DP method aims for, per row of a node, and how it is met."""

    epsilon: float = Field(default=4.0, ge=0.1, le=1000)
    """Each DP method's target, its share of the survey included."""
    delta: float = Field(default=1e-5, ge=1e-12, le=0.01)
    """The delta of every epsilon in the run."""
    survey_share: float = Field(default=0.25, ge=0.05, le=0.9)
    """The epsilon of the survey that scales the columns, as a share of the target."""
    clip: float = Field(default=6.0, ge=1e-6, le=1e6)
    """The largest L2 norm of one row's gradient in `dp-fed`. A small one makes it overconfident."""
    learning_rate: float = Field(default=0.002, gt=0, le=100)
    """The step size of `dp-fed`, in place of the recipe's: its gradients are clipped and noisy."""
    noise_multiplier: float | None = Field(default=None, ge=0.1, le=1000)
    """Fixes the noise of `dp-fed`, whose epsilon is then whatever results. Unset, it meets the target."""
    synthesis: Literal["private", "plain"] = "private"
    """What SMOTE interpolates: a DP sample, or the real rows, which needs sharing level `smote`."""
    smote_neighbours: int = Field(default=5, ge=1, le=100)
    """How many nearest neighbours SMOTE chooses among."""
