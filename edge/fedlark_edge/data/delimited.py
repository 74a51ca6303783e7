"""The one reader of delimited text, as loggers and spreadsheets save it."""

import bz2
import csv
import gzip
import io
import lzma
import re
import warnings
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from fedlark_core.errors import FedlarkError
from fedlark_edge.data import cells

COMPRESSIONS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError)
_SEPARATORS = "\t;|,"  # In a tie the comma loses, since it may be a decimal mark.
_HEAD_LINES = 60
_MAX_LINE_CHARACTERS = 1_000_000
_SUMMARY_WORDS = ("total", "totals", "grand total", "sum", "average", "mean")
_MISSING = sorted({spelling for word in cells.MISSING for spelling in (word, word.upper())} | {"NaN"})


@dataclass(frozen=True)
class _Layout:
    separator: str
    header_record: int
    names: list[str]
    """One for each field of the widest row; "" where the header has none."""
    sample: list[list[str]]
    spaced: bool
    """Whether a space follows separators. Skipping it costs a third more time."""


def open_bytes(path: Path) -> IO[bytes]:
    stream: IO[bytes] = COMPRESSIONS.get(path.suffix.lower(), open)(path, "rb")
    return stream


def _head(path: Path) -> list[str]:
    with io.TextIOWrapper(open_bytes(path), encoding="utf-8-sig", newline="") as stream:
        lines = [stream.readline(_MAX_LINE_CHARACTERS) for _ in range(_HEAD_LINES)]
    if max(map(len, lines)) >= _MAX_LINE_CHARACTERS:
        raise FedlarkError(f"{path} has a line above the limit of {_MAX_LINE_CHARACTERS:,} characters")
    return [line for line in lines if line]


def _regularity(records: list[list[str]]) -> tuple[int, int]:
    """How many records share the commonest width above one, and that width."""
    widths = Counter(len(record) for record in records if len(record) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 1))


def _word_count(record: list[str]) -> int:
    texts = (cell.strip().lower() for cell in record)
    return sum(
        any(map(str.isalpha, text)) and not text[0].isdigit() and text not in cells.MISSING for text in texts
    )


def _header_record(records: list[list[str]], path: Path) -> int:
    """The first row with the most words in it, which passes over titles and comments."""
    width = _regularity(records)[1]
    words = [min(_word_count(record), width) * (len(record) <= width + 1) for record in records]
    if not any(words):
        raise FedlarkError(f"{path} has no header: its first row must name the columns")
    most = max(words)
    header = words.index(most)
    # Above a narrow table, a title can be as wordy. Then the header follows an empty row.
    for index in range(header + 1, len(records) - 1):
        if any(cells.is_number(cells.plain(cell)) for cell in records[index][:1]):
            break
        after_gap = not "".join(records[index - 1]).strip()
        if after_gap and words[index] == most > words[index + 1] and any(records[index + 1]):
            return index
    # A data row can have one word more than a header whose index column has no name.
    unnamed_index = header and words[header - 1] == most - 1 > 0 and records[header - 1][0] == ""
    return header - 1 if unnamed_index else header


def _layout(path: Path) -> _Layout | None:
    lines = _head(path)
    readings = {mark: list(csv.reader(lines, delimiter=mark, skipinitialspace=True)) for mark in _SEPARATORS}
    separator = max(_SEPARATORS, key=lambda mark: _regularity(readings[mark])[0])
    records = readings[separator]
    if not any("".join(record).strip() for record in records):
        return None
    header = _header_record(records, path)
    names = cells.column_names([records[header][0].lstrip("#"), *records[header][1:]], str(path))
    names += [""] * (max(map(len, records[header:])) - len(names))
    spaced = any(f"{separator} " in line for line in lines)
    return _Layout(separator, header, names, records[header + 1 :], spaced)


def _marked_numbers(layout: _Layout) -> Iterator[str]:
    marked = (cell for record in layout.sample for cell in record if "." in cell or "," in cell)
    return filter(cells.marks_that_read, map(cells.plain, marked))


def _name_dtype(layout: _Layout, index: int) -> str:
    """For a column of names. Categories are fastest, but pandas would make 7 of 007 and 1.1 of 1.10."""
    sample = (record[index].strip() for record in layout.sample if index < len(record))
    altered = (
        cells.is_number(cell.lower()) and not re.fullmatch(r"0|[1-9][0-9]{0,14}", cell) for cell in sample
    )
    return "str" if any(altered) else "category"


def _parse(path: Path, layout: _Layout, mark: str | None, text: Collection[str]) -> pd.DataFrame:
    positions = list(range(len(layout.names)))
    dtypes = {index: _name_dtype(layout, index) for index in positions if layout.names[index] in text}
    missing: Any = (
        {index: [""] if index in dtypes else _MISSING for index in positions} if dtypes else _MISSING
    )
    decimal = mark or ("," if layout.separator == ";" else ".")
    # pandas would guess what 1.234 or 1,234 means here, so the cells are left to `cells.parse_numbers`.
    if decimal == "," == layout.separator or (decimal == "," and not mark and any(_marked_numbers(layout))):
        dtypes = dict.fromkeys(positions, "str")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        return pd.read_csv(
            path.absolute(),
            sep=layout.separator,
            decimal="." if layout.separator == "," else decimal,
            header=None,
            names=positions,
            skiprows=layout.header_record + 1,
            skip_blank_lines=False,
            skipinitialspace=layout.spaced,
            keep_default_na=False,
            na_values=missing,
            dtype=dtypes or None,
        )


def _name_columns(frame: pd.DataFrame, layout: _Layout, path: Path) -> pd.DataFrame:
    frame.index = pd.RangeIndex(layout.header_record + 2, layout.header_record + 2 + len(frame), name="line")
    # A first column with no name is the index that pandas and R write.
    for index, name in enumerate(layout.names[1:], start=1):
        if not name and (line := frame[index].first_valid_index()) is not None:
            raise FedlarkError(f"{path}, line {line!s}: cell {index + 1} has no column name in the header")
    if not all(layout.names):
        frame = frame[[index for index, name in enumerate(layout.names) if name]]
    frame.columns = pd.Index([name for name in layout.names if name])
    frame.attrs = {"source": str(path)}
    return frame


def _blank_rows(frame: pd.DataFrame) -> Any:
    """Positions of the rows that hold nothing, or only a comment or a rule."""
    blank = np.flatnonzero(frame.iloc[:, -1].isna())
    if len(blank) and frame.shape[1] > 1:
        rest = frame.iloc[blank]
        first = rest.iloc[:, 0].astype(str).fillna("").str.fullmatch(r"\s*(#.*|[-=_*`]*)\s*")
        blank = blank[first.to_numpy(dtype=bool) & rest.iloc[:, 1:].isna().all(axis=1).to_numpy()]
    return blank


def _remark_rows(frame: pd.DataFrame) -> list[int]:
    """Positions of rows about the table: a repeated header, a last row of totals."""
    remarks: list[int] = []
    if frame.empty or frame.shape[1] < 2:
        return remarks
    first, second = frame.iloc[:, 0], frame.iloc[:, 1]
    if first.dtype.kind != "O":
        return remarks
    if second.dtype.kind == "O":
        suspects = np.flatnonzero(first.astype(str).str.lower() == frame.columns[0])
        remarks += [int(index) for index in suspects if cells.plain(second.iloc[index]) == frame.columns[1]]
    last = first.iloc[-1]
    if cells.plain(last).rstrip(":") in _SUMMARY_WORDS and (first == last).sum() == 1:
        remarks.append(len(frame) - 1)
    return remarks


def _without(frame: pd.DataFrame, positions: Any) -> pd.DataFrame:
    if not len(positions):
        return frame
    kept = np.ones(len(frame), dtype=bool)
    kept[positions] = False
    # Empty lines at the end are the usual case, and a slice copies nothing.
    return cells.without_unused_categories(
        frame.iloc[: kept.sum()] if kept[: kept.sum()].all() else frame[kept]
    )


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        raise FedlarkError(f'{path} is not UTF-8 text: save it as "CSV UTF-8"') from error
    except (*READ_ERRORS, csv.Error, pd.errors.ParserError) as error:
        cause = " ".join(str(getattr(error, "strerror", None) or error).split("C error:")[-1].split())
        raise FedlarkError(f"cannot read {path}: {cause}") from error


def read_header(path: Path) -> list[str]:
    with _explained(path):
        layout = _layout(path)
    return layout.names if layout else []


def read_table(path: Path, decimal: str | None = None, text: Collection[str] = ()) -> pd.DataFrame:
    """A UTF-8 table with any of the separators , ; | or tab, and either decimal mark, compressed or not.

    Names are lower case, and a column of numbers is numeric however they are written. Columns named in
    `text` stay text. The index is the line in the file; `attrs["dropped"]` counts rows that were not data.
    """
    with _explained(path):
        layout = _layout(path)
        if layout is None:
            return cells.tidy(pd.DataFrame(), str(path))
        mark = decimal or cells.shown_mark(_marked_numbers(layout))
        frame = _name_columns(_parse(path, layout, mark, text), layout, path)
    frame = _without(frame, _blank_rows(frame))
    units = cells.units_row(frame)
    remarks = {*_remark_rows(frame), *[0] * bool(units)}
    frame = _without(frame, list(remarks))
    frame.attrs |= {"dropped": len(remarks), "units": units}
    return cells.parse_numbers(frame, mark, text, doubtful=".," if layout.separator == ";" else ",")
