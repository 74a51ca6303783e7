"""The tasks of `dp-fed`, of distillation and of `ensemble`."""

from typing import Literal

from pydantic import Field

from fedlark_core.config.model import Recipe
from fedlark_core.config.privacy import Level
from fedlark_core.config.section import Section
from fedlark_core.encoding import Encoding
from fedlark_core.tasks import PrivateTask, Task
from fedlark_core.trained_model import Blueprint

Source = Literal["private", "smote", "raw"]
"""What a node uploads: SMOTE on a DP sample, SMOTE on its rows, or its rows. Each is the level it needs."""


class CheckBudget(PrivateTask):
    """Refuse now, with what is left, if the node's cap would stop a DP method before its end."""

    batch_rows: int | None = None
    epochs: int | None = None
    """With `privacy.noise_multiplier`, the passes of DP-SGD that the node can expect, if they are known."""


class TrainPrivately(PrivateTask):
    """Train from `weights` by DP-SGD, and upload the change, as `update`, with a Budget."""

    blueprint: Blueprint
    recipe: Recipe
    expected_rounds: float = Field(gt=0)
    """How many rounds the first plan gives a node."""
    expected_steps: int | None = Field(ge=1)
    """The steps of each, where the optimizer chooses them. With the rounds, they fix the noise."""


class Budget(Section):
    noise_multiplier: float = Field(gt=0)
    is_spent: bool
    """True if the node can afford no further step."""


class UploadRows(Task):
    """Upload encoded rows, as `x` and `y`. The tensor `quantiles` is the survey's."""

    source: Source
    encoding: Encoding
    most_rows: int = Field(ge=1)
    """Of one node, so that the cloud can hold them all."""

    @property
    def level(self) -> Level:
        return self.source


class Distil(Task):
    """Train a student with the help of `teacher`, keep it, and answer with its Score."""

    method: str
    teacher: Blueprint
    upload: UploadRows
    """How the teacher's rows were made. The tensor `quantiles` is sent again too."""
    fine_tune: bool
    """Distil on the node's synthetic rows for half of the steps, then train on its real ones."""

    @property
    def level(self) -> Level:
        return "updates" if self.fine_tune else "private"


class Vote(Task):
    """Answer with the Score of a majority vote of the node's own models and the global one, `weights`."""

    own_methods: tuple[str, ...]
    global_method: str
    blueprint: Blueprint
