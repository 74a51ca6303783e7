"""What the user says about a fleet's links."""

from typing import Self

from pydantic import Field, model_validator

from fedlark_core.config.data import Name
from fedlark_core.config.mcs_tables import DEFAULT_TABLE, mcs_table
from fedlark_core.config.section import Section
from fedlark_core.errors import FedlarkError

LINK_METHOD = "link"
LEAST_TARGET, MOST_TARGET = 0.001, 0.5


class LinkSettings(Section):
    mcs_column: Name = "mcs"
    """The sent MCS's column."""
    feedback_delay: int = Field(default=4, ge=0, le=1000)
    """An outcome is known this many rows later. 0 means 1."""
    target: float = Field(default=0.1, ge=LEAST_TARGET, le=MOST_TARGET)
    """The error rate to hold."""
    table: str | dict[int, float] | dict[int, tuple[float, float]] = DEFAULT_TABLE
    """`nr-64qam`, `nr-256qam`, `nr-low-se`, `nr-1024qam`, `lte-downlink` or `lte-uplink`; or each MCS's bits
    a symbol; or its `[rate, SINR]`, with the dB at which half its frames fail."""

    @model_validator(mode="after")
    def _table_is_sound(self) -> Self:
        try:
            mcs_table(self.table)
        except FedlarkError as error:
            raise ValueError(str(error)) from None
        return self
