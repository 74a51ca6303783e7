"""The tasks that the cloud asks by itself. Their node side is `fedlark_edge.handlers`."""

from typing import Annotated

from pydantic import Field

from fedlark_core.arrays import Float32s
from fedlark_core.config.model import Recipe
from fedlark_core.config.privacy import PrivacyConfig
from fedlark_core.config.radio import RadioConfig
from fedlark_core.config.section import Section
from fedlark_core.learning.trained_model import TrainedModel
from fedlark_core.results import HeldOut, NodeSummary, Score
from fedlark_core.tasks import Task
from fedlark_core.wire.records import Record

Gain = Annotated[float, Field(ge=0, le=1)]


class Describe(Task[NodeSummary]):
    replies_with, needs = NodeSummary, "private"


class ChannelReport(Section):
    gain_bs: Gain
    gain_uav: Gain
    position_m: tuple[float, float] | None = None


class ReportChannel(Task[ChannelReport]):
    replies_with, needs = ChannelReport, "private"

    time_s: float
    """On the modelled clock."""
    radio: RadioConfig


class Update(Record):
    update: Float32s
    """The change to the weights."""
    monitor: Float32s | None = None
    """The validation loss and accuracy of the model as it was sent."""


class Train(Task[Update]):
    """Train the model for the planned steps."""

    replies_with = Update

    model: TrainedModel
    recipe: Recipe
    monitor: bool
    correction: Float32s | None = None
    """Added to each gradient."""


class Fits(Record):
    fit: Float32s
    """(models, 2): the loss and accuracy of each on the training rows."""


class MeasureFit(Task[Fits]):
    """Of the model or, with `mixes`, of each candidate `weights + mixes[i] @ directions`."""

    replies_with = Fits

    model: TrainedModel
    mixes: Float32s | None = None
    directions: Float32s | None = None


class Evaluate(Task[Score]):
    replies_with, needs = Score, "private"

    model: TrainedModel
    privacy: PrivacyConfig


class ScoreHeldOut(Task[HeldOut]):
    """Any one node can answer, since its agent has the rows that no node holds."""

    replies_with = HeldOut

    model: TrainedModel
    pictures: bool
