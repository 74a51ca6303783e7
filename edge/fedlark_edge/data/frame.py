"""A table as the readers hold it. A DataFrame would take most of a small node's reading time."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fedlark_core.arrays import Bools, Ints
from fedlark_core.errors import FedlarkError

Cells = Any
"""One column: a numpy array, or a pandas array of text or dates. Text has the dtype kind "O"."""


@dataclass
class Frame:
    columns: dict[str, Cells]
    """By folded name. The arrays may be the user's own, so none is ever written to."""
    source: str = "the table"
    place: Callable[[int], str] | None = None
    """Where the row at a position came from, as "a.csv, line 7". By default, its number in the source."""
    units: dict[str, str] = field(default_factory=dict)
    """Of each numeric column that names one."""
    partly_bare: frozenset[str] = frozenset()
    """The columns in which only some cells name their unit."""
    dropped: int = 0
    """Lines that were not data, such as a row of totals."""
    sessions: Ints | None = None
    """A number for each row, which rises wherever the logger's clock may have started again."""

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def __contains__(self, column: object) -> bool:
        return column in self.columns

    def __getitem__(self, column: str) -> Cells:
        return self.columns[column]

    def take(self, rows: slice | Ints | Bools) -> "Frame":
        place_of, count = self.locator(), len(self)
        return replace(
            self,
            columns={column: cells[rows] for column, cells in self.columns.items()},
            place=lambda position: place_of(int(np.arange(count)[rows][position])),
            sessions=None if self.sessions is None else self.sessions[rows],
        )

    def locator(self) -> Callable[[int], str]:
        """`place`, or its default. It keeps no cell in memory."""
        return self.place or counted(self.source, "row", 1)

    def require(self, column: str, role: str, setting: str = "") -> None:
        if not self.columns:
            raise FedlarkError(f"{self.source} is empty")
        if column not in self:
            fix = f": set {setting}" if setting else ""
            raise FedlarkError(f"{self.source} has no {role} column {column!r}, only {self.listing()}{fix}")

    def listing(self) -> str:
        return ", ".join(map(repr, list(self.columns)[:20])) + ", ..." * (len(self.columns) > 20)

    def error(self, column: str, wrong: Any, cause: str) -> FedlarkError:
        """An error about the first cell of `column` for which the mask `wrong` holds."""
        position = int(np.argmax(wrong))
        cell = self[column][position]
        text = f"{cell:.15g}".replace("nan", "") if isinstance(cell, float | np.floating) else str(cell)[:60]
        return FedlarkError(f"{self.locator()(position)}: {text!r} in column {column!r} {cause}")

    def to_pandas(self) -> pd.DataFrame:
        """Less any arrays."""
        plain = {column: cells for column, cells in self.columns.items() if cells.ndim == 1}
        return pd.DataFrame(plain, index=pd.RangeIndex(len(self)))


class Stacked(NamedTuple):
    """Several nodes' tables of numbers, one below the other. Each would have been read just so by itself."""

    frame: Frame
    lengths: dict[str, int]


def counted(source: object, what: str, first: int) -> Callable[[int], str]:
    return lambda position: f"{source}, {what} {position + first}"


def cells_of(series: "pd.Series[Any]") -> Cells:
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        return series.to_numpy()
    if dtype.kind in "biuf":  # pandas' numbers with a mask of missing cells
        is_whole = dtype.kind != "f" and not series.hasnans
        return series.to_numpy() if is_whole else series.to_numpy(np.float64, na_value=np.nan)
    return series.astype(str).array if dtype.kind in "SU" else series.array
