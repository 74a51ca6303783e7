"""One node's labelled rows, before any scaling or encoding."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from fedlark_core.arrays import Bools, Float32s, Ints
from fedlark_core.errors import FedlarkError
from fedlark_core.units import factor

BINARY_CLASSES = ("0", "1")


@dataclass(frozen=True, eq=False)
class Rows:
    values: Float32s
    """Shape (rows, columns). NaN is a missing cell; a text column holds codes into `categories[column]`."""
    columns: tuple[str, ...]
    labels: Ints
    """Indices into `classes`."""
    classes: tuple[str, ...]
    """This node's classes. Always `BINARY_CLASSES` for an error label, even if one never occurs."""
    categories: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    bounds: tuple[float, float] | None = None
    """The public range of every column, as images have."""
    units: Mapping[str, str] = field(default_factory=dict)
    """For the columns whose cells were written with one, as in `5 MHz`: a key of `UNITS`."""

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: slice | Ints | Bools) -> "Rows":
        return replace(self, values=self.values[index], labels=self.labels[index])

    def cells(self, column: str, unit: str | None = None) -> Float32s:
        """One column, in `unit` if the cells name theirs. A column that the node lacks is all missing."""
        if column not in self.columns:
            return np.full(len(self), np.nan, np.float32)
        cells, own_unit = self.values[:, self.columns.index(column)], self.units.get(column, unit)
        if unit is None or own_unit is None or own_unit == unit:
            return cells
        if (size := factor(own_unit, unit)) is None:
            raise FedlarkError(f"the column {column!r} is in {own_unit}, and the model needs {unit}")
        return (cells * np.float64(size)).astype(np.float32)

    def digest(self) -> str:
        """A SHA-256 of the content, which changes with any cell, label or name."""
        names = [self.columns, self.classes, sorted(self.categories.items()), self.bounds, len(self)]
        digest = hashlib.sha256(json.dumps([*names, *sorted(self.units.items())]).encode())
        digest.update(np.ascontiguousarray(self.values, dtype="<f4").ravel().data)
        digest.update(np.ascontiguousarray(self.labels, dtype="<i8").data)
        return digest.hexdigest()
