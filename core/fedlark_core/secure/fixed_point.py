"""How a vector becomes whole numbers whose sum over a group cannot overflow."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from fedlark_core.arrays import Float32s, Floats
from fedlark_core.config.privacy import MAX_GROUP
from fedlark_core.errors import FedlarkError
from fedlark_core.secure.masks import Words
from fedlark_core.wire.codecs import Codec, Packed

_WIDE_LIMIT = 2.0**30
_WIDE_SCALE = 2.0**20
"""With `MAX_GROUP` of 2^12, a sum of wide values stays within 2^62."""
_TRAILER = 2
"""Two counts: of the nodes, which shows whether all masks came off, and of those that were shortened."""


class Total(NamedTuple):
    values: Floats
    shortened: int
    """How many of the nodes' vectors were longer than the bound."""


class Masked(Codec):
    """Asks for a reply's vector under the masks of a secure sum.

    Its first `bounded` values are shortened to the norm `bound`, and take 32 bits each. The rest take 64.
    """

    feedback: bool = False
    size: int = Field(ge=1, le=2**28)
    bounded: int = Field(default=0, ge=0)
    bound: float = Field(default=1.0, gt=0, le=1e12)
    most_rows: int | None = Field(default=None, ge=1)
    """With it, a node weighs its vector by its training rows, as a share of this."""
    nodes: int = Field(default=MAX_GROUP, ge=1, le=MAX_GROUP)
    """The most that are summed."""
    session: int = 0

    @property
    def word_count(self) -> int:
        return self._pairs + self.size - self.bounded + _TRAILER

    @property
    def most_bytes(self) -> int:
        return 8 * self.word_count

    def pack(self, values: Float32s) -> Packed:
        raise FedlarkError("only a node's reply can be masked")

    def unpack(self, packed: Packed) -> Any:
        """The words, still masked."""
        if len(packed) != self.most_bytes:
            raise FedlarkError(f"its masked vector has {len(packed):,} bytes in place of {self.most_bytes:,}")
        return packed.view("<u8")

    def encode(self, values: NDArray[Any], rows: int) -> Words:
        if values.shape != (self.size,) or self.bounded > self.size:
            raise FedlarkError(f"its vector has shape {values.shape}, and the sum takes {self.size:,} values")
        if not np.isfinite(values).all():
            raise FedlarkError("its update holds NaN or infinity, as when the learning rate is too high")
        head, wide = np.split(values.astype(np.float64), [self.bounded])
        if np.abs(wide).max(initial=0) > _WIDE_LIMIT:
            raise FedlarkError(f"its vector holds a value beyond {_WIDE_LIMIT:.3g}, which no sum can take")
        weight, norm = min(rows / (self.most_rows or rows), 1), float(np.sqrt(head @ head))
        levels = np.zeros(2 * self._pairs, np.int64)
        levels[: self.bounded] = np.rint(head * (weight * self._most_level / max(norm, self.bound)))
        # Two values share a word. What the lower one borrows from the upper is given back in `decode`.
        paired = levels[: self._pairs] + (levels[self._pairs :] << 32)
        wide_levels = np.rint(wide * (weight * _WIDE_SCALE)).astype(np.int64)
        return np.concatenate([paired, wide_levels, [1, int(norm > self.bound)]]).view(np.uint64)

    def decode(self, words: Words, nodes: int) -> Total | None:
        """The weighted sum of so many vectors; None if honest nodes cannot have made these words."""
        paired, wide, (count, shortened) = np.split(words.view(np.int64), [self._pairs, -_TRAILER])
        lower = paired.astype(np.int32).astype(np.int64)
        head = np.concatenate([lower, (paired - lower) >> 32])[: self.bounded].astype(np.float64)
        longest = nodes * (self._most_level + np.sqrt(self.bounded))
        rest = wide / _WIDE_SCALE
        if count != nodes or not 0 <= shortened <= nodes or np.sqrt(head @ head) > longest:
            return None
        if np.abs(rest).max(initial=0) > nodes * _WIDE_LIMIT:
            return None
        values = np.concatenate([head * (self.bound / self._most_level), rest])
        return Total(values * (self.most_rows or 1), int(shortened))

    @property
    def _pairs(self) -> int:
        return (self.bounded + 1) // 2

    @property
    def _most_level(self) -> int:
        return (2**31 - 1) // self.nodes
