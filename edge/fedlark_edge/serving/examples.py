"""New examples for a model that takes windows or arrays, put as its training examples were."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fedlark_core.arrays import Ints
from fedlark_core.config.data import DataConfig, fold
from fedlark_core.errors import FedlarkError
from fedlark_core.forms import Array, Form, Window
from fedlark_core.rows import Rows
from fedlark_edge.data import arrays, cells, times
from fedlark_edge.data.frame import Frame


def time_order(frame: Frame, window: Window) -> Ints | slice:
    """Rows without the time column are taken as they come, oldest first."""
    if window.node in frame and len(cells.distinct(frame, window.node)[1]) > 1:
        raise FedlarkError(
            f"{frame.source} holds the rows of several nodes, in {window.node!r}: give one node's"
        )
    config = DataConfig(node=window.node, time=window.time, time_format=window.time_format)
    if not (
        window.time in frame
        if window.time
        else times.time_columns(frame, frame.columns, config) or not window.time_format
    ):
        return slice(None)
    order = times.time_order(frame, config)
    return slice(None) if order is None else order


def order_of_dicts(rows: list[Mapping[str, Any]], inputs: Collection[str], window: Window) -> Ints | slice:
    """As `time_order`, from the cells that are no inputs. Often there are none."""
    names = dict.fromkeys(name for row in rows for name in row if name not in inputs)
    if not names:
        return slice(None)
    rest = pd.DataFrame({name: [row.get(name) for row in rows] for name in names})
    return time_order(cells.tidy(rest, "the table"), window)


def as_windows(log: Rows, window: Window, source: str) -> Rows:
    """One for each row that has enough rows before it."""
    if len(log) < window.history:
        raise FedlarkError(
            f"the model needs the latest {window.history:,} rows, and {source} has {len(log):,}"
        )
    ends = np.arange(window.history - 1, len(log))
    return replace(log, ends=ends, labels=log.labels[ends])


def array_frame(given: Any, array: Array) -> tuple[Frame, bool]:
    """Of one example or many, bare or under their name; and whether it was one.

    A complex number may be given as its two parts, as JSON needs.
    """
    if isinstance(given, Mapping):
        given = {fold(str(name)): value for name, value in given.items()}.get(array.name)
    try:
        values = np.asarray(given, np.complex64 if np.iscomplexobj(given) else np.float32)
    except (TypeError, ValueError):
        raise FedlarkError(
            f"the model takes an array of numbers, {array.name!r}, of shape {array.shape}"
        ) from None
    is_paired = values.dtype.kind == "f" and array.real_shape in (values.shape, values.shape[1:])
    if array.is_complex and is_paired:
        values = np.ascontiguousarray(values).view(np.complex64)[..., 0]
    is_one = values.shape == array.shape
    return Frame({array.name: np.atleast_1d(values[None] if is_one else values)}, "the examples"), is_one


def array_rows(frame: Frame, form: Form, array: Array) -> Rows:
    frame.require(array.name, "feature")
    given = frame[array.name]
    if given.shape[1:] != array.shape or given.dtype.kind not in ("c" if array.is_complex else "biuf"):
        raise FedlarkError(
            f"the model takes {'complex' if array.is_complex else 'real'} examples, {array.name!r}, of shape "
            f"{array.shape}, and got {given.dtype} of shape {given.shape}"
        )
    values = arrays.read_array(frame, array.name)[1]
    return Rows(values, array.channels, np.zeros(len(values), np.int64), (), form=form)
