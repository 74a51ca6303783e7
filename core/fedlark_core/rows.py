"""One node's labelled rows, before any scaling or encoding."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fedlark_core.arrays import Bools, Float32s, Ints
from fedlark_core.config.data import MAX_ROWS
from fedlark_core.errors import FedlarkError
from fedlark_core.forms import PLAIN, Form
from fedlark_core.units import factor

BINARY_CLASSES = ("0", "1")


@dataclass(frozen=True, eq=False)
class Rows:
    values: Float32s
    """Shape (rows, columns). NaN is a missing cell; a text column holds codes into `categories[column]`.

    Of a `form.array` they have its shape and type, and `columns` are its channels.
    """
    columns: tuple[str, ...]
    labels: NDArray[Any]
    """For each example, an index into `classes`; or, for regression, a row of float32 targets."""
    classes: tuple[str, ...]
    """This node's classes. Always `BINARY_CLASSES` for an error label, even if one never occurs."""
    categories: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    bounds: tuple[float, float] | None = None
    """The public range of every column, as images have."""
    units: Mapping[str, str] = field(default_factory=dict)
    """For the columns whose cells were written with one, as in `5 MHz`: a key of `UNITS`."""
    form: Form = PLAIN
    written: tuple[str, ...] = ()
    """The columns in the order of the table's header."""
    ends: Ints | None = None
    """Once a log is cut into windows: each one's latest row in `values`."""

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: slice | Ints | Bools) -> "Rows":
        if self.ends is not None:
            return self.changed(ends=self.ends[index], labels=self.labels[index])
        return self.changed(values=self.values[index], labels=self.labels[index])

    def changed(self, **fields: Any) -> Self:
        """As `dataclasses.replace`, which takes longer than slicing a small node's arrays."""
        rows = object.__new__(type(self))
        vars(rows).update(vars(self), **fields)
        return rows

    @property
    def is_labelled(self) -> Bools:
        return np.asarray(~np.isnan(self.labels).any(axis=1) if self.form.targets else self.labels >= 0)

    def as_windows(self) -> "Rows":
        """Of a log's rows, labelled or not: the windows that lie wholly among them and have a label."""
        assert self.form.window is not None
        history, horizon = self.form.window.history, self.form.window.horizon
        ends = np.flatnonzero(self.is_labelled[history - 1 + horizon :]) + history - 1
        return self.changed(ends=ends, labels=self.labels[ends + horizon])

    def latest_targets(self) -> Float32s:
        """(windows, targets): the last known value of each within the window, or NaN."""
        assert self.form.window is not None and self.ends is not None
        past = np.column_stack([self.column(name) for name in self.form.targets])
        rows = np.arange(len(past))[:, None]
        known_at = np.maximum.accumulate(np.where(np.isnan(past), -MAX_ROWS, rows), axis=0)[self.ends]
        is_within = known_at > self.ends[:, None] - self.form.window.history
        return np.where(
            is_within, np.take_along_axis(past, np.maximum(known_at, 0), axis=0), np.float32("nan")
        )

    def cells(self, column: str, unit: str | None = None) -> Float32s:
        """One cell for each example, of a column or of one of `form.target_columns`, to take statistics of.

        A window gives its latest row's, and a forecast's target its change since then.
        """
        form = self.form
        if form.targets and column in form.target_columns:
            index = form.target_columns.index(column)
            if form.target_array:
                return form.target_array.sample(self.labels, index)
            return np.asarray(self.labels - self.latest_targets() if form.forecasts else self.labels)[
                :, index
            ]
        if form.array and column in self.columns:
            return form.array.sample(self.values, self.columns.index(column))
        cells = self.column(column, unit)
        return cells if self.ends is None else cells[self.ends]

    def column(self, column: str, unit: str | None = None) -> Float32s:
        """Of `values`, in `unit` if the cells name theirs. A column that the node lacks is all missing."""
        if column not in self.columns or self.form.array:
            return np.full(len(self.values), np.nan, np.float32)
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
        digest.update(self.form.model_dump_json().encode() if self.form != PLAIN else b"")
        kind = "<c8" if self.values.dtype.kind == "c" else "<f4"
        digest.update(np.ascontiguousarray(self.values, kind).ravel().data)
        digest.update(np.ascontiguousarray(self.labels, "<f4" if self.form.targets else "<i8").ravel().data)
        return digest.hexdigest()
