"""Reads the cells that a link model needs from one live row."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from fedlark_core import gaps
from fedlark_core.config.data import fold
from fedlark_core.errors import FedlarkError
from fedlark_edge.link.spec import Column

_folded = lru_cache(1024)(fold)


def cells_of(row: Mapping[str, Any], columns: Sequence[Column]) -> list[float]:
    """Case and extra columns do not matter. None, NaN, a blank and a logger's mark for no reading are NaN."""
    for column in columns:
        if column.name not in row:
            row = {_folded(str(name)): cell for name, cell in row.items()}
            break
    return [_number(row, column) for column in columns]


def _number(row: Mapping[str, Any], column: Column) -> float:
    if column.name not in row and not column.is_optional:
        raise FedlarkError(f"the row lacks the column {column.name!r}: give None if it is missing")
    cell = row.get(column.name)
    if cell is None or (isinstance(cell, str) and not cell.strip()):
        return math.nan
    try:
        number = float(cell)
    except (TypeError, ValueError):
        raise FedlarkError(f"the column {column.name!r} needs a bare number, not {cell!r}") from None
    return math.nan if gaps.is_gap(number, column.name) else number
