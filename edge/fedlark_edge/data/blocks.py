"""The rows of a delimited file as columns, parsed in blocks of lines side by side."""

import io
import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from itertools import islice
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from fedlark_core.errors import FedlarkError
from fedlark_edge.data import cells
from fedlark_edge.data.frame import Cells, cells_of, concatenated
from fedlark_edge.data.layout import Layout

MAX_LINE_BYTES = 1_000_000
BLOCK_BYTES = 2**20
_COLUMNS_A_BLOCK = 128
"""A wider table is parsed in several blocks at once, since each column costs some time in each parse."""
_MOST_THREADS = 8
_MISSING = sorted({spelling for word in cells.MISSING for spelling in (word, word.upper())} | {"NaN"})
_PLAIN_NUMBER = re.compile(r"[+-]?(?:\d{1,15}(?:[.,]\d*)?|[.,]\d+)(?:[eE][+-]?\d+)?|(-?\d{16,19})")


def line_start(content: bytes, end: int) -> int:
    """Of the line that reaches `end`."""
    newline = content.rfind(b"\n", 0, end)
    return max(newline, content.rfind(b"\r", newline + 1, end)) + 1


def quotes_in(content: bytes, start: int = 0, end: int | None = None) -> int:
    return content.count(b'"', start, end) if content.find(b'"', start, end) >= 0 else 0  # Finding is faster.


def _row_start(content: bytes) -> int:
    """Of the last row, whose quoted cells may span lines. A quote that stays open long is a stray."""
    start = last = line_start(content, len(content) - content.endswith(b"\r"))
    quotes = quotes_in(content, 0, start)
    while quotes % 2 and start > last // 2:
        start, end = line_start(content, content.rfind(b'"', 0, start)), start
        quotes -= quotes_in(content, start, end)
    return start if start > last // 2 else last


def read_blocks(stream: IO[bytes], head: bytes, source: str) -> Iterator[tuple[bytes, bool]]:
    """Whole rows, from `head` and then the stream, and whether they are the last. Those may end mid-row."""
    content, is_last = head, False
    while not is_last:
        more = stream.read(BLOCK_BYTES)
        is_last = len(more) < BLOCK_BYTES
        end = 0 if is_last or len(content) < BLOCK_BYTES // 2 else _row_start(content)
        if end:
            yield content[:end], False
        content = content[end:] + more
        if len(content) - line_start(content, len(content)) >= MAX_LINE_BYTES:
            raise FedlarkError(f"{source} has a line above the limit of {MAX_LINE_BYTES:,} bytes")
    yield content, True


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
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=4 * BLOCK_BYTES),
        pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(
            column_types=dict(zip(names, types, strict=True)),
            null_values=_MISSING,
            strings_can_be_null=True,
            decimal_point=decimal,
        ),
    )


def _regular_columns(block: bytes, layout: Layout, decimal: str, text: Collection[int]) -> list[Cells]:
    """By Arrow, which is the faster. It gives none unless the rows are all like the first."""
    if layout.spaced or quotes_in(block) % 2:
        return []
    types = tuple("string" if at in text else _arrow_type(layout, at) for at in range(len(layout.names)))
    try:
        table = pyarrow.csv.read_csv(pa.py_buffer(block), *_arrow_options(types, layout.separator, decimal))
    except pa.ArrowInvalid:
        return []
    if any(table[at].null_count for at in text):  # NA may be a name.
        return []
    typed = zip(table.columns, types, strict=True)
    return [pd.array(column, "str") if kind == "string" else column.to_numpy() for column, kind in typed]


def _any_columns(block: bytes, layout: Layout, decimal: str, text: Collection[int]) -> list[Cells]:
    positions = range(len(layout.names))
    missing: Any = {at: [""] if at in text else _MISSING for at in positions} if text else _MISSING
    full_row = layout.separator.join("0" * len(positions)) + "\n"  # pandas takes the width from the first.
    table = pd.read_csv(
        io.BytesIO(full_row.encode() + block),
        sep=layout.separator,
        decimal=decimal,
        header=None,
        skip_blank_lines=False,
        skipinitialspace=layout.spaced,
        keep_default_na=False,
        na_values=missing,
        dtype=dict.fromkeys(text, "str") or None,
        low_memory=False,
    )
    return [cells_of(series)[1:] for _, series in table.items()]


def _compact(column: Cells, holds_names: bool) -> Cells:
    """In the least memory that loses nothing: in a long file, fresh memory costs more time than parsing."""
    if holds_names:
        codes, names = pd.factorize(column)
        return pd.Categorical.from_codes(codes, pd.Index(names), validate=False)
    for dtype in (np.int8, np.float32) if column.dtype == np.float64 else ():
        with np.errstate(invalid="ignore", over="ignore"):
            if (column[:16].astype(dtype) == column[:16]).all() and (
                (own := column.astype(dtype)) == column
            ).all():
                return own
    return column


def _long_columns(
    blocks: Iterable[bytes],
    columns_of: Callable[[bytes], list[Cells]],
    text: Collection[int],
    parts: list[list[Cells]],
) -> list[Cells]:
    """Only a few blocks are in memory at a time. `parts` gains their columns in order."""

    def compact_columns(block: bytes) -> list[Cells]:
        return [_compact(column, at in text) for at, column in enumerate(columns_of(block))]

    count, waiting = min(pa.cpu_count(), _MOST_THREADS), deque[Future[list[Cells]]]()
    with ThreadPoolExecutor(count) as threads:
        for block in blocks:
            waiting.append(threads.submit(compact_columns, block))
            if len(waiting) > 2 * count:
                parts.append(waiting.popleft().result())
        parts += (future.result() for future in waiting)
        return list(threads.map(concatenated, zip(*parts, strict=True)))


def parse(
    blocks: Iterator[bytes], is_long: bool, layout: Layout, decimal: str, text: Collection[int], source: str
) -> list[Cells]:
    """A column for each of the layout's names. Those at the positions `text` are not read as numbers."""

    def columns_of(block: bytes) -> list[Cells]:
        return _regular_columns(block, layout, decimal, text) or _any_columns(block, layout, decimal, text)

    parts: list[list[Cells]] = []
    count, filled = 1 + len(layout.names) // _COLUMNS_A_BLOCK, filter(None, blocks)
    joined = iter(lambda: b"".join(islice(filled, count)), b"")
    try:
        return _long_columns(joined, columns_of, text, parts) if is_long else columns_of(*blocks)
    except pd.errors.ParserError as error:
        before = layout.header_record + sum(len(part[0]) for part in parts)
        cause = " ".join(str(error).split("C error:")[-1].split())
        cause = re.sub(
            r"(line|row) (\d+)", lambda at: f"line {before + int(at[2]) + (at[1] == 'row')}", cause
        )
        raise FedlarkError(f"cannot read {source}: {cause}") from error
