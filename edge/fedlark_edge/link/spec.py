"""All that a link model needs beside its weights."""

import math
from typing import Self

from pydantic import Field, PositiveFloat, ValidationError

from fedlark_core.config.mcs_tables import McsTable
from fedlark_core.config.section import Section
from fedlark_core.errors import FedlarkError
from fedlark_core.learning.trained_model import TrainedModel
from fedlark_edge.link.tracker import BROAD_DB, UNKNOWN_BIAS_DB2

FORMAT = 1
LEAST_RATIO = 1e-3
"""A ratio of zero reads as this, since it has no value in dB."""


class Column(Section):
    """How one column of the log is read. The moments are of the values as read."""

    name: str
    is_ratio: bool
    """It is read in dB."""
    is_optional: bool
    """Some nodes' logs lack it."""
    mean: float
    spread: PositiveFloat
    """The standard deviation over the fleet."""
    swing: PositiveFloat
    """The standard deviation within a node."""

    def read(self, cell: float) -> float:
        return 10 * math.log10(max(cell, LEAST_RATIO)) if self.is_ratio else cell


class LinkSpec(Section):
    format: int = FORMAT
    table: McsTable
    proven_mcs: int
    """The lowest that got through in the logs."""
    feedback_delay: int = Field(ge=1)
    target: float = Field(gt=0, lt=1)
    report: Column | None
    """The column that says most about the SINR. Without one, outcomes alone are the guide."""
    usual_db: float
    db_per_unit: float
    """The reported SINR is `usual_db + db_per_unit * (the report - its mean)`."""
    spread_db: PositiveFloat = BROAD_DB
    bias_db: float = 0.0
    bias_variance: PositiveFloat = UNKNOWN_BIAS_DB2
    """These three start a new link's `Tracker`."""
    others: tuple[Column, ...] = ()
    """Further columns that help to foresee errors."""
    hidden: tuple[int, ...] = (32, 32)
    error_cost: PositiveFloat = 1.0
    """What an error costs a new link, as a share of the table's highest rate. See `pricing`."""

    @classmethod
    def of(cls, model: TrainedModel) -> Self:
        if not (said := model.blueprint.controller):
            raise FedlarkError("this is no link model: train one with `fedlark run link`")
        if said.get("format") != FORMAT:
            raise FedlarkError(f"the link model has format {said.get('format')}: upgrade fedlark")
        try:
            return cls.model_validate(said)
        except ValidationError:
            raise FedlarkError("the link model's description is damaged") from None

    def report_db(self, cell: float) -> float:
        report = self.report
        return self.usual_db + (self.db_per_unit * (report.read(cell) - report.mean) if report else 0)

    @property
    def columns(self) -> tuple[Column, ...]:
        return (self.report, *self.others) if self.report else self.others
