"""The base of every settings section and wire message."""

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """Immutable; refuses unknown keys, NaN and infinity. Attribute docstrings become descriptions."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )
