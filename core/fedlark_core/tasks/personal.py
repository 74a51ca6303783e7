"""The tasks of the `personal` method."""

from typing import Annotated

from pydantic import Field

from fedlark_core.config.section import Section
from fedlark_core.encoding import Encoding
from fedlark_core.tasks import Task
from fedlark_core.trained_model import Blueprint

LEAST_REPEATS = 4
"""A node names a value only if this many different rows hold it, so a repeated row is not spelled out."""
MOST_COMMON_VALUES = 256


class CountCommonValues(Task):
    """Answer with the CommonValues of the training rows, in this encoding's numeric columns."""

    encoding: Encoding


class CommonValues(Section):
    counts: tuple[tuple[Annotated[int, Field(ge=0)], float, Annotated[int, Field(ge=1)]], ...] = Field(
        max_length=MOST_COMMON_VALUES
    )
    """(column number, value, different rows that hold it), commonest first."""


class Adapt(Task):
    """Adapt the shared model, `weights`, to the node's rows; keep the result and answer with its Score."""

    method: str
    blueprint: Blueprint
