"""The rows of a delimited file as columns: Arrow is the faster on a short file, and pandas takes any."""

import io
import re
import warnings
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from fedlark_edge.data import cells
from fedlark_edge.data.frame import Cells, cells_of
from fedlark_edge.data.layout import Layout

SHORT_BYTES = 2**21
_MISSING = sorted({spelling for word in cells.MISSING for spelling in (word, word.upper())} | {"NaN"})
_PLAIN_NUMBER = re.compile(r"[+-]?(?:\d{1,15}(?:[.,]\d*)?|[.,]\d+)(?:[eE][+-]?\d+)?|(-?\d{16,19})")


def _arrow_type(layout: Layout, index: int) -> str:
    """From the column's first cell. A whole number that a float would round stays whole."""
    for record in layout.sample:
        if index < len(record) and record[index] not in _MISSING:
            number = _PLAIN_NUMBER.fullmatch(record[index])
            return "string" if not number else "int64" if number[1] else "float64"
    return "float64"


@lru_cache(64)
def _arrow_options(types: tuple[str, ...], separator: str, decimal: str) -> Any:
    names = list(map(str, range(len(types))))
    return (
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=2 * SHORT_BYTES),
        pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(
            column_types=dict(zip(names, types, strict=True)),
            null_values=_MISSING,
            strings_can_be_null=True,
            decimal_point=decimal,
        ),
    )


def regular_columns(content: bytes, layout: Layout, decimal: str, text: Collection[int]) -> list[Cells]:
    """It gives none unless the rows are all like the first."""
    if layout.spaced or (b'"' in content and content.count(b'"') % 2):
        return []
    types = tuple("string" if at in text else _arrow_type(layout, at) for at in range(len(layout.names)))
    rows = pa.py_buffer(content)[layout.header_bytes :]
    try:
        table = pyarrow.csv.read_csv(rows, *_arrow_options(types, layout.separator, decimal))
    except pa.ArrowInvalid:
        return []
    if any(table[at].null_count for at in text):  # NA may be a name.
        return []
    typed = zip(table.columns, types, strict=True)
    return [pd.array(column, "str") if kind == "string" else column.to_numpy() for column, kind in typed]


def _name_dtype(layout: Layout, index: int) -> str:
    """Categories are the faster, but of a column of numbers pandas would make 7 of 007 and 1.1 of 1.10."""
    sample = [cells.plain(record[index]) for record in layout.sample if index < len(record)]
    return (
        "category"
        if any(text not in cells.MISSING and not cells.is_number(text) for text in sample)
        else "str"
    )


def _any_columns(content: bytes | Path, layout: Layout, decimal: str, text: Collection[int]) -> list[Cells]:
    positions = list(range(len(layout.names)))
    missing: Any = {at: [""] if at in text else _MISSING for at in positions} if text else _MISSING
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        table = pd.read_csv(
            io.BytesIO(content) if isinstance(content, bytes) else content.absolute(),
            sep=layout.separator,
            decimal=decimal,
            header=None,
            names=positions,
            skiprows=layout.header_record + 1,
            skip_blank_lines=False,
            skipinitialspace=layout.spaced,
            lineterminator="\r" if layout.ends_in_return else None,  # Or an empty first cell is lost.
            keep_default_na=False,
            na_values=missing,
            dtype={at: _name_dtype(layout, at) for at in text} or None,
        )
    return [cells_of(series) for _, series in table.items()]


def parse(content: bytes | Path, layout: Layout, decimal: str, text: Collection[int]) -> list[Cells]:
    """A column for each of the layout's names. Those at the positions `text` are not read as numbers."""
    if isinstance(content, bytes) and len(content) <= SHORT_BYTES:
        return regular_columns(content, layout, decimal, text) or _any_columns(content, layout, decimal, text)
    return _any_columns(content, layout, decimal, text)
