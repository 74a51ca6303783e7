"""The tasks with which the cloud learns how to encode the nodes' columns."""

from typing import Annotated

from pydantic import AfterValidator, Field

from fedlark_core.config.data import MAX_CATEGORIES, MAX_CLASSES, MAX_COLUMNS
from fedlark_core.config.privacy import Level
from fedlark_core.config.section import Section
from fedlark_core.tasks import PrivateTask, Task
from fedlark_core.units import UNITS

PUBLIC_CLASSES = tuple("0123456789")
"""Class names that reveal nothing by existing. Every node counts them, so even small nodes add up."""
MOST_NAMES = max(MAX_CLASSES, MAX_CATEGORIES) + len(PUBLIC_CLASSES)

_NameCounts = Annotated[dict[Annotated[str, Field(max_length=1000)], float], Field(max_length=MOST_NAMES)]


def _known(unit: str) -> str:
    if unit not in UNITS:
        raise ValueError("the unit is unknown")
    return unit


Unit = Annotated[str, AfterValidator(_known)]


class ReadHeader(PrivateTask):
    """Answer with a Header, which is taken to be public."""


class Header(Section):
    columns: tuple[str, ...] = Field(min_length=1, max_length=MAX_COLUMNS)
    text: tuple[str, ...] = Field(max_length=MAX_COLUMNS)
    text_label: bool
    bounds: tuple[float, float] | None = None
    units: dict[str, Unit] = Field(default_factory=dict, max_length=MAX_COLUMNS)


class Count(Task):
    """One pass over a node's training rows."""

    columns: tuple[str, ...]
    """The columns to count. All cells are missing in one that the node lacks."""
    units: dict[str, str]
    budget_share: float | None = Field(ge=1e-3, le=1)
    """This pass's share of the survey's privacy budget. Unset, the counts are exact."""

    @property
    def level(self) -> Level:
        return "updates" if self.budget_share is None else "private"


class CountNames(Count):
    """Answer with the Names in the labels and in these text columns."""


class CountValues(Count):
    """Upload `counts`: for each column, its cells between each two of its edges, then its missing cells.

    The tensors `edges` and `lengths` hold all the columns' edges, end to end, and how many each has.
    """


class Counted(Section):
    noise: float = Field(ge=0, le=1e9)
    """The deviation of the noise on each count."""


class Names(Counted):
    classes: _NameCounts
    categories: dict[str, _NameCounts] = Field(max_length=MAX_COLUMNS)
