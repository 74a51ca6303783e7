"""A model's inputs: what one example is, and how rows are read from a table that may be a lazy view."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedlark_core.arrays import Ints


class ExampleType(NamedTuple):
    shape: tuple[int, ...]
    is_complex: bool = False

    @property
    def floats(self) -> int:
        return math.prod(self.shape) * (1 + self.is_complex)

    @property
    def dtype(self) -> type[np.number[Any]]:
        return np.complex64 if self.is_complex else np.float32

    @property
    def is_flat(self) -> bool:
        return len(self.shape) == 1 and not self.is_complex

    def flat(self, rows: NDArray[Any]) -> NDArray[np.float32]:
        """(rows, floats), as the built-in models read them: any real parts, then the imaginary ones."""
        parts = np.stack([rows.real, rows.imag], 1) if self.is_complex else rows
        return parts.reshape(len(rows), self.floats)

    def __str__(self) -> str:
        size = f"{self.shape[0]} columns" if len(self.shape) == 1 else f"shape {self.shape}"
        return f"{'complex ' * self.is_complex}rows of {size}"


def is_in_memory(table: NDArray[Any]) -> bool:
    """False for a view, such as sliding windows over a log, whose copy could dwarf its source."""
    return type(table) is np.ndarray and table.flags.c_contiguous


def rows_of(table: NDArray[Any], numbers: Ints) -> NDArray[Any]:
    """`take` is the quicker, but it would first copy a view whole."""
    return table.take(numbers, axis=0) if is_in_memory(table) else table[numbers]
