"""The tasks that every run uses."""

from typing import Annotated

from pydantic import Field

from fedlark_core.config.model import Recipe
from fedlark_core.config.section import Section
from fedlark_core.tasks import PrivateTask, Task
from fedlark_core.trained_model import Blueprint

Gain = Annotated[float, Field(ge=0, le=1)]


class Describe(PrivateTask):
    """Read the node's rows and answer with a NodeSummary."""


class ReportChannel(PrivateTask):
    """Answer with a ChannelReport for this moment on the virtual clock."""

    time_s: float


class ChannelReport(Section):
    gain_bs: Gain
    gain_uav: Gain
    position_m: tuple[float, float] | None = None


class Train(Task):
    """Train from `weights` for the planned steps and upload the change, as `update`.

    A node's own tensors may hold a `correction`, which is added to each of its gradients.
    """

    blueprint: Blueprint
    recipe: Recipe
    monitor: bool
    """Also upload `monitor`: the validation loss and accuracy of `weights`."""


class TrainAlone(Task):
    """Train a fresh model on the node's own rows and scaling, keep it, and answer with its Score.

    It is above level `private`: one training row can change every prediction, so the score betrays it.
    """

    method: str


class Evaluate(PrivateTask):
    """Answer with the Score of the global model, `weights`."""

    method: str
    blueprint: Blueprint
