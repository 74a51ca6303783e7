"""Table files by format, and the node that each stands for."""

import zipfile
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow

from fedlark_core.config.data import DataConfig
from fedlark_core.errors import FedlarkError
from fedlark_core.node_ids import check_node_ids
from fedlark_edge.data.cells import tidy
from fedlark_edge.data.delimited import COMPRESSIONS, READ_ERRORS, read_table

_DELIMITED = (".csv", ".tsv", ".tab")
_PARQUET = (".parquet", ".pq")
_WORKBOOKS = (".xlsx", ".xls", ".ods")
_FORMATS = (*_DELIMITED, *_PARQUET, ".npz")


def _stem_and_format(path: Path) -> tuple[str, str]:
    if path.suffix.lower() in COMPRESSIONS:
        path = path.with_suffix("")
    return path.stem, path.suffix.lower()


def node_id(path: Path) -> str:
    return _stem_and_format(path)[0]


def visible_files(folder: Path) -> list[Path]:
    """Leaves out hidden files and the lock files of spreadsheets."""
    try:
        return sorted(
            path for path in folder.iterdir() if not path.name.startswith((".", "~$")) and not path.is_dir()
        )
    except OSError as error:
        raise FedlarkError(f"cannot read {folder}: {error.strerror}") from error


def table_files(folder: Path) -> dict[str, Path]:
    """The folder's tables by node id."""
    files = visible_files(folder)
    tables = [path for path in files if _stem_and_format(path)[1] in _FORMATS]
    check_node_ids((node_id(path), repr(str(path))) for path in tables)
    by_node = {node_id(path): path for path in tables}
    for path in files:
        if path.suffix.lower() in _WORKBOOKS and path.stem not in by_node:
            raise _workbook_error(path)
    return by_node


def _workbook_error(path: Path) -> FedlarkError:
    return FedlarkError(f'{path} is a workbook, which is not read: save it as "CSV UTF-8", or move it away')


def _npz_frame(path: Path, label: str) -> pd.DataFrame:
    """An array is a column; a matrix `x` gives the columns x0, x1, ...; `y` stands in for a missing label."""
    columns = {}
    with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as arrays:
        labelled = label in map(str.lower, arrays)
        for name in arrays:
            array = np.asarray(arrays[name])
            array = array.astype(str) if array.dtype.kind == "S" else array
            name = label if name.lower() == "y" and not labelled else name
            if array.ndim == 1 or array.shape[1:] == (1,):
                columns[name] = array.ravel()
            elif array.ndim > 1:
                matrix = array.reshape(len(array), -1)
                columns |= {f"{name}{index}": column for index, column in enumerate(matrix.T)}
    return pd.DataFrame(columns)


def read_frame(path: Path, config: DataConfig, text: Collection[str] = ()) -> pd.DataFrame:
    """A table file of any format, as a tidy frame."""
    suffix = path.suffix.lower()
    text = {config.node, *config.categories, *text}  # 007 is not node 7.
    if suffix in _WORKBOOKS:
        raise _workbook_error(path)
    if suffix not in (*_PARQUET, ".npz"):
        return read_table(path, config.decimal, text)
    try:
        frame = pd.read_parquet(path) if suffix in _PARQUET else _npz_frame(path, config.label)
    except (*READ_ERRORS, ValueError, zipfile.BadZipFile, pyarrow.ArrowException) as error:
        raise FedlarkError(f"cannot read {path}: {' '.join(str(error).split())}") from error
    return tidy(frame, str(path), config.decimal, text)
