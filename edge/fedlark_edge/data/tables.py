"""From a tidy frame to rows: which column is the label, which are features, and in what order rows come."""

import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from fedlark_core.arrays import Float32s, Ints
from fedlark_core.config.data import MAX_CATEGORIES, MAX_CLASSES, DataConfig, category_name
from fedlark_core.errors import FedlarkError
from fedlark_core.rows import BINARY_CLASSES, Rows
from fedlark_edge.data import cells

DEFAULT_TIME = "t"
_BLOCK_ROWS = 8192  # Columns become rows a block at a time, within the CPU's cache.
_DATE_OR_CLOCK = re.compile(r"\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{4}|\d\d?:\d\d:\d\d([.,]\d+)?$")
_TRUTH = {"yes": "1", "no": "0"}


class Table(NamedTuple):
    """One node's labelled rows, in time order."""

    rows: Rows
    unlabelled: Ints = np.empty(0, np.int64)
    """Where the rows with no label stood among them all."""
    remarks: int = 0
    """Lines that were not data, such as a row of totals."""


def natural_key(name: str) -> list[Any]:
    """Sorts 2 before 10."""
    return [
        (len(part), part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", name))
    ]


def require(frame: pd.DataFrame, column: str, role: str, setting: str = "") -> None:
    if frame.columns.empty:
        raise FedlarkError(f"{cells.source_of(frame)} is empty")
    if column not in frame.columns:
        present = ", ".join(map(repr, frame.columns[:20])) + ", ..." * (len(frame.columns) > 20)
        fix = f": set data.{setting}" if setting else ""
        raise FedlarkError(f"{cells.source_of(frame)} has no {role} column {column!r}, only {present}{fix}")


def coded(
    frame: pd.DataFrame, column: str, rename: Callable[[str], str] = str
) -> tuple[Ints, tuple[str, ...]]:
    """Codes (-1 for a missing cell) into the column's sorted distinct texts."""
    codes, texts = cells.texts_of(frame, column)
    texts = [text if text in cells.MISSING else rename(category_name(text)) for text in texts]
    names = tuple(sorted(set(texts).difference(cells.MISSING), key=natural_key))
    position = {name: index for index, name in enumerate(names)}
    return cells.recode(codes, [position.get(text, -1) for text in texts]), names


def _class_name(text: str) -> str:
    return _TRUTH.get(text, text)


def label_values(frame: pd.DataFrame, config: DataConfig) -> tuple[Ints, tuple[str, ...]]:
    """The label column as written, before `error_value` applies."""
    require(frame, config.label, "label", "label")
    if config.classes is not None:
        return coded(frame, config.label)
    if frame[config.label].dtype.kind == "O":
        cells.refuse_stray_text(frame, config.label, "correct the cell, or list the classes in data.classes")
    return coded(frame, config.label, _class_name)


def error_class(config: DataConfig) -> str:
    return _class_name(config.error_value or "")


def _letters(text: str) -> str:
    return re.sub(r"[\s_-]", "", text)


def _labels(frame: pd.DataFrame, config: DataConfig) -> tuple[Ints, tuple[str, ...]]:
    codes, names = label_values(frame, config)
    if config.error_value is not None:
        classes: tuple[str, ...] = BINARY_CLASSES
        error = error_class(config)
        mapping = [int(name == error) for name in names]
        for index, name in enumerate(names):
            if name != error and re.search("[a-z]", name) and _letters(name) == _letters(error):
                cause = f"is another spelling of data.error_value {error!r}, and would count as a success"
                raise cells.cell_error(frame, config.label, codes == index, cause)
    elif config.classes is not None:
        classes = config.classes
        position = {_class_name(name): index for index, name in enumerate(classes)}
        mapping = [position.get(_class_name(name), -1) for name in names]
        if -1 in mapping:
            raise cells.cell_error(frame, config.label, codes == mapping.index(-1), "is not in data.classes")
    else:
        if frame[config.label].dtype.kind == "f":
            odd = [index for index, name in enumerate(names) if not float(name).is_integer()]
            if odd:
                cause = "is no class: a label holds whole numbers or text"
                raise cells.cell_error(frame, config.label, np.isin(codes, odd), cause)
        if len(names) > MAX_CLASSES:
            count = f"{len(names):,} classes, above the limit of {MAX_CLASSES:,}"
            raise FedlarkError(f"{cells.source_of(frame)}: the label {config.label!r} has {count}")
        classes = BINARY_CLASSES if set(names) <= set(BINARY_CLASSES) else names
        mapping = [classes.index(name) for name in names]
    return cells.recode(codes, mapping), classes


def feature_names(frame: pd.DataFrame, config: DataConfig) -> tuple[str, ...]:
    """The chosen features; by default sorted, so that the order of a file's columns changes nothing."""
    for column in config.features or ():
        require(frame, column, "feature")
    others = {config.label, config.node, config.time, *config.ignore}
    names = config.features or tuple(sorted(set(frame.columns) - others, key=natural_key))
    if not names:
        raise FedlarkError(f"{cells.source_of(frame)} has no feature column beside the label")
    return names


def feature_values(
    frame: pd.DataFrame, columns: Sequence[str], text: Sequence[str]
) -> tuple[Float32s, dict[str, tuple[str, ...]]]:
    """The cells of `columns` as `Rows` holds them. Those in `text` are categories, and the others numbers."""
    sources, categories = [], {}
    for column in columns:
        if column in text:
            codes, categories[column] = coded(frame, column)
            sources.append(np.where(codes < 0, np.float32("nan"), codes.astype(np.float32)))
        else:
            sources.append(cells.numbers(frame, column, dtype=None))
    values = np.empty((len(frame), len(columns)), dtype=np.float32)
    for start in range(0, len(frame), _BLOCK_ROWS):
        block = values[start : start + _BLOCK_ROWS]
        with np.errstate(over="ignore"):
            for target, source in zip(block.T, sources, strict=True):
                target[:] = source[start : start + _BLOCK_ROWS]
        block[np.isinf(block)] = np.nan
    return values, categories


def _are_times(texts: list[Any]) -> bool:
    found = [bool(_DATE_OR_CLOCK.match(str(text).strip())) for text in texts[:20]]
    return sum(found) > max(1, len(found) // 2)


def _text_columns(frame: pd.DataFrame, columns: Sequence[str], config: DataConfig) -> list[str]:
    kinds = {str(column): dtype.kind for column, dtype in frame.dtypes.items()}
    text = [column for column in columns if column in config.categories or kinds[column] not in "biuf"]
    for column in text:
        if column in config.categories:
            continue
        cells.refuse_stray_text(frame, column, "correct the cell, or list the column in data.categories")
        texts = cells.distinct(frame, column)[1] if kinds[column] == "O" else None
        if texts is None or len(texts) > MAX_CATEGORIES or _are_times(texts):
            raise FedlarkError(
                f"{cells.source_of(frame)}: column {column!r} holds times or over {MAX_CATEGORIES:,} "
                "texts, so it is no feature: name it in data.time or data.ignore"
            )
    return text


def time_column(frame: pd.DataFrame, config: DataConfig) -> str | None:
    if config.time is None:
        return DEFAULT_TIME if DEFAULT_TIME in frame.columns else None
    if config.time:
        require(frame, config.time, "time")
    return config.time or None


def _order_of(times: "pd.Series[Any]") -> Ints | None:
    """None if already in order. A row with no time stays behind the row before it."""
    times = times.ffill().bfill() if times.hasnans else times
    if times.is_monotonic_increasing or times.hasnans:
        return None
    return np.asarray(times.array.argsort(kind="stable"), dtype=np.int64)


def _clock_order(written: "pd.Series[Any]") -> Ints | None:
    """Times of day with no date: a step back of over half a day is midnight."""
    seconds = pd.to_timedelta(written.str.replace(",", "."), errors="coerce").dt.total_seconds()
    return _order_of(pd.Series(np.unwrap(seconds.ffill().bfill(), period=24 * 3600)))


def _date_order(frame: pd.DataFrame, column: str, required: bool) -> Ints | None:
    written = frame[column].astype(str).str.strip()
    written = written.mask(written.str.lower().isin(cells.MISSING))
    if written.isna().all():
        return None
    if written.dropna().str.fullmatch(r"[0-9]{1,2}:[0-9]{2}:[0-9]{2}([.,][0-9]+)?").all():
        return _clock_order(written)
    first = str(written.dropna().iloc[0])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        guesses = [guess_datetime_format(first, dayfirst=day_first) for day_first in (False, True)]
    orders, unread = [], written.notna()
    for form in dict.fromkeys(["ISO8601", *filter(None, guesses)]):
        times = pd.to_datetime(written, format=form, utc=True, errors="coerce")
        failed = times.isna() & written.notna()
        if not failed.any():
            orders.append(_order_of(times))
            if form == "ISO8601" or orders[-1] is None:
                return orders[-1]
        unread = min(unread, failed, key=np.count_nonzero)
    if not orders and (required or not unread.equals(written.notna())):
        raise cells.cell_error(frame, column, unread, 'is no time: correct it, or set data.time to ""')
    if len(orders) > 1 and not np.array_equal(*orders):  # type: ignore[arg-type]
        raise cells.cell_error(frame, column, written.notna(), "may be day or month first: write YYYY-MM-DD")
    return orders[0] if orders else None


def time_order(frame: pd.DataFrame, config: DataConfig) -> Ints | None:
    """The positions that put the rows in time order, or None if they are."""
    column = time_column(frame, config)
    if column is None:
        return None
    if frame[column].dtype.kind != "O":
        return _order_of(frame[column])
    cells.refuse_stray_text(frame, column)
    return _date_order(frame, column, required=config.time is not None)


def all_rows(frame: pd.DataFrame, config: DataConfig) -> Rows:
    """Every row in the frame's order, with narrow labels that are -1 where missing."""
    if frame.columns.empty:
        return Rows(np.empty((0, 0), np.float32), (), np.empty(0, np.int64), BINARY_CLASSES)
    labels, classes = _labels(frame, config)
    columns = feature_names(frame, config)
    values, categories = feature_values(frame, columns, _text_columns(frame, columns, config))
    return Rows(values, columns, labels, classes, categories)


def own_rows(rows: Rows, positions: Ints | None, config: DataConfig) -> Table:
    """The labelled rows at `positions`, with only their own classes and categories."""
    positions = np.arange(len(rows)) if positions is None else positions
    labels = rows.labels.take(positions).astype(np.int64)
    unlabelled = np.flatnonzero(labels < 0)
    if len(unlabelled):
        positions, labels = positions[labels >= 0], labels[labels >= 0]
    values, categories = rows.values.take(positions, axis=0), {}
    for column, names in rows.categories.items():
        codes = values[:, rows.columns.index(column)]
        known = ~np.isnan(codes)
        used, codes[known] = np.unique(codes[known], return_inverse=True)
        categories[column] = tuple(names[int(code)] for code in used)
    classes = rows.classes
    if config.classes is None and classes != BINARY_CLASSES:
        present = [classes[index] for index in np.flatnonzero(np.bincount(labels))]
        classes = BINARY_CLASSES if set(present) <= set(BINARY_CLASSES) else tuple(present)
        position = {name: index for index, name in enumerate(classes)}
        labels = np.array([position.get(name, -1) for name in rows.classes])[labels]
    own = replace(rows, values=values, labels=labels, classes=classes, categories=categories)
    return Table(own, unlabelled)


def node_rows(frame: pd.DataFrame, config: DataConfig) -> Table:
    if frame.columns.empty:
        return Table(all_rows(frame, config))
    table = own_rows(all_rows(frame, config), time_order(frame, config), config)
    return table._replace(remarks=frame.attrs.get("dropped", 0))
