"""The codec seam: how a vector travels, up or down."""

import json
import math
import zlib
from abc import abstractmethod
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from fedlark_core.arrays import Float32s
from fedlark_core.config.section import Section
from fedlark_core.errors import FedlarkError

FORMAT = 1
Packed = NDArray[np.uint8]
_TOP_LEVEL = 127
_DEFLATE_OVERHEAD_BYTES = 24
_SEARCH_STEPS = 8
_WHOLE_MODEL_BITS = 4


CODECS: dict[str, type["Codec"]] = {}


class Codec(Section):
    """Its fields travel with the task, and its class name says which it is: both ends need the class."""

    feedback: bool = True
    """Nodes keep state for it: what it dropped of their last upload, or the model that it last brought."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        CODECS[cls.__name__] = cls

    @property
    @abstractmethod
    def most_bytes(self) -> int:
        """What a round is planned with."""

    @abstractmethod
    def pack(self, values: Float32s) -> Packed: ...

    @abstractmethod
    def unpack(self, packed: Packed) -> Float32s:
        """The bytes may be anything. Raises FedlarkError if they are not a packed vector."""

    def for_whole_model(self) -> Self:
        """For all of a model's change since its start, which goes to nodes that missed the last."""
        return self


class Quantizer(Codec):
    """Whole multiples of one step, deflated. The step is the finest whose output fits the budget.

    The bytes are a format byte, the step, the model's buffers as they are, then the deflated multiples.
    """

    size: int = Field(ge=1, le=2**28)
    parameter_count: int = Field(ge=1)
    """The rest are buffers, such as running variances, which rounding could make invalid."""
    bits: float = Field(gt=0, le=8)
    """The budget for each parameter, on average."""

    @property
    def most_bytes(self) -> int:
        return self._header_bytes + self._budget_bytes

    def for_whole_model(self) -> Self:
        return self.model_copy(update={"bits": max(self.bits, _WHOLE_MODEL_BITS)})

    def pack(self, values: Float32s) -> Packed:
        if not np.isfinite(values).all():
            raise FedlarkError("its update holds NaN or infinity: lower the learning rate")
        values, buffers = np.split(values, [self.parameter_count])
        largest = max(float(np.abs(values).max()), 1e-30)
        fine, coarse = largest / _TOP_LEVEL, 2.1 * largest  # at `coarse` every multiple is 0
        if len(levels := _deflate(values, fine)) <= self._budget_bytes:
            coarse = fine
        else:
            levels = b""
            for _ in range(_SEARCH_STEPS):
                if len(tried := _deflate(values, middle := math.sqrt(fine * coarse))) <= self._budget_bytes:
                    coarse, levels = middle, tried
                else:
                    fine = middle
        header = bytes([FORMAT]) + np.append(coarse, buffers).astype("<f4").tobytes()
        return np.frombuffer(header + (levels or _deflate(values, coarse)), np.uint8)

    def unpack(self, packed: Packed) -> Float32s:
        """Inflates no more than the model's size, whatever the bytes say."""
        if not self._header_bytes < len(packed) <= self.most_bytes:
            raise FedlarkError(f"its packed update has {len(packed):,} bytes, of {self.most_bytes:,} allowed")
        if packed[0] != FORMAT:
            raise FedlarkError(f"its update is packed in format {packed[0]}, and this fedlark reads {FORMAT}")
        floats = np.frombuffer(packed[1 : self._header_bytes].tobytes(), "<f4")
        inflater = zlib.decompressobj()
        try:
            levels = inflater.decompress(packed[self._header_bytes :].tobytes(), self.parameter_count + 1)
        except zlib.error as error:
            raise FedlarkError(f"its packed update is corrupt ({error})") from None
        if len(levels) != self.parameter_count or not inflater.eof or inflater.unused_data:
            raise FedlarkError(f"its packed update does not hold {self.parameter_count:,} weights")
        with np.errstate(over="ignore", invalid="ignore"):
            return np.concatenate([np.frombuffer(levels, np.int8) * floats[0], floats[1:]], dtype=np.float32)

    @property
    def _header_bytes(self) -> int:
        return 1 + 4 * (1 + self.size - self.parameter_count)

    @property
    def _budget_bytes(self) -> int:
        return math.ceil(self.bits * self.parameter_count / 8) + _DEFLATE_OVERHEAD_BYTES


def _deflate(values: Float32s, step: float) -> bytes:
    deflater = zlib.compressobj(strategy=zlib.Z_RLE)  # runs of zeros are the only repeats worth finding
    return deflater.compress(np.rint(values / np.float32(step)).astype(np.int8)) + deflater.flush()


class Change(NamedTuple):
    """Says that a model's tensor is its difference from weights that the node has. An empty one is none."""

    seed: int | None
    """That of the initial weights; None for those that the node last kept."""
    checksum: int
    """Of those weights."""
    keep: bool


class Packing(NamedTuple):
    """How an order's tensors, and its replies', travel: by name."""

    down: dict[str, Codec]
    up: dict[str, Codec]
    changes: dict[str, Change]

    @property
    def text(self) -> str:
        ways = [
            {
                name: [type(codec).__name__, codec.model_dump(exclude_defaults=True)]
                for name, codec in way.items()
            }
            for way in (self.down, self.up)
        ]
        return json.dumps([*ways, self.changes], separators=(",", ":")) if self.down or self.up else ""

    @classmethod
    def read(cls, text: str) -> "Packing":
        *ways, changes = json.loads(text or "[{}, {}, {}]")
        for kind in {kind for way in ways for kind, _ in way.values()} - CODECS.keys():
            raise FedlarkError(f"this agent has no codec {kind!r}: is a plugin missing on the edge?")
        down, up = ({name: CODECS[kind](**fields) for name, (kind, fields) in way.items()} for way in ways)
        return cls(down, up, {name: Change(*change) for name, change in changes.items()})
