"""Settings one by one, for the settings page and the dashboard's form."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from pydantic import BaseModel


class Leaf(NamedTuple):
    key: str
    value: Any
    meaning: str
    annotation: Any


def leaves(section: BaseModel, prefix: str = "") -> Iterator[Leaf]:
    for name, field in type(section).model_fields.items():
        value = getattr(section, name)
        if isinstance(value, BaseModel):
            yield from leaves(value, f"{prefix}{name}.")
        elif prefix + name != "unused":
            yield Leaf(prefix + name, value, " ".join((field.description or "").split()), field.annotation)
