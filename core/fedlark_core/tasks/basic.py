"""The tasks that the cloud asks by itself. Their node side is `fedlark_edge.handlers`."""

import math
import struct
from collections.abc import Iterable
from typing import ClassVar, Self

import numpy as np
from pydantic import field_validator

from fedlark_core.arrays import Float32s, Floats
from fedlark_core.config.model import Recipe
from fedlark_core.config.privacy import PrivacyConfig
from fedlark_core.config.radio import RadioConfig
from fedlark_core.config.section import Section
from fedlark_core.learning.trained_model import TrainedModel
from fedlark_core.results import HeldOut, NodeSummary, Score
from fedlark_core.tasks import Task
from fedlark_core.wire.records import Record

_NOWHERE = struct.pack("<2d", math.nan, math.nan)
_SMALL_MODEL_WEIGHTS = 2**14


class Describe(Task[NodeSummary]):
    replies_with, needs = NodeSummary, "private"


class ChannelReport(Section, ser_json_bytes="base64", val_json_bytes="base64"):
    """Reports are charged, so one is bare doubles: the two gains, then x and y if they may leave."""

    csi: bytes

    @classmethod
    def of(cls, gain_bs: float, gain_uav: float, position_m: tuple[float, float] | None) -> Self:
        values = gain_bs, gain_uav, *(position_m or ())
        return cls(csi=struct.pack(f"<{len(values)}d", *values))

    @field_validator("csi")
    @classmethod
    def _sound(cls, csi: bytes) -> bytes:
        values = struct.unpack(f"<{len(csi) // 8}d", csi) if len(csi) in (16, 32) else (math.nan,) * 2
        if not (0 <= values[0] <= 1 and 0 <= values[1] <= 1 and all(map(math.isfinite, values))):
            raise ValueError("it is not two gains from 0 to 1 and, perhaps, a position")
        return csi


def read_reports(reports: Iterable[ChannelReport]) -> Floats:
    """(nodes, 4), with NaN for a position that is not given."""
    return np.frombuffer(b"".join((report.csi + _NOWHERE)[:32] for report in reports), "<f8").reshape(-1, 4)


class ReportChannel(Task[ChannelReport]):
    replies_with, needs, batch_nodes = ChannelReport, "private", 512

    time_s: float
    """On the modelled clock."""
    radio: RadioConfig


class Update(Record):
    summed: ClassVar[str] = "update"
    """The vector that may be masked and added over nodes, which lowers level `updates` to `sums`."""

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

    def nodes_at_once(self) -> int:
        """Only nodes of like size step together, so a small model gains from a wider choice of them."""
        return self.batch_nodes * (4 if 0 < self.model.weights.size <= _SMALL_MODEL_WEIGHTS else 1)


class Fits(Record):
    fit: Float32s
    """(models, 2): the loss and accuracy of each on the training rows."""


class MeasureFit(Task[Fits]):
    """Of the model or, with `mixes`, of each candidate `weights + mixes[i] @ directions`."""

    replies_with = Fits
    # The losses of many candidates amount to a gradient.
    needs = staticmethod(lambda task: "sums" if task.mixes is None else "updates")

    model: TrainedModel
    mixes: Float32s | None = None
    directions: Float32s | None = None


class Evaluate(Task[Score]):
    replies_with, needs = Score, "private"

    model: TrainedModel
    privacy: PrivacyConfig


class ScoreExactly(Task[Score]):
    """For a curve: nothing is kept, and no privacy budget is spent."""

    replies_with, needs = Score, "sums"

    model: TrainedModel


class ScoreHeldOut(Task[HeldOut]):
    """Any one node can answer, since its agent has the rows that no node holds."""

    replies_with, needs = HeldOut, "sums"

    model: TrainedModel
    pictures: bool
