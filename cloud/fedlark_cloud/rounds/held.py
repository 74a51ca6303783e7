"""What the nodes already hold of a method's model, so that only what is new is sent and charged."""

import zlib

import numpy as np
from numpy.typing import NDArray

from fedlark_core.arrays import Bools, Float32s, Ints
from fedlark_core.learning.trained_model import TrainedModel
from fedlark_core.wire.codecs import Change, Codec, Packed
from fedlark_core.wire.records import State


class Held(State):
    """Its masks follow the run's nodes. It is checkpointed with each round."""

    context: int = 0
    """A checksum of the blueprints that `told` have."""
    told: Bools
    weights: Float32s | None = None
    """As they were last sent through a codec."""
    holders: Bools

    @classmethod
    def of(cls, nodes: int) -> "Held":
        return cls(told=np.zeros(nodes, bool), holders=np.zeros(nodes, bool))

    def untold(self, context: bytes, nodes: Ints) -> NDArray[np.bool_]:
        """Which of these nodes must be sent the blueprints."""
        return ~self.told[nodes] if zlib.crc32(context) == self.context else np.ones(len(nodes), bool)

    def tell(self, context: bytes, nodes: Ints) -> None:
        if context and zlib.crc32(context) != self.context:
            self.context, self.told = zlib.crc32(context), np.zeros_like(self.told)
        self.told[nodes] |= bool(context)

    def delivered(self, model: TrainedModel) -> TrainedModel:
        return model if self.weights is None else model.with_weights(self.weights)

    def change(
        self, model: TrainedModel, codec: Codec, nodes: Ints, seed: int, keep: bool
    ) -> tuple[Change, Codec, Packed]:
        """The way to this model from what all of these nodes have: the last one sent, or else the first.

        What the codec drops is still part of the difference next time, which is error feedback.
        """
        if (
            self.weights is not None
            and self.weights.shape == model.weights.shape
            and self.holders[nodes].all()
        ):
            base, change = self.weights, Change(None, zlib.crc32(self.weights.data), keep)
        else:
            base, codec = model.blueprint.initial(seed).weights, codec.for_whole_model()
            change = Change(seed, zlib.crc32(base.data), keep)
        difference = model.weights - base
        packed = codec.pack(difference) if difference.any() else np.zeros(0, np.uint8)
        self.weights = base + codec.unpack(packed) if len(packed) else base
        self.holders = np.zeros_like(self.holders)
        return change, codec, packed
