"""Table files by format, and the node that each file or folder stands for."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow

from fedlark_core.config.data import DataConfig
from fedlark_core.errors import FedlarkError
from fedlark_core.node_ids import check_node_ids
from fedlark_edge.data import arrays, cells, delimited, parsers, records, srsran
from fedlark_edge.data.frame import Frame

COMPRESSIONS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError)
FORMATS = "CSV, TSV, JSON records, Parquet or NPZ"
DELIMITED = (".csv", ".tsv", ".tab")
_JSON = (".json", ".jsonl", ".ndjson")
_TEXT = (".txt", ".log")
_PARQUET = (".parquet", ".pq")
_ARRAYS = (*_PARQUET, ".npz")
_WORKBOOKS = (".xlsx", ".xls", ".ods")
# JSON and text beside other tables are most often notes on them.
_FORMATS_BY_RANK = ((*DELIMITED, *_ARRAYS), _JSON, _TEXT)
_ROTATED = re.compile(r"(.+\.[a-z]+)[._-](\d[\d._T-]*)", re.IGNORECASE)
_HEAD_BYTES = 2**16


class _Name(NamedTuple):
    stem: str
    format: str
    rotation: str
    """What a rotation put after the format, as in radio.csv.1 or radio.csv-20240301."""


def _name(path: Path) -> _Name:
    stem, suffix = os.path.splitext(path.name)  # noqa: PTH122  (a tenth of the time)
    name = stem if suffix.lower() in COMPRESSIONS else path.name
    name, rotation = rotated.groups() if (rotated := _ROTATED.fullmatch(name)) else (name, "")
    stem, suffix = os.path.splitext(name)  # noqa: PTH122
    return _Name(stem, suffix.lower(), rotation)


@lru_cache(4096)
def natural_key(name: str) -> tuple[Any, ...]:
    """Sorts 2 before 10."""
    parts = re.split(r"([0-9]+)", name)
    return tuple((len(part), part) if index % 2 else part for index, part in enumerate(parts))


def node_id(path: Path) -> str:
    return Path(os.path.normpath(path.absolute())).name if path.is_dir() else _name(path).stem


def open_bytes(path: Path) -> IO[bytes]:
    stream: IO[bytes] = COMPRESSIONS.get(path.suffix.lower(), open)(path, "rb")
    return stream


def listing(folder: Path) -> tuple[list[Path], list[Path]]:
    """The files and the subfolders, less hidden ones and the lock files of spreadsheets."""
    try:
        with os.scandir(folder) as entries:
            found = sorted((entry.name, entry.is_dir()) for entry in entries)
    except OSError as error:
        raise FedlarkError(f"cannot read {folder}: {error.strerror}") from error
    shown = [(folder / name, is_dir) for name, is_dir in found if not name.startswith((".", "~$"))]
    return [path for path, is_dir in shown if not is_dir], [path for path, is_dir in shown if is_dir]


def _tables_among(files: list[Path]) -> dict[Path, _Name]:
    names = {path: _name(path) for path in files}
    formats = {name.format for name in names.values()}
    best = next((rank for rank in _FORMATS_BY_RANK if not formats.isdisjoint(rank)), ())
    tables = {path: name for path, name in names.items() if name.format in best}
    stems = {name.stem for name in tables.values()}
    for path, name in names.items():
        if name.format in _WORKBOOKS and name.stem not in stems:
            raise _workbook_error(path)
    return tables


def node_paths(folder: Path) -> tuple[dict[str, Path], list[str]]:
    """Each node's table, or, in a folder with no tables, each node's subfolder. Also notes on the rest."""
    files, subfolders = listing(folder)
    tables = _tables_among(files)
    if subfolders and all(name.format in _TEXT for name in tables.values()):
        nodes = [(path.name, path) for path in subfolders if _tables_among(listing(path)[0])]
        tables = {} if nodes else tables
    if tables or not subfolders:
        nodes = [(name.stem, path) for path, name in tables.items() if not name.rotation]
    check_node_ids((node, repr(str(path))) for node, path in nodes)
    rotated = [path.name for path, name in tables.items() if name.rotation]
    notes = [
        f"{what} such as {names[0]!r} are passed over: {fix}"
        for what, names, fix in [
            ("rotated files", rotated, "put each node's in a subfolder, or set data.join_files"),
            ("subfolders", [path.name for path in subfolders], "they are nodes only beside no table"),
        ]
        if names and tables
    ]
    return dict(nodes), notes


def _oldest_first(folder: Path) -> list[Path]:
    """The files of one log. The one being written has the name that the others add a date or number to."""
    # A file that is being compressed is there twice, and only the original is whole.
    paths = {name: path for path, name in reversed(_tables_among(listing(folder)[0]).items())}
    live = {dated[1] for name in paths if (dated := re.match(r"(.+?)[._-]\d{4}", name.stem))}

    def age(name: _Name) -> tuple[Any, ...]:
        is_count = name.rotation.isdecimal() and len(name.rotation) < 4  # The higher, the older.
        rotation = (
            (-int(name.rotation), "")
            if is_count
            else (int(not name.rotation), re.sub(r"\D", "", name.rotation))
        )
        return name.stem in live, natural_key(name.stem), rotation

    return [paths[name] for name in sorted(paths, key=age)]


def _workbook_error(path: Path) -> FedlarkError:
    return FedlarkError(f'{path} is a workbook, which is not read: save it as "CSV UTF-8", or move it away')


def _is_other_format(head: bytes) -> bool:
    """A binary file, markup, or lines of `key: value`."""
    return b"\0" in head[:1024] or bool(re.match(rb"\s*<[?!\w]|[\s-]*\w+:\s[^,;|\t]*$", head))


def _ended_size(file: IO[bytes]) -> int | None:
    """Of a plain file whose last line is ended."""
    if not isinstance(file, io.BufferedReader):
        return None
    size = file.seek(-1, os.SEEK_END) + 1
    return size if file.read(1) == b"\n" else None


def _text_frame(
    path: Path, config: DataConfig, text: Collection[str], growing: bool, only_head: bool
) -> Frame:
    form, source = _name(path).format, str(path)
    with open_bytes(path) as file:
        content = file.read(_HEAD_BYTES)
        if len(content) == _HEAD_BYTES and not only_head:
            content += file.read(parsers.SHORT_BYTES)
        is_long, content = len(content) > parsers.SHORT_BYTES, content.removeprefix(codecs.BOM_UTF8)
        if form in _JSON or (form not in DELIMITED and records.START.match(content)):
            return records.read_records(
                content + file.read() if is_long else content, source, config.decimal, text
            )
        if form not in (*DELIMITED, *_TEXT) and _is_other_format(content):
            raise FedlarkError(f"{path} is in a format that is not read: a table is {FORMATS}")
        delimited.refuse_long_line(content, source)
        how = source, config.decimal, text, growing or only_head
        if is_long:
            position = file.tell()
            # pandas reads a path on several cores. If the file grew meanwhile, it may have seen half a line.
            if size := _ended_size(file):
                with suppress(FedlarkError, UnicodeDecodeError):  # A true fault is met again below.
                    frame = delimited.read_table(content, *how, whole=path)
                    if path.stat().st_size == size:
                        return frame
            file.seek(position)
            content += file.read()
    return delimited.read_table(content, *how)


def _file_frame(path: Path, config: DataConfig, text: Collection[str], growing: bool, head: bool) -> Frame:
    suffix = path.suffix.lower()
    if suffix in _WORKBOOKS:
        raise _workbook_error(path)
    try:
        if suffix not in _ARRAYS:
            return srsran.with_clock(_text_frame(path, config, text, growing, head))
        table, shaped = (pd.read_parquet(path), {}) if suffix in _PARQUET else arrays.read_npz(path, config)
    except UnicodeDecodeError as error:
        raise FedlarkError(f'{path} is not UTF-8 text: save it as "CSV UTF-8"') from error
    except (*READ_ERRORS, ValueError, zipfile.BadZipFile, pyarrow.ArrowException) as error:
        cause = " ".join(str(getattr(error, "strerror", None) or error).split())
        raise FedlarkError(f"cannot read {path}: {cause}") from error
    frame = cells.tidy(table, str(path), config.decimal, text)
    frame.columns |= shaped
    return frame


def _folder_frame(folder: Path, config: DataConfig, text: Collection[str]) -> Frame:
    if not (paths := _oldest_first(folder)):
        raise FedlarkError(f"{folder} holds no table: expected {FORMATS} files")
    parts = [_file_frame(path, config, text, True, False) for path in paths]
    filled = [part for part in parts if len(part)]
    for before, part in pairwise(filled):
        if 2 * len(before.columns.keys() & part.columns.keys()) <= min(
            len(before.columns), len(part.columns)
        ):
            raise FedlarkError(
                f"{before.source} and {part.source} have other columns, so they are not one log: "
                "does one lack its header?"
            )
    frame = cells.joined(parts, str(folder), text)
    if filled:
        sessions = (
            np.zeros(len(part), np.int64) if part.sessions is None else part.sessions for part in filled
        )
        starts = [np.diff(own, prepend=-1) > 0 for own in sessions]
        frame.sessions = np.concatenate(starts).cumsum()
    return frame


def text_columns(config: DataConfig) -> set[str]:
    """Those whose cells stay as written: 007 is not node 7."""
    return {config.node, *config.categories, *([config.time] if config.time and config.time_format else [])}


def read_frame(path: Path, config: DataConfig, text: Collection[str] = ()) -> Frame:
    """A table file of any format, or a folder of the files that one log is rotated into."""
    text = text_columns(config).union(text)
    if path.is_dir():
        return _folder_frame(path, config, text)
    return _file_frame(path, config, text, config.join_files, False)


def first_rows(path: Path, config: DataConfig) -> Frame:
    """Enough of a text file or a folder to tell what wrote it. One that cannot be read says so when it is."""
    with suppress(FedlarkError):
        for file in _oldest_first(path) if path.is_dir() else [path]:
            # A base station's first records hold no rows until a UE attaches.
            for only_head in (True, False) if file.suffix.lower() not in _ARRAYS else ():
                if (frame := _file_frame(file, config, text_columns(config), True, only_head)).columns:
                    return frame
    return Frame({})
