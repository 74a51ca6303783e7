"""A model with all that it needs to read rows, and its stored form."""

import json
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from fedlark_core import codec
from fedlark_core.arrays import Float32s
from fedlark_core.config.model import ModelSpec
from fedlark_core.config.section import Section
from fedlark_core.encoding import Encoding
from fedlark_core.errors import FedlarkError

if TYPE_CHECKING:
    from fedlark_core.models.architecture import Architecture

FORMAT = 2
"""Format 1 is the same, less some optional keys of the encoding."""


class Blueprint(Section):
    """A model less its weights."""

    spec: ModelSpec
    encoding: Encoding

    @property
    def architecture(self) -> "Architecture":
        from fedlark_core.models.architecture import architecture  # imports torch

        return architecture(self.spec, self.encoding.inputs, len(self.encoding.classes))


@dataclass(frozen=True)
class TrainedModel:
    blueprint: Blueprint
    weights: Float32s

    def with_weights(self, weights: Float32s) -> "TrainedModel":
        return replace(self, weights=weights)

    def to_bytes(self) -> bytes:
        """A safetensors file: the flat `weights`, and a JSON `description` as bytes."""
        description = json.dumps({"format": FORMAT, **self.blueprint.model_dump(mode="json")})
        return codec.encode(
            {"weights": self.weights, "description": np.frombuffer(description.encode(), np.uint8)}
        )

    @classmethod
    def from_bytes(cls, blob: bytes) -> "TrainedModel":
        tensors = codec.decode(blob)
        if tensors.keys() != {"weights", "description"}:
            raise FedlarkError("this safetensors file is not a fedlark model")
        description = json.loads(tensors["description"].tobytes())
        if (found := description.pop("format")) not in range(1, FORMAT + 1):
            raise FedlarkError(
                f"the model has format {found} and this fedlark reads {FORMAT}: upgrade fedlark"
            )
        return cls(Blueprint.model_validate(description), tensors["weights"])
