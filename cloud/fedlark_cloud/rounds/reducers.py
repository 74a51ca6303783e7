"""The reducer seam: combining a round's updates into one, as they arrive."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np

from fedlark_core.arrays import Float32s, Floats

_NOTHING = np.zeros(1, np.float32)


class Reducer(ABC):
    needs_each: ClassVar[bool]
    """Whether it must see each node's values singly. If not, it holds only a sum."""

    @abstractmethod
    def add(self, node: str, values: Float32s) -> None: ...

    @abstractmethod
    def merge(self, other: Self) -> None:
        """Takes in what a reducer of the same settings got from other nodes."""

    @abstractmethod
    def result(self) -> Float32s:
        """With nothing added, a zero that changes nothing."""


@dataclass
class Mean(Reducer):
    """The sum is in double precision, so the order of arrival is lost in the final rounding."""

    needs_each = False
    weights: Mapping[str, int] | None = None
    total: Floats | None = None
    weight: int = 0

    def add(self, node: str, values: Float32s) -> None:
        weight = self.weights[node] if self.weights else 1
        self._take(values * np.float32(weight) if weight != 1 else values, weight)

    def merge(self, other: Self) -> None:
        if other.total is not None:
            self._take(other.total, other.weight)

    def result(self) -> Float32s:
        return _NOTHING if self.total is None else (self.total / self.weight).astype(np.float32)

    def _take(self, weighted: Float32s | Floats, weight: int) -> None:
        if self.total is None:
            self.total = np.zeros(weighted.shape)
        self.total += weighted
        self.weight += weight


@dataclass
class TrimmedMean(Reducer):
    """Weight by weight, less this share of the nodes at each end. A share of a half gives the median."""

    needs_each = True
    share: float
    values: list[Float32s] = field(default_factory=list)

    def add(self, node: str, values: Float32s) -> None:
        self.values.append(values)

    def merge(self, other: Self) -> None:
        self.values += other.values

    def result(self) -> Float32s:
        if not (count := len(self.values)):
            return _NOTHING
        cut = min(max(int(self.share * count), 1), (count - 1) // 2)
        ranked = np.stack(self.values)
        ranked.sort(axis=0)
        middle: Float32s = ranked[cut : count - cut].mean(axis=0)
        return middle
