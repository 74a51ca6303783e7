"""Typed values with arrays in them, as a JSON document beside named tensors."""

import lzma
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, create_model
from pydantic_core import from_json, to_json

from fedlark_core.arrays import Tensors
from fedlark_core.learning.trained_model import Blueprint, TrainedModel
from fedlark_core.tensors import load_tensors, save_tensors

M = TypeVar("M", bound=BaseModel)
_DOCUMENT = "__document__"
_BLUEPRINT = "__blueprint__"
_PACKING = [{"id": lzma.FILTER_LZMA2, "preset": 1, "pb": 0, "lc": 4}]
_blueprint = lru_cache(maxsize=8)(Blueprint.model_validate_json)


class Record(BaseModel):
    """A pydantic model whose fields may also be arrays, models or other records."""

    model_config = ConfigDict(
        arbitrary_types_allowed=True,
        extra="forbid",
        allow_inf_nan=False,
        defer_build=True,
    )


class State(Record, allow_inf_nan=True, ser_json_inf_nan="constants"):
    """All that a method changes from round to round."""


def split(record: BaseModel, blueprints: list[str] | None = None) -> tuple[str, Tensors]:
    """Defaults are left out, so a field that a later version adds costs nothing until it is used.

    With `blueprints`, those of its models go to that list, and the document has their places in it.
    """
    tensors: Tensors = {}
    document = _document(record, "", tensors, blueprints)
    return to_json(document).decode() if document else "", tensors


def join(kind: type[M], text: str, tensors: Tensors, blueprints: Sequence[str] = ()) -> M:
    """Raises ValueError if they do not make such a record."""
    document = from_json(text) if text else {}
    try:
        for path, array in tensors.items():
            *parents, name = path.split(".")
            place = document
            for parent in parents:
                place = place[parent]
            if model := place.get(name):
                said = model[_BLUEPRINT]
                place[name] = TrainedModel(
                    _blueprint(blueprints[said] if isinstance(said, int) else said), array
                )
            else:
                place[name] = array
    except (AttributeError, LookupError, TypeError):
        raise ValueError(f"the tensor {path[:60]!r} has no place") from None
    return kind.model_validate(document)


def size_bytes(record: BaseModel) -> int:
    """As a reply."""
    text, tensors = split(record)
    return len(text.encode()) + len(save_tensors(tensors))


def order_bytes(task: BaseModel, with_blueprints: bool = False) -> int:
    """As a task with no codec."""
    blueprints: list[str] = []
    text, tensors = split(task, blueprints)
    context = context_of(tuple(blueprints)) if with_blueprints else b""
    return len(text.encode()) + len(save_tensors(tensors)) + len(context)


@lru_cache(maxsize=8)
def context_of(blueprints: tuple[str, ...]) -> bytes:
    """Blueprints are large and seldom change, so they travel compressed, and only to those that lack them."""
    return (
        lzma.compress("\n".join(blueprints).encode(), lzma.FORMAT_RAW, filters=_PACKING)
        if blueprints
        else b""
    )


@lru_cache(maxsize=8)
def read_context(context: bytes) -> list[str]:
    return lzma.decompress(context, lzma.FORMAT_RAW, filters=_PACKING).decode().split("\n") if context else []


def pack(record: BaseModel) -> bytes:
    text, tensors = split(record)
    return save_tensors({**tensors, _DOCUMENT: np.frombuffer(text.encode(), np.uint8)})


def unpack(kind: type[M], blob: bytes) -> M:
    tensors = load_tensors(blob)
    return join(kind, tensors.pop(_DOCUMENT).tobytes().decode(), tensors)


def _document(
    record: BaseModel, prefix: str, tensors: Tensors, blueprints: list[str] | None
) -> dict[str, Any]:
    document: dict[str, Any] = {}
    plain = set()
    for name, value in vars(record).items():
        if isinstance(value, np.ndarray):
            tensors[prefix + name] = value
        elif isinstance(value, TrainedModel):
            said = value.blueprint.text if blueprints is None else len(blueprints)
            tensors[prefix + name], document[name] = value.weights, {_BLUEPRINT: said}
            if blueprints is not None:
                blueprints.append(value.blueprint.text)
        elif isinstance(value, Record):
            document[name] = _document(value, f"{prefix}{name}.", tensors, blueprints)
        else:
            plain.add(name)
    return document | (record.model_dump(mode="json", include=plain, exclude_defaults=True) if plain else {})


@cache
def record_for(kind: Any) -> tuple[type[BaseModel], bool]:
    """The record that carries a value of this type, and whether it is only wrapped in it, as `value`."""
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        return kind, False
    return create_model("Value", __base__=Record, value=(kind, None if kind is type(None) else ...)), True
