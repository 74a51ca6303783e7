"""From a frame to rows: which column is the label, which are features, and in what order rows come."""

import difflib
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedlark_core import gaps
from fedlark_core.arrays import Float32s, Ints
from fedlark_core.config.data import MANY_CLASSES, MAX_CATEGORIES, MAX_CLASSES, DataConfig, category_name
from fedlark_core.errors import FedlarkError
from fedlark_core.forms import PLAIN, Array, Form, Window
from fedlark_core.rows import BINARY_CLASSES, Rows
from fedlark_edge.data import arrays, cells, times
from fedlark_edge.data.files import natural_key
from fedlark_edge.data.frame import Frame

_BLOCK_ROWS = 8192  # Columns become rows a block at a time, within the CPU's cache.
_TRUTH = {"yes": "1", "no": "0"}
_MOST_STRAY_ROWS = 2
_NOTES_NAME = re.compile(r"(note|comment|remark)s?")
_LEAST_FREE_TEXTS = 20
_QUANTITY = re.compile(r"[+-]?\d+([.,]\d+)? ?[^\d\s]{1,8}")

_REGRESS = 'set data.task = "regression"'
_FEW_CLASSES = 20
_EMPTY = "is empty"
_category_name = lru_cache(4096)(category_name)


@dataclass(frozen=True, eq=False)
class TableRows(Rows):
    """Rows that say what the reader made of their table's other columns."""

    time: str | None = None
    left_out: Mapping[str, str] = field(default_factory=dict)
    """Why each column that no setting names is no feature."""


class Table(NamedTuple):
    """One node's labelled rows, in time order."""

    rows: Rows
    unlabelled: Ints = np.empty(0, np.int64)
    """Where the rows with no label stood among them all."""
    remarks: int = 0
    """Lines that were not data, such as a row of totals."""


def coded(frame: Frame, column: str, rename: Callable[[str], str] = str) -> tuple[Ints, tuple[str, ...]]:
    """Codes (-1 for a missing cell) into the column's sorted distinct texts."""
    codes, texts = cells.texts_of(frame, column)
    texts = [text if text in cells.MISSING else rename(_category_name(text)) for text in texts]
    texts = ["" if text in gaps.TEXTS else text for text in texts]
    names = tuple(sorted(set(texts).difference(cells.MISSING), key=natural_key))
    position = {name: index for index, name in enumerate(names)}
    return cells.recode(codes, [position.get(text, -1) for text in texts]), names


def _class_name(text: str) -> str:
    return _TRUTH.get(text, text)


def label_values(frame: Frame, config: DataConfig) -> tuple[Ints, tuple[str, ...]]:
    """The label column as written, before `error_value` applies."""
    frame.require(config.labels[0], "label", "data.label")
    if arrays.is_array(frame, config.labels[0]):
        raise FedlarkError(f"{frame.source}: the label is an array: give one class a row, or {_REGRESS}")
    if config.classes is not None:
        return coded(frame, config.labels[0])
    if frame[config.labels[0]].dtype.kind == "O":
        cells.refuse_stray_text(
            frame, config.labels[0], "correct the cell, or list the classes in data.classes"
        )
    return coded(frame, config.labels[0], _class_name)


def error_classes(config: DataConfig) -> set[str]:
    return set(map(_class_name, config.error_values))


def _doubt(success: str, errors: set[str]) -> str | None:
    """Why this value of the label is unlikely to be meant as a success."""
    for error in errors:
        if re.search("[a-z]", success) and _letters(success) == _letters(error):
            return f"is another spelling of data.error_value {error!r}, and would count as a success"
    if success == "dtx" and "nack" in errors:
        return 'would count as a success: set data.error_value=["nack","dtx"], or empty the cell to skip it'
    if success == "nack" and "ack" in errors:
        return "would count as a success: data.error_value names the value that means an error"
    return None


def _letters(text: str) -> str:
    return re.sub(r"[\s_-]", "", text)


def _refuse_stray_classes(frame: Frame, column: str, codes: Ints, names: tuple[str, ...]) -> None:
    """A cell or two beside 0 and 1, or a lone misspelling of one of two words, would make a third class."""
    counts = np.bincount(codes[codes >= 0], minlength=len(names))
    usual = [name for name, count in zip(names, counts, strict=True) if count > _MOST_STRAY_ROWS]
    if usual and set(usual) <= set(BINARY_CLASSES):
        usual = list(BINARY_CLASSES)
        strays = [code for code, name in enumerate(names) if name not in usual]
    elif len(usual) == 2 and not any(map(cells.is_number, usual)):
        lone = np.flatnonzero(counts == 1).tolist()
        strays = [code for code in lone if difflib.get_close_matches(names[code], usual, 1, 0.5)]
    else:
        return
    if 0 < len(strays) <= 3 and 10 * counts[strays].sum() <= counts.sum():
        cause = (
            f"is a stray among {usual[0]!r} and {usual[1]!r}: correct the cell, or if it is a real class, "
            "list them all in data.classes"
        )
        raise frame.error(column, np.isin(codes, strays), cause)


def _is_quantity(names: tuple[str, ...], codes: Ints) -> bool:
    """Numbered classes are few, or else count up from 0 or 1 and have several rows each."""
    if len(names) <= _FEW_CLASSES:
        return (
            len(names) > _FEW_CLASSES / 4
            and 2 * len(names) > len(codes)
            and max(map(float, names)) > MANY_CLASSES
        )
    values = np.array(names, np.float64)
    is_counted = values.min() >= 0 and values.max() <= MANY_CLASSES
    return not is_counted or len(codes) < 2 * len(names)


def _targets(frame: Frame, config: DataConfig) -> tuple[Float32s, Array | None]:
    """(rows, targets), with NaN for a missing cell."""
    for column in config.labels:
        frame.require(column, "label", "data.label")
    if len(config.labels) == 1 and arrays.is_array(frame, config.labels[0]):
        array, values = arrays.read_array(frame, config.labels[0])
        return values.view(np.float32).reshape(len(values), math.prod(array.real_shape)), array
    return feature_values(frame, config.labels, ())[0], None


def classified(frame: Frame, config: DataConfig) -> tuple[Ints, tuple[str, ...]]:
    codes, names = label_values(frame, config)
    if config.error_value is not None:
        classes: tuple[str, ...] = BINARY_CLASSES
        errors = error_classes(config)
        mapping = [int(name in errors) for name in names]
        for index, name in enumerate(names):
            if name not in errors and (cause := _doubt(name, errors)):
                raise frame.error(config.labels[0], codes == index, cause)
    elif config.classes is not None:
        classes = config.classes
        position = {_class_name(name): index for index, name in enumerate(classes)}
        mapping = [position.get(_class_name(name), -1) for name in names]
        if -1 in mapping:
            raise frame.error(config.labels[0], codes == mapping.index(-1), "is not in data.classes")
    else:
        if frame[config.labels[0]].dtype.kind == "f":
            odd = [index for index, name in enumerate(names) if not float(name).is_integer()]
            if odd:
                cause = f"is no class: a label holds whole numbers or text. For a quantity, {_REGRESS}"
                raise frame.error(config.labels[0], np.isin(codes, odd), cause)
        if config.task is None and frame[config.labels[0]].dtype.kind in "iuf" and _is_quantity(names, codes):
            raise FedlarkError(
                f"{frame.source}: the label {config.labels[0]!r} has {len(names):,} values, and looks like a "
                f'quantity: {_REGRESS}, or "classification" if they are classes'
            )
        if len(names) > MAX_CLASSES:
            count = f"{len(names):,} classes, above the limit of {MAX_CLASSES:,}"
            raise FedlarkError(f"{frame.source}: the label {config.labels[0]!r} has {count}")
        classes = BINARY_CLASSES if set(names) <= set(BINARY_CLASSES) else names
        if classes != BINARY_CLASSES:
            _refuse_stray_classes(frame, config.labels[0], codes, names)
        mapping = [classes.index(name) for name in names]
    return cells.recode(codes, mapping), classes


def _is_free_text(frame: Frame, column: str) -> bool:
    """Notes or ids: text that seldom repeats, and so says nothing about another row."""
    if _NOTES_NAME.fullmatch(column):
        return True
    probe = [cells.plain(cell) for cell in cells.first_cells(frame[column])]
    if 4 * len(set(probe)) < len(probe):
        return False
    if 2 * sum(cells.is_number(text) or bool(_QUANTITY.fullmatch(text)) for text in probe) > len(probe):
        return False
    codes, texts = cells.distinct(frame, column)
    share = 0.5 if len(texts) > MAX_CATEGORIES else 0.9
    return len(texts) >= max(_LEAST_FREE_TEXTS, share * np.count_nonzero(codes >= 0))


def _features(frame: Frame, config: DataConfig, time: str | None) -> tuple[list[str], dict[str, str]]:
    """The features, by default sorted so that a file's column order changes nothing, and those left out."""
    for column in config.features or ():
        frame.require(column, "feature")
    own_past = config.labels if config.horizon else ()
    if config.features:
        return list(dict.fromkeys([*config.features, *own_past])), {}
    names = sorted(set(frame.columns) - {*config.labels, config.node, time, *config.ignore}, key=natural_key)
    left_out = dict.fromkeys(times.time_columns(frame, names, config), "holds times")
    for column in set(_text_columns(frame, names)) - {*left_out, *config.categories}:
        if _is_free_text(frame, column):
            left_out[column] = "holds free text or ids"
    names = sorted({*names, *own_past} - {*left_out}, key=natural_key)
    if not names:
        why = "".join(f"; {column!r} {cause}" for column, cause in sorted(left_out.items())[:3])
        raise FedlarkError(f"{frame.source} has no feature column beside the label{why}")
    return names, left_out


def feature_values(
    frame: Frame, columns: Sequence[str], text: Sequence[str]
) -> tuple[Float32s, dict[str, tuple[str, ...]]]:
    """The cells of `columns` as `Rows` holds them. Those in `text` are categories, and the others numbers."""
    sources, categories = [], {}
    for column in columns:
        if column in text:
            codes, categories[column] = coded(frame, column)
            sources.append(np.where(codes < 0, np.float32("nan"), codes.astype(np.float32)))
        else:
            sources.append(cells.numbers(frame, column))
    values = np.empty((len(frame), len(columns)), dtype=np.float32)
    largest = np.zeros(len(columns), np.float32)
    for start in range(0, len(frame) * bool(columns), _BLOCK_ROWS):
        with np.errstate(over="ignore"):
            block = np.array([source[start : start + _BLOCK_ROWS] for source in sources], np.float32)
        values[start : start + _BLOCK_ROWS] = block.T
        largest = np.fmax(largest, np.fmax.reduce(np.abs(block, out=block), axis=1))
    for at, (column, size) in enumerate(zip(columns, largest.tolist(), strict=True)):
        if size >= gaps.surely_read_below(column) and column not in categories:
            values[gaps.positions(sources[at], column), at] = np.nan
    return values, categories


def _text_columns(frame: Frame, columns: Sequence[str]) -> list[str]:
    return [
        column for column in columns if frame[column].dtype.kind not in "biuf" and frame[column].ndim == 1
    ]


def _check_categories(frame: Frame, column: str, config: DataConfig) -> None:
    cells.refuse_stray_text(frame, column, "correct the cell, or list the column in data.categories")
    if frame[column].dtype.kind != "O" or times.time_columns(frame, [column], config):
        cause = "holds times or is neither real numbers nor text, so it is no feature: leave it out"
    elif len(cells.distinct(frame, column)[1]) > MAX_CATEGORIES:
        cause = (
            f"holds over {MAX_CATEGORIES:,} texts: name it in data.ignore, or list them in data.categories"
        )
    else:
        return
    raise FedlarkError(f"{frame.source}: column {column!r} {cause}")


def _empty_columns(values: Float32s, columns: Sequence[str], config: DataConfig) -> list[str]:
    """Those that no setting asks for; none if nothing else is there."""
    asked = {*(config.features or ()), *config.categories, *config.bounds, *config.labels}
    suspects = [at for first in values[:1].tolist() for at, cell in enumerate(first) if cell != cell]
    empty = [columns[at] for at in suspects if columns[at] not in asked and np.isnan(values[:, at]).all()]
    return empty if len(empty) < len(columns) else []


def all_rows(frame: Frame, config: DataConfig) -> Rows:
    """Every row in the frame's order, with narrow labels that are -1 where missing."""
    if not frame.columns:
        return Rows(np.empty((0, 0), np.float32), (), np.empty(0, np.int64), BINARY_CLASSES)
    labels: NDArray[Any]
    if config.is_regression:
        (labels, target_array), classes = _targets(frame, config), tuple[str, ...]()
    else:
        (labels, classes), target_array = classified(frame, config), None
    time = times.time_column(frame, config)
    columns, left_out = _features(frame, config, time)
    name = arrays.input_array(frame, columns, config)
    array, shaped = arrays.read_array(frame, name) if name else (None, None)
    if array and config.has_windows:
        raise FedlarkError(
            f"{frame.source}: data.horizon and data.history are for plain columns, and {name!r} is an array"
        )
    form = _form(config, array, target_array)
    units = {column: frame.units[column] for column in form.targets if column in frame.units}
    if array and shaped is not None:
        left_out |= {column: f"is beside the array {name!r}" for column in columns if column != name}
        return TableRows(
            shaped, array.channels, labels, classes, {}, None, units, form, time=time, left_out=left_out
        )
    written = tuple(filter(set(columns).__contains__, frame.columns))
    text = [column for column in _text_columns(frame, columns) if column not in config.categories]
    for column in text:
        _check_categories(frame, column, config)
    values, categories = feature_values(frame, columns, [*text, *config.categories])
    if empty := set(_empty_columns(values, columns, config)):
        left_out |= dict.fromkeys(sorted(empty), _EMPTY)
        values = values.compress([column not in empty for column in columns], axis=1)
        columns = [column for column in columns if column not in empty]
        categories = {column: names for column, names in categories.items() if column not in empty}
    numeric = set(columns) - set(categories)
    units |= {column: unit for column, unit in frame.units.items() if column in numeric}
    return TableRows(
        values, tuple(columns), labels, classes, categories, None, units, form, written, None, time, left_out
    )


def _form(config: DataConfig, array: Array | None, target_array: Array | None) -> Form:
    if not (array or config.is_regression or config.has_windows):
        return PLAIN
    order = {"node": config.node, "time": config.time, "time_format": config.time_format}
    window = {"history": config.history, "horizon": config.horizon or 0, **order}
    return Form(
        targets=config.labels if config.is_regression else (),
        target_array=target_array,
        array=array,
        window=Window.model_validate(window) if config.has_windows else None,
    )


def with_empty_columns(rows: Rows) -> Rows:
    """Takes back, as missing cells, the columns that were left out for having none."""
    left_out = rows.left_out if isinstance(rows, TableRows) else {}
    if not (empty := [column for column, cause in left_out.items() if cause == _EMPTY]):
        return rows
    columns = tuple(sorted([*rows.columns, *empty], key=natural_key))
    return replace(rows, values=np.column_stack([rows.column(column) for column in columns]), columns=columns)


def own_rows(rows: Rows, positions: Ints | None, config: DataConfig) -> Table:
    """The labelled rows at `positions`, with only their own classes and categories.

    A log that is to be cut into windows keeps its unlabelled rows, which still count as steps.
    """
    labels = rows.labels if positions is None else rows.labels.take(positions, axis=0)
    labels = labels if rows.form.targets else labels.astype(np.int64)
    is_missing = np.isnan(labels).any(axis=1) if rows.form.targets else labels < 0
    unlabelled = np.empty(0, np.int64) if rows.form.window else is_missing.nonzero()[0]
    if len(unlabelled):
        positions = np.flatnonzero(~is_missing) if positions is None else positions[~is_missing]
        labels = labels[~is_missing]
    values, categories = rows.values.copy() if positions is None else rows.values.take(positions, axis=0), {}
    for column, names in rows.categories.items():
        codes = values[:, rows.columns.index(column)]
        known = ~np.isnan(codes)
        used, codes[known] = np.unique(codes[known], return_inverse=True)
        categories[column] = tuple(names[int(code)] for code in used)
    classes = rows.classes
    if config.classes is None and classes not in (BINARY_CLASSES, ()):
        present = [classes[index] for index in np.flatnonzero(np.bincount(labels[labels >= 0]))]
        classes = BINARY_CLASSES if set(present) <= set(BINARY_CLASSES) else tuple(present)
        position = {name: index for index, name in enumerate(classes)}
        labels = np.array([*(position.get(name, -1) for name in rows.classes), -1])[labels]
    own = rows.changed(values=values, labels=labels, classes=classes, categories=categories)
    return Table(own, unlabelled)


def node_rows(frame: Frame, config: DataConfig) -> Table:
    rows = all_rows(frame, config)
    return in_time_order(rows, frame, config) if frame.columns else Table(rows)


def in_time_order(rows: Rows, frame: Frame, config: DataConfig) -> Table:
    """From all the rows of one node's frame."""
    positions = times.time_order(frame, config)
    if config.recent:
        positions = times.recent(frame, config)(np.arange(len(rows)) if positions is None else positions)
    return Table(*own_rows(rows, positions, config)[:2], frame.dropped)
