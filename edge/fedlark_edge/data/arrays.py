"""NPZ files, and columns whose cells are arrays: sequences, images and I/Q bursts."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedlark_core import gaps
from fedlark_core.config.data import MAX_COLUMNS, DataConfig, fold
from fedlark_core.errors import FedlarkError
from fedlark_core.forms import MAX_ARRAY_CELLS, Array
from fedlark_edge.data.frame import Frame


def read_npz(path: Path, config: DataConfig) -> tuple[pd.DataFrame, dict[str, NDArray[Any]]]:
    """Its plain columns, and its arrays. `y` stands in for a missing label.

    A real matrix `x` gives the columns x0, x1, ..., unless it is the label or too wide for that.
    """
    columns: dict[str, NDArray[Any]] = {}
    arrays, label = {}, config.labels[0]
    with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as stored:
        labelled = label in map(fold, stored)
        found = {
            label if fold(name) == "y" and not labelled else name: np.asarray(stored[name]) for name in stored
        }
    found = {name: array for name, array in found.items() if array.ndim}
    if len({len(array) for array in found.values()}) > 1:
        lengths = ", ".join(f"{name!r} {len(array):,}" for name, array in list(found.items())[:8])
        raise FedlarkError(
            f"{path}: all arrays must have the same length, one entry a row, but have {lengths}"
        )
    for name, array in found.items():
        array = array.astype(str) if array.dtype.kind == "S" else array
        kind, is_label = array.dtype.kind, fold(name) in config.labels
        if array.shape[1:] not in ((), (1,)):
            is_whole = array.ndim > 2 or kind == "c" or is_label or array.shape[1] > MAX_COLUMNS
            if is_whole and kind in "biufc":
                arrays[fold(name)] = array
            else:
                matrix = array.reshape(len(array), -1)
                columns |= {f"{name}{index}": column for index, column in enumerate(matrix.T)}
        elif kind != "c":
            columns[name] = array.ravel()
        elif is_label:
            arrays[fold(name)] = array.reshape(-1, 1)
        else:
            columns |= {f"{name}_re": array.real.ravel(), f"{name}_im": array.imag.ravel()}
    return pd.DataFrame(columns), arrays


def is_array(frame: Frame, column: str) -> bool:
    return bool(frame[column].ndim > 1)


def input_array(frame: Frame, names: list[str], config: DataConfig) -> str | None:
    """The array among these features, which is then the only input."""
    found = [name for name in names if is_array(frame, name)]
    if len(found) > 1 or (found and len(config.features or ()) > 1):
        raise FedlarkError(
            f"{frame.source}: a model takes one array or any plain columns, and {found[0]!r} is an array: "
            "name only one in data.features"
        )
    return found[0] if found else None


def read_array(frame: Frame, column: str) -> tuple[Array, NDArray[Any]]:
    """As float32 or complex64, with NaN for a missing cell."""
    cells = frame[column]
    if not 0 < np.prod(cells.shape[1:]) <= MAX_ARRAY_CELLS or cells.ndim > 9:
        raise FedlarkError(
            f"{frame.source}: an example of {column!r} has shape {cells.shape[1:]}, "
            f"and must have 1 to {MAX_ARRAY_CELLS:,} cells on up to 8 axes"
        )
    array = Array(name=column, shape=cells.shape[1:], is_complex=cells.dtype.kind == "c")
    with np.errstate(over="ignore"):
        values = np.array(cells, np.complex64 if array.is_complex else np.float32, order="C")
    reals = values.view(np.float32)
    reals[np.abs(reals) > gaps.LARGEST_READING] = np.nan
    return array, values
