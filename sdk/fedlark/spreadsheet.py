"""CSV that a spreadsheet opens without taking any text for a formula."""

import re

import pandas as pd
import pyarrow as pa

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
# Where ; or tab is the separator, a spreadsheet splits there whatever the quotes say.
_FORMULA_AFTER_SEPARATOR = re.compile(r"(?<=[;\t\r\n])(?=[ \"]*[=+\-@])")


def _defused(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    return "'" * bool(_FORMULA.match(cell)) + _FORMULA_AFTER_SEPARATOR.sub("'", cell)


def _digits(numbers: "pd.Series[float]") -> "pd.Series[str]":
    """Arrow writes them ten times as fast as pandas. It would give a long whole number an exponent."""
    cells = pa.array(numbers)
    if (numbers.isna() | ((numbers == numbers.round()) & (numbers.abs() < 2**53))).all():
        cells = cells.cast("int64")
    return pd.Series(cells.cast("string"), numbers.index, dtype="str")


def safe_csv(frame: pd.DataFrame) -> str:
    """Text that starts like a formula gets an apostrophe before it. Numbers stay numbers."""
    safe = frame.copy(deep=False)
    for name, column in frame.items():
        if column.dtype.kind == "O":
            safe[name] = column.astype(object).map(_defused)
        elif column.dtype.kind == "f":
            safe[name] = _digits(column)
    safe.columns = pd.Index([_defused(name) for name in frame.columns])
    return safe.to_csv(index=False, lineterminator="\n")
