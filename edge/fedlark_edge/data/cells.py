"""What the cells of a table mean: numbers as people write them, and the words for a missing value.

A tidy frame has folded column names, its source in `attrs["source"]`, and line numbers as its index.
`attrs["units"]` has the unit of each numeric column that names one, and `attrs["partly_bare"]` the
columns in which only some cells do.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from fedlark_core import gaps
from fedlark_core.config.data import MAX_COLUMNS, fold
from fedlark_core.errors import FedlarkError
from fedlark_core.units import FRACTION, UNITS, factor

MISSING = (
    "",
    "na",
    "n/a",
    "nan",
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
_MARK_VOTES = 15
_PROBE_CELLS = 200


def plain(cell: object) -> str:
    """A cell as comparable text."""
    if isinstance(cell, float | np.floating):
        return f"{cell:.15g}"
    return fold(str(cell))


def _split_unit(text: str) -> tuple[str, str]:
    match = None if text[-1:].isdigit() else _WITH_UNIT.fullmatch(text)
    return (match[1], FRACTION if match[2] == "%" else match[2]) if match else (text, "")


def first_cells(series: "pd.Series[Any]") -> list[Any]:
    """The first cells that are not missing: enough to tell what a column holds."""
    head = series.iloc[:_PROBE_CELLS].dropna()
    head = head if len(head) else series.dropna().iloc[:_PROBE_CELLS]
    return [cell for cell in head.tolist() if not isinstance(cell, str) or fold(cell) not in MISSING]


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


def source_of(frame: pd.DataFrame) -> str:
    return str(frame.attrs.get("source", "the table"))


def units_of(frame: pd.DataFrame) -> dict[str, str]:
    units: dict[str, str] = frame.attrs.get("units", {})
    return units


def require(frame: pd.DataFrame, column: str, role: str, setting: str = "") -> None:
    if frame.columns.empty:
        raise FedlarkError(f"{source_of(frame)} is empty")
    if column not in frame.columns:
        present = ", ".join(map(repr, frame.columns[:20])) + ", ..." * (len(frame.columns) > 20)
        fix = f": set data.{setting}" if setting else ""
        raise FedlarkError(f"{source_of(frame)} has no {role} column {column!r}, only {present}{fix}")


def cell_error(frame: pd.DataFrame, column: str, wrong: Any, cause: str) -> FedlarkError:
    """An error about the first cell of `column` for which the mask `wrong` holds."""
    position = int(np.argmax(wrong))
    line = frame.index[position]
    table, line = line if isinstance(line, tuple) else (_lines_of(frame), line)
    cell = str(frame[column].iloc[position])[:60]
    return FedlarkError(f"{table} {line}: {cell!r} in column {column!r} {cause}")


def _lines_of(frame: pd.DataFrame) -> str:
    return f"{source_of(frame)}, {frame.index.name or 'row'}"


def distinct(frame: pd.DataFrame, column: str) -> tuple[Any, list[Any]]:
    """Codes (-1 for an empty cell) into the column's distinct cells, and those cells."""
    series = frame[column]
    if isinstance(series.dtype, pd.CategoricalDtype):  # Unused categories have been removed.
        return series.cat.codes.to_numpy(), series.cat.categories.tolist()
    if (
        series.dtype == np.int64
        and np.bitwise_or.reduce(values := series.to_numpy()) == 1
        and not values.all()
    ):
        return values.astype(np.int8), [0, 1]  # The usual label needs no hashing.
    try:
        codes, cells = pd.factorize(series)
    except (TypeError, NotImplementedError) as error:
        raise FedlarkError(f"{source_of(frame)}: column {column!r} holds neither numbers nor text") from error
    return codes, cells.tolist()


def recode(codes: Any, targets: Sequence[int]) -> Any:
    """`targets[code]` for each code, and -1 for -1, in the narrowest type: tables can be very long."""
    if list(targets) == list(range(len(targets))):
        return codes
    return np.array([*targets, -1], dtype=np.min_scalar_type(-max(*targets, 0) - 1))[codes]


def _in_one_unit(frame: pd.DataFrame, column: str, codes: Any, values: Any, units: list[str]) -> Any:
    """`values`, by distinct cell, in the column's unit, which is noted. None if they cannot be."""
    named = np.array(units) != ""
    rows = Counter[str]()
    for unit, count in zip(units, np.bincount(codes + 1, minlength=len(units) + 1)[1:], strict=True):
        rows[unit] += count * bool(unit)
    stated = units_of(frame).get(column)  # By a row of units.
    wanted = stated or rows.most_common(1)[0][0]
    sizes = [factor(unit or wanted, wanted) for unit in units]
    has_bare = not stated and np.nan_to_num(gaps.readings(values, column)[~named]).any()
    if None in sizes or (has_bare and set(sizes) != {1}):
        return None
    frame.attrs["units"] = {**units_of(frame), column: wanted}
    if has_bare:
        frame.attrs["partly_bare"] = {*frame.attrs.get("partly_bare", ()), column}
    return values * sizes


def _parsed(frame: pd.DataFrame, column: str, mark: str | None, doubtful: str) -> Any:
    """The column as floats if every cell is a number or missing, and otherwise None."""
    if not all(
        text in MISSING or is_number(text) for text in map(plain, frame[column].iloc[:_PROBE_CELLS].dropna())
    ):
        return None
    codes, cells = distinct(frame, column)
    texts = {cell: plain(cell) for cell in cells if not isinstance(cell, int | float)}
    written = [text for text in texts.values() if text not in MISSING and text not in _WORDS]
    if not all(map(marks_that_read, written)):
        return None
    mark = shown_mark(written) or mark
    if mark is None and (open_ended := [cell for cell, text in texts.items() if set(doubtful) & set(text)]):
        cause = 'can be read in two ways: set data.decimal to "." or ","'
        raise cell_error(frame, column, frame[column].isin(open_ended), cause)
    values = np.array([_number(texts[c], mark or ".", column) if c in texts else float(c) for c in cells])
    units = [_split_unit(texts.get(cell, ""))[1] for cell in cells]
    if any(units):
        values = _in_one_unit(frame, column, codes.astype(np.int64), values, units)
    return None if values is None else np.append(values, np.nan)[codes]


def units_row(frame: pd.DataFrame) -> dict[str, str]:
    """The units by column, if the first row holds those and no data."""
    if frame.shape[1] < 2 or len(frame) < 2 or all(dtype.kind != "O" for dtype in frame.dtypes):
        return {}
    top = {str(column): plain(cell) for column, cell in frame.iloc[0].dropna().items()}
    units = {column: text.strip("[]()") for column, text in top.items()}
    units = {column: unit for column, unit in units.items() if re.fullmatch(_UNIT, unit)}
    below = (plain(cell) for column in units for cell in first_cells(frame[column].iloc[1:])[:1])
    return units if any(map(is_number, below)) and not any(map(is_number, top.values())) else {}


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


def parse_numbers(
    frame: pd.DataFrame, mark: str | None, text: Collection[str], doubtful: str = ","
) -> pd.DataFrame:
    """Turns each column that holds only numbers into numbers, but for those named in `text`.

    Where neither `mark` nor the cells settle the decimal mark, a cell with a `doubtful` one is refused.
    """
    for column, dtype in zip(map(str, frame.columns), frame.dtypes, strict=True):
        if dtype.kind == "O" and column not in text:
            values = _parsed(frame, column, mark, doubtful)
            if values is not None:
                frame[column] = values
    return frame


def without_unused_categories(frame: pd.DataFrame) -> pd.DataFrame:
    for column in frame.select_dtypes("category").columns:
        frame[column] = frame[column].cat.remove_unused_categories()
    return frame


def tidy(
    frame: pd.DataFrame, source: str, mark: str | None = None, text: Collection[str] = ()
) -> pd.DataFrame:
    """A frame from Python, Parquet or NPZ in the form that `read_table` gives. The original is kept."""
    noted = frame.attrs if "source" in frame.attrs else {}  # A frame that was tidied before keeps its units.
    frame = frame.reset_index(drop=not any(frame.index.names) or frame.index.name in frame.columns)
    frame.columns = pd.Index(column_names(frame.columns, source))
    frame = frame.drop(columns=["", "unnamed: 0"], errors="ignore")
    frame.index = pd.RangeIndex(1, len(frame) + 1, name="row")
    frame.attrs = {"source": source, **{key: noted[key] for key in ("units", "partly_bare") if key in noted}}
    if units := units_row(frame):
        frame = frame.iloc[1:]
        frame.attrs |= {"units": units, "dropped": 1}
    return parse_numbers(without_unused_categories(frame), mark, text)


def pooled(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Tidy frames as one, with each column in the unit that most use. A row keeps its file and line."""
    votes = Counter(pair for frame in frames for pair in units_of(frame).items())
    units = dict(pair for pair, _ in reversed(votes.most_common()))
    converted = [
        frame.assign(**{column: numbers_in(frame, column, units[column]) for column in units_of(frame)})
        for frame in frames
    ]
    pool = pd.concat(converted, keys=range(len(frames)))
    tables = np.array([_lines_of(frame) for frame in frames], object)[pool.index.get_level_values(0)]
    pool.index = pd.MultiIndex.from_arrays([tables, pool.index.get_level_values(1)])
    dropped = sum(frame.attrs.get("dropped", 0) for frame in frames)
    pool.attrs = {"source": "the pooled tables", "units": units, "dropped": dropped}
    return parse_numbers(pool, None, ())


def texts_of(frame: pd.DataFrame, column: str) -> tuple[Any, list[str]]:
    """As `distinct`, with the cells as plain text."""
    codes, cells = distinct(frame, column)
    return codes, [plain(cell) for cell in cells]


def refuse_stray_text(frame: pd.DataFrame, column: str, fix: str = "correct the cell") -> None:
    """Refuses a text column that is mostly numbers: that is a damaged cell, not a category."""
    probe = [plain(cell) for cell in frame[column].dropna().iloc[:_PROBE_CELLS]]
    probe = [text for text in probe if text not in MISSING and text != "none"]
    if 2 * sum(map(is_number, probe)) > len(probe):
        raise not_numbers(frame, column, fix)


def not_numbers(frame: pd.DataFrame, column: str, fix: str = "correct the cell") -> FedlarkError:
    """Why a column that should hold numbers does not."""
    codes, texts = texts_of(frame, column)
    stray = np.array([text not in MISSING and not is_number(text) for text in texts] + [False])
    if stray.any():
        return cell_error(frame, column, stray[codes], f"is not a number: {fix}")
    units = np.array([_split_unit(text)[1] for text in texts] + [""])[codes]
    first = units_of(frame).get(column) or units[np.argmax(units != "")]
    alien = np.isin(units, [unit for unit in set(units) - {""} if factor(unit, first) is None])
    if alien.any():
        return cell_error(frame, column, alien, f"has another unit, which does not convert to {first}")
    bare = np.array([text not in MISSING and bool(marks_that_read(text)) for text in texts] + [False])[codes]
    return cell_error(
        frame, column, bare & (units == ""), "has no unit, and the cells around it have several"
    )


def numbers(frame: pd.DataFrame, column: str, dtype: type | None = np.float64) -> Any:
    """A numeric column, with NaN for a missing cell; uncopied if `dtype` is None. Text is refused."""
    series = frame[column]
    if series.dtype.kind not in "biuf":
        raise not_numbers(frame, column)
    return np.asarray(series if isinstance(series.dtype, np.dtype) else series.astype(np.float64), dtype)


def numbers_in(frame: pd.DataFrame, column: str, unit: str) -> Any:
    """A numeric column in `unit`, with NaN for no reading. One that names no unit is taken to be in it."""
    own = units_of(frame).get(column, unit)
    if (size := factor(own, unit)) is None:
        raise FedlarkError(
            f"{source_of(frame)}: column {column!r} is in {own}, which does not convert to {unit}"
        )
    return gaps.readings(numbers(frame, column), column) * size
