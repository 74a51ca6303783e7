"""The one reader of delimited text, as loggers and spreadsheets save it."""

import csv
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedlark_core.errors import FedlarkError
from fedlark_edge.data import cells, parsers
from fedlark_edge.data.frame import Cells, Frame, counted
from fedlark_edge.data.layout import Layout, layout_of, split

_SUMMARY_WORDS = ("total", "totals", "grand total", "sum", "average", "mean")
_NO_DATA = re.compile(r"\s*(#.*|[-=_*`]*)\s*")
_MAX_LINE_BYTES = 1_000_000
_TAIL_BYTES = 2**16


def _last_line_start(content: bytes) -> int:
    newline = content.rfind(b"\n")
    return max(newline, content.rfind(b"\r", newline + 1)) + 1


def refuse_long_line(content: bytes, source: str) -> None:
    if len(content) - _last_line_start(content) >= _MAX_LINE_BYTES:
        raise FedlarkError(f"{source} has a line above the limit of {_MAX_LINE_BYTES:,} bytes")


def _is_cut_text(line: bytes) -> bool:
    """In a quoted cell or a character, or by a power cut, which leaves zeros."""
    is_open = line.count(b'"') % 2 and re.search(rb'(?:^|[,;|\t ])"(?:[^"]|"")*$', line)
    return bool(is_open) or b"\0" in line or line.decode(errors="ignore").encode() != line


def _whole_part(content: bytes, layout: Layout) -> bytes:
    """Editors save a last line with no line end, so it counts unless it shows that it is half-written.

    The line does if it has fewer cells than those before it. Its last cell does if that is only the
    beginning of a number, or of a word above it.
    """
    start = _last_line_start(content)
    if not layout.header_bytes <= start < len(content) or content.count(b'"', start) % 2:
        return content
    before = content[max(start - _TAIL_BYTES, 0) : start].decode(errors="ignore").splitlines()[1:]
    above = [record for record in split(before, layout.separator) if len(record) > 1]
    [last] = split([content[start:].decode()], layout.separator)
    if len(last) < min(map(len, above), default=sum(map(bool, layout.names))):
        return content[:start]
    cell, seen = last[-1], {record[len(last) - 1] for record in above if len(record) >= len(last)}
    if cell in seen or cells.is_number(cells.plain(cell)):
        return content
    is_begun = cells.is_number(cells.plain(cell + "0")) or any(whole.startswith(cell) for whole in seen)
    return content.removesuffix(cell.encode()) if is_begun else content


def _named(columns: list[Cells], layout: Layout, source: str) -> Frame:
    found, place = (
        list(zip(layout.names, columns, strict=True)),
        counted(source, "line", layout.header_record + 2),
    )
    # A first column with no name is the index that pandas and R write.
    for at, (name, column) in enumerate(found[1:], start=2):
        if not name and (filled := ~pd.isna(column)).any():
            raise FedlarkError(f"{place(int(filled.argmax()))}: cell {at} has no column name in the header")
    return Frame({name: column for name, column in found if name}, source, place)


def _without(frame: Frame, positions: Any) -> Frame:
    if not len(positions):
        return frame
    kept = np.ones(len(frame), dtype=bool)
    kept[positions] = False
    # Empty lines at the end are the usual case, and a slice copies nothing.
    return frame.take(slice(kept.sum()) if kept[: kept.sum()].all() else kept)


def _lone_cells(frame: Frame) -> dict[int, str]:
    """The first cell of each row that holds no other, by position."""
    first, *others = frame.columns.values()
    lone = np.flatnonzero(pd.isna(others[-1] if others else first))
    for column in others[:-1] if len(lone) else ():
        lone = lone[pd.isna(column[lone])]
    found = zip(lone.tolist(), first[lone].tolist(), strict=True)
    return {position: "" if cell != cell else str(cell) for position, cell in found}


def _footer_rows(frame: Frame, lone: dict[int, str]) -> range:
    """Last lines of words alone, under a first column of numbers or times."""
    start = end = len(frame)
    for position in range(end - 1, 0, -1):
        if position not in lone:
            break
        if lone[position].strip()[:1].isalpha() and not re.search(r"\d:\d\d:\d", lone[position]):
            start = position
    top = map(
        cells.plain, cells.first_cells(next(iter(frame.columns.values()))[:start]) if start < end else ()
    )
    has_numbers = any(re.search(r"^[+-]?\d|\d:\d\d", text) for text in top)
    return range(start if has_numbers else end, end)


def _remark_rows(frame: Frame) -> list[int]:
    """Positions of rows about the table: a repeated header, a last row of totals."""
    if not len(frame) or len(frame.columns) < 2:
        return []
    (first_name, first), (second_name, second) = list(frame.columns.items())[:2]
    if first.dtype.kind != "O":
        return []
    remarks = []
    if second.dtype.kind == "O":
        suspects = np.flatnonzero(pd.Series(first).astype(str).str.lower() == first_name).tolist()
        remarks = [at for at in suspects if cells.plain(second[at]) == second_name]
    if cells.plain(first[-1]).rstrip(":") in _SUMMARY_WORDS and (first == first[-1]).sum() == 1:
        remarks.append(len(frame) - 1)
    return remarks


def _data_rows(frame: Frame) -> Frame:
    """Leaves out blank rows and comments, and leaves out and counts the rows about the table."""
    lone = _lone_cells(frame)
    blank = {position for position, cell in lone.items() if _NO_DATA.fullmatch(cell)}
    footer = set(_footer_rows(frame, lone)) - blank
    frame = _without(frame, [*blank, *footer])
    remarks = _remark_rows(frame)
    frame = _without(frame, remarks)
    frame.dropped += len(footer) + len(remarks)
    return cells.without_units_row(frame)


def _ended(content: bytes, growing: bool) -> bytes:
    """Less a last line with no line end, if that may still grow or is no whole text."""
    start = _last_line_start(content)
    return content[:start] if growing or (start and _is_cut_text(content[start:])) else content


def read_table(
    content: bytes,
    source: str,
    decimal: str | None,
    text: Collection[str],
    growing: bool,
    whole: Path | None = None,
) -> Frame:
    """A UTF-8 table with the separator , ; | tab or space. `content` is the file, or the start of `whole`.

    A column of numbers is numeric however they are written; those named in `text` stay text.
    In a file that may be `growing`, a last line counts only once it is ended.
    """
    size, content = len(content), _ended(content, growing or bool(whole))
    try:
        layout = layout_of(content, source)
        if layout is None or not any(layout.names):
            return Frame({}, source)
        content = _whole_part(content, layout)
        mark = decimal or cells.shown_mark(layout.marked_numbers())
        decimal = mark or ("," if layout.separator == ";" else ".")
        # A parser would guess what 1.234 or 1,234 means here, so the cells are left to `cells.parse_numbers`.
        is_open = decimal == "," and (layout.separator == "," or (not mark and any(layout.marked_numbers())))
        as_text = {at for at, name in enumerate(layout.names) if is_open or name in text}
        columns = parsers.parse(whole or content, layout, "." if is_open else decimal, as_text)
    except (csv.Error, pd.errors.ParserError) as error:
        cause = " ".join(str(error).split("C error:")[-1].split())
        raise FedlarkError(f"cannot read {source}: {cause}") from error
    frame = _data_rows(_named(columns, layout, source))
    frame.dropped += not whole and len(content) < size and content.endswith((b"\n", b"\r"))
    return cells.parse_numbers(frame, mark, text, doubtful=".," if layout.separator == ";" else ",")
