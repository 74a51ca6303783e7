"""What the cells of a table mean: numbers as people write them, and the words for a missing value."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from fedlark_core import gaps
from fedlark_core.config.data import MAX_COLUMNS, fold
from fedlark_core.errors import FedlarkError
from fedlark_core.units import FRACTION, UNITS, factor
from fedlark_edge.data.frame import Cells, Frame, cells_of

MISSING = (
    "",
    "na",
    "n/a",
    "nan",
    "-nan",
    "null",
    "<na>",
    "-",
    "--",
    "?",
    "#n/a",
    "#div/0!",
    "#value!",
    "#num!",
    "#ref!",
)
# "none" is an ordinary category or class, but never a number.
_WORDS = {"true": 1.0, "false": 0.0, "none": np.nan, "inf": np.inf, "infinity": np.inf}
_WORDS |= {sign + word: np.inf * int(sign + "1") for sign in "+-" for word in ("inf", "infinity")}
_UNIT = "|".join(re.escape(unit) for unit in UNITS if unit != FRACTION)
_WITH_UNIT = re.compile(rf"(.*\d) ?({_UNIT})")
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group} ']\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+-]?\d+)?"
    )
    for mark, group in (".,", ",.")
}
_MAX_NUMBER_LENGTH = 64
_MARK_VOTES = 5
_PROBE_CELLS = 200
_fold = lru_cache(4096)(fold)  # Names and categories come again on every node.


def plain(cell: object) -> str:
    """A cell as comparable text."""
    if isinstance(cell, float | np.floating):
        return f"{cell:.15g}"
    return _fold(str(cell))


def _split_unit(text: str) -> tuple[str, str]:
    match = None if text[-1:].isdigit() else _WITH_UNIT.fullmatch(text)
    return (match[1], FRACTION if match[2] == "%" else match[2]) if match else (text, "")


def first_cells(cells: Cells, count: int = _PROBE_CELLS) -> list[Any]:
    """The first cells that are not missing: enough to tell what a column holds."""
    head = cells[:count]
    if (absent := pd.isna(head)).any():
        head = cells[~pd.isna(cells)][:count] if absent.all() else head[~absent]
    found = head.tolist()
    words = {text for text in {cell for cell in found if isinstance(cell, str)} if _fold(text) in MISSING}
    return [cell for cell in found if not (isinstance(cell, str) and cell in words)] if words else found


@lru_cache(4096)
def marks_that_read(text: str) -> str:
    """The decimal marks under which plain text is a number: ".", ",", both or neither."""
    if len(text) > _MAX_NUMBER_LENGTH:
        return ""
    digits = _split_unit(text)[0]
    return "".join(mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(digits))


def is_number(text: str) -> bool:
    return text in _WORDS or bool(marks_that_read(text))


def shown_mark(texts: Iterable[str]) -> str | None:
    """The decimal mark that these cells prove, as 0,5 does and 1,234 does not."""
    proven = list(islice((marks for marks in map(marks_that_read, texts) if len(marks) == 1), _MARK_VOTES))
    return max(".,", key=proven.count) if proven else None


def _number(text: str, mark: str, column: str) -> float:
    if text in MISSING or text in _WORDS:
        return _WORDS.get(text, np.nan)
    marks = marks_that_read(text)
    mark = mark if mark in marks else marks
    digits, unit = _split_unit(text)
    value = float(re.sub(rf"[^\de+\-{mark}]", "", digits).replace(mark, "."))
    if unit and gaps.is_gap(value, column):  # Once converted, it would not be known.
        return np.nan
    return value / 100 if unit == FRACTION else value


def number(cell: object, column: str) -> tuple[float, str]:
    """One cell of a numeric column, on its own, and its unit or ""."""
    if isinstance(cell, np.integer | np.floating):
        return float(cell), ""
    text = plain(cell)
    if (
        text not in MISSING
        and text not in _WORDS
        and (not marks_that_read(text) or ("," in text and not shown_mark([text])))
    ):
        raise FedlarkError(f"{str(cell)[:60]!r} in column {column!r} is not clearly a number")
    return _number(text, ".", column), _split_unit(text)[1]


def distinct(frame: Frame, column: str) -> tuple[Any, list[Any]]:
    """Codes (-1 for an empty cell) into the column's distinct cells, and those cells."""
    cells = frame[column]
    if cells.dtype.kind in "iuf":  # The usual label needs no hashing.
        ones = cells == 1
        if 0 < np.count_nonzero(ones) == np.count_nonzero(cells) < len(cells):
            return ones.view(np.int8), [0, 1]
    if isinstance(cells, pd.Categorical):  # Its own codes take an eighth of the memory.
        used = np.zeros(len(cells.categories) + 1, bool)
        used[cells.codes] = True
        return recode(cells.codes, (used[:-1].cumsum() - 1).tolist()), cells.categories[used[:-1]].tolist()
    try:
        codes, found = pd.factorize(cells)
    except (TypeError, NotImplementedError) as error:
        raise FedlarkError(f"{frame.source}: column {column!r} holds neither numbers nor text") from error
    return codes, found.tolist()


def recode(codes: Any, targets: Sequence[int]) -> Any:
    """`targets[code]` for each code, and -1 for -1, in the narrowest type: tables can be very long."""
    if list(targets) == list(range(len(targets))):
        return codes
    return np.array([*targets, -1], dtype=np.min_scalar_type(-max([*targets, 0]) - 1))[codes]


def _in_one_unit(frame: Frame, column: str, codes: Any, values: Any, units: list[str]) -> Any:
    """`values`, by distinct cell, in the column's unit, which is noted. None if they cannot be."""
    named = np.array(units) != ""
    rows = Counter[str]()
    for unit, count in zip(units, np.bincount(codes + 1, minlength=len(units) + 1)[1:], strict=True):
        rows[unit] += count * bool(unit)
    stated = frame.units.get(column)  # By a row of units.
    wanted = stated or rows.most_common(1)[0][0]
    sizes = [factor(unit or wanted, wanted) for unit in units]
    has_bare = not stated and np.nan_to_num(gaps.readings(values, column)[~named]).any()
    if None in sizes or (has_bare and set(sizes) != {1}):
        return None
    frame.units = {**frame.units, column: wanted}
    if has_bare:
        frame.partly_bare |= {column}
    return values * sizes


def _parsed(frame: Frame, column: str, mark: str | None, doubtful: str) -> Any:
    """The column as floats if every cell is a number or missing, and otherwise None."""
    if not all(is_number(plain(cell)) for cell in first_cells(frame[column], 5)):
        return None
    codes, cells = distinct(frame, column)
    texts = {cell: plain(cell) for cell in cells if not isinstance(cell, int | float)}
    written = [text for text in texts.values() if text not in MISSING and text not in _WORDS]
    if not all(map(marks_that_read, written)):
        return None
    mark = shown_mark(written) or mark
    is_open = [mark is None and bool(set(doubtful) & set(texts.get(cell, ""))) for cell in cells]
    if any(is_open):
        cause = 'can be read in two ways: set data.decimal to "." or ","'
        raise frame.error(column, np.array([*is_open, False])[codes], cause)
    values = np.array([_number(texts[c], mark or ".", column) if c in texts else float(c) for c in cells])
    units = [_split_unit(texts.get(cell, ""))[1] for cell in cells]
    if any(units):
        values = _in_one_unit(frame, column, codes, values, units)
    return None if values is None else np.append(values, np.nan)[codes]


def text_columns(frame: Frame) -> list[str]:
    return [column for column, cells in frame.columns.items() if cells.dtype.kind == "O"]


def without_units_row(frame: Frame) -> Frame:
    """Notes and drops the first row, if it holds units and no data."""
    if len(frame.columns) < 2 or len(frame) < 2:
        return frame
    top = {column: plain(frame[column][0]).strip("[]()") for column in text_columns(frame)}
    units = {column: unit for column, unit in top.items() if unit in UNITS and unit != FRACTION}
    below = (plain(cell) for column in units for cell in first_cells(frame[column][1:])[:1])
    if not any(map(is_number, below)) or any(is_number(plain(cells[0])) for cells in frame.columns.values()):
        return frame
    return replace(frame.take(slice(1, None)), units=units, dropped=frame.dropped + 1)


def column_names(names: Iterable[object], source: str) -> list[str]:
    """Folded names. Two columns may not share one."""
    folded = [plain(name) for name in names]
    if len(folded) > MAX_COLUMNS:
        raise FedlarkError(f"{source} has {len(folded):,} columns, above the limit of {MAX_COLUMNS:,}")
    seen = set()
    for name in filter(None, folded):
        if name in seen:
            raise FedlarkError(f"{source} has two columns named {name!r}")
        seen.add(name)
    return folded


def parse_numbers(frame: Frame, mark: str | None, text: Collection[str], doubtful: str = ",") -> Frame:
    """Turns each column that holds only numbers into numbers, but for those named in `text`.

    Where neither `mark` nor the cells settle the decimal mark, a cell with a `doubtful` one is refused.
    """
    for column in text_columns(frame):
        if column not in text and (values := _parsed(frame, column, mark, doubtful)) is not None:
            frame.columns[column] = values
    return frame


def tidy(table: pd.DataFrame, source: str, mark: str | None = None, text: Collection[str] = ()) -> Frame:
    """A table from Python, Parquet, NPZ or JSON, read as its CSV file would be."""
    if any(table.index.names) and table.index.name not in table.columns:
        table = table.reset_index()
    named = zip(column_names(table.columns, source), table.items(), strict=True)
    columns = {name: cells_of(series) for name, (_, series) in named if name not in ("", "unnamed: 0")}
    return parse_numbers(without_units_row(Frame(columns, source)), mark, text)


def _joined_cells(frames: Sequence[Frame], column: str, unit: str | None) -> Cells:
    def own(frame: Frame) -> Cells:
        if column not in frame:
            return np.full(len(frame), np.nan)
        return numbers_in(frame, column, unit) if unit and column in frame.units else frame[column]

    parts = [own(frame) for frame in frames]
    if len(shapes := {part.shape[1:] for part in parts}) > 1:
        raise FedlarkError(f"{frames[0].source} and the files beside it differ in the shape of {column!r}")
    if shapes != {()} or all(part.dtype.kind in "biuf" for part in parts):
        return np.concatenate(parts)
    return cells_of(pd.concat([pd.Series(part, copy=False) for part in parts], ignore_index=True))


def joined(frames: Sequence[Frame], source: str, text: Collection[str] = ()) -> Frame:
    """Frames as one, with each column in the unit that most use. A row keeps its file and line."""
    dropped = sum(frame.dropped for frame in frames)
    frames = [frame for frame in frames if len(frame)] or frames[:1]
    votes = Counter(pair for frame in frames for pair in frame.units.items())
    units = dict(pair for pair, _ in reversed(votes.most_common()))
    names = dict.fromkeys(column for frame in frames for column in frame.columns)
    columns = {column: _joined_cells(frames, column, units.get(column)) for column in names}
    starts, places = np.cumsum([0, *map(len, frames)]), [frame.locator() for frame in frames]

    def place(position: int) -> str:
        part = int(np.searchsorted(starts, position, side="right")) - 1
        return places[part](position - starts[part])

    partly_bare = frozenset[str]().union(*(frame.partly_bare for frame in frames))
    return parse_numbers(Frame(columns, source, place, units, partly_bare, dropped), None, text)


def texts_of(frame: Frame, column: str) -> tuple[Any, list[str]]:
    """As `distinct`, with the cells as plain text."""
    codes, cells = distinct(frame, column)
    return codes, [plain(cell) for cell in cells]


def refuse_stray_text(frame: Frame, column: str, fix: str = "correct the cell") -> None:
    """Refuses a text column that is mostly numbers: that is a damaged cell, not a category."""
    probe = Counter(map(plain, first_cells(frame[column])))
    del probe["none"]
    if 2 * sum(count for text, count in probe.items() if is_number(text)) > probe.total():
        raise not_numbers(frame, column, fix)


def not_numbers(frame: Frame, column: str, fix: str = "correct the cell") -> FedlarkError:
    """Why a column that should hold numbers does not."""
    codes, texts = texts_of(frame, column)
    stray = np.array([text not in MISSING and not is_number(text) for text in texts] + [False])
    if stray.any():
        return frame.error(column, stray[codes], f"is not a number: {fix}")
    units = np.array([_split_unit(text)[1] for text in texts] + [""])[codes]
    first = frame.units.get(column) or units[np.argmax(units != "")]
    alien = np.isin(units, [unit for unit in set(units) - {""} if factor(unit, first) is None])
    if alien.any():
        return frame.error(column, alien, f"has another unit, which does not convert to {first}")
    bare = np.array([text not in MISSING and bool(marks_that_read(text)) for text in texts] + [False])[codes]
    return frame.error(column, bare & (units == ""), "has no unit, and the cells around it have several")


def numbers(frame: Frame, column: str) -> Any:
    """A numeric column as it is held, with NaN for a missing cell. Text is refused."""
    if frame[column].ndim > 1:
        raise FedlarkError(f"{frame.source}: {column!r} is an array, where one number a row is needed")
    if frame[column].dtype.kind not in "biuf":
        raise not_numbers(frame, column)
    return frame[column]


def readings(frame: Frame, column: str) -> Any:
    """A numeric column as floats, with NaN also for each mark for no reading."""
    return gaps.readings(numbers(frame, column).astype(np.float64, copy=False), column)


def numbers_in(frame: Frame, column: str, unit: str) -> Any:
    """`readings` in `unit`. A column that names no unit is taken to be in it."""
    own = frame.units.get(column, unit)
    if (size := factor(own, unit)) is None:
        raise FedlarkError(f"{frame.source}: column {column!r} is in {own}, which does not convert to {unit}")
    return readings(frame, column) * size
