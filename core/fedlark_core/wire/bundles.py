"""Many nodes' replies as one, which only the operator's own agents may send.

Tensors of one layout are stacked, and updates may be summed. Each node is charged as if it had replied alone.
"""

from typing import Self

import numpy as np

from fedlark_core.arrays import Floats, Ints, Tensors
from fedlark_core.config.section import Section
from fedlark_core.errors import FedlarkError
from fedlark_core.tensors import load_tensors, save_tensors
from fedlark_core.wire.records import State, join, split

SUMMED = "update"
"""The tensor that may be summed."""
_STACKED, _TEXT = "each/", "text"


class Summing(Section):
    """Which updates may be summed: those that the cloud would accept without comparing them with others."""

    size: int
    parameter_count: int
    longest: float
    """The largest norm of an update's parameters."""
    by_rows: bool
    """Each is weighted by its node's training rows."""


class Bundling(Section):
    """An order's leave to reply in bundles."""

    summing: Summing | None = None


class Bundle(State):
    """Its lists and arrays follow the reply's nodes. The stacked tensors travel beside it."""

    facts_json: list[str]
    rows: Ints
    flops: Floats
    epsilon: list[float | None]
    tensor_bytes: int
    """Of one node's reply, had it been sent alone."""
    total: Floats | None = None
    """The weighted sum of the updates, which are then not among the tensors."""
    weight: int = 0
    norms: Floats | None = None

    def to_bytes(self, stacked: Tensors) -> bytes:
        text, own = split(self)
        named = {_STACKED + name: values for name, values in stacked.items()}
        return save_tensors({**own, **named, _TEXT: np.frombuffer(text.encode(), np.uint8)})

    @classmethod
    def from_bytes(cls, blob: bytes, nodes: int) -> tuple[Self, Tensors]:
        own = load_tensors(blob)
        stacked = {name[len(_STACKED) :]: own.pop(name) for name in list(own) if name.startswith(_STACKED)}
        try:
            bundle = join(cls, own.pop(_TEXT).tobytes().decode(), own)
        except (KeyError, ValueError):
            raise FedlarkError("the bundle is malformed") from None
        vectors = [bundle.rows, bundle.flops, *([] if bundle.total is None else [bundle.norms])]
        shapes = [np.shape(each) for each in (*vectors, bundle.epsilon)]  # type: ignore[arg-type]
        if {(len(bundle.facts_json),), *shapes, *(each.shape[:1] for each in stacked.values())} != {(nodes,)}:
            raise FedlarkError("the bundle does not have one entry for each of its nodes")
        return bundle, stacked
