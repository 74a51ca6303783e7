"""Reading many nodes' small tables of numbers as one, since each alone would spend its time on calls.

A node gets the rows that it would get alone. Where that is in doubt, or it has a fault, it is read alone.
"""

import codecs
import csv
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from fedlark_core.config.data import DataConfig
from fedlark_core.errors import FedlarkError
from fedlark_core.rows import BINARY_CLASSES
from fedlark_edge.data import cells, files, parsers, srsran, tables, times
from fedlark_edge.data.frame import Cells, Frame, Stacked
from fedlark_edge.data.layout import layout_of

MOST_ROWS = 1024
_MOST_BYTES = 2**17
_NUMBER_BYTES = b"0123456789+-.eEnaNA\r\n"
_LONG_NUMBER = 1e15
"""From here on the parser keeps a whole number whole, if its column starts with one."""

Stacker = Callable[[Sequence[str]], Stacked | None]
"""Stacks those of the nodes that it can."""


@dataclass
class Reader:
    """The first of the expected nodes to be loaded reads the others too."""

    _load_alone: Callable[[str], tables.Table]
    _stack: Stacker
    _config: DataConfig
    _expected: Sequence[str] = ()
    _read: dict[str, tables.Table] = field(default_factory=dict)

    def expect(self, nodes: Sequence[str]) -> None:
        self._expected, self._read = nodes, {}

    def load(self, node: str) -> tables.Table:
        if len(self._expected) > 1 and node in self._expected:
            nodes, self._expected = self._expected, ()
            with suppress(FedlarkError):
                if stacked := self._stack(nodes):
                    self._read.update(_tables(stacked, self._config))
        return self._read.pop(node, None) or self._load_alone(node)


def _tables(stacked: Stacked, config: DataConfig) -> Iterator[tuple[str, tables.Table]]:
    """Cells are converted at once. What a node's cells say of a whole column is asked of each node."""
    frame, lengths = stacked
    if (
        config.node in {*frame.columns, *config.labels, *(config.features or ()), config.time or None}
        or srsran.CARRIER in frame
    ):
        return
    # With a node column, a clock that starts again on each node is still known for one.
    owners = np.arange(len(lengths)).repeat(list(lengths.values()))
    pool = replace(frame, columns=frame.columns | {config.node: owners})
    if (rows := tables.all_rows(pool, config)).form.array:
        return
    settled = times.DEFAULT_TIME if config.time is None else config.time
    doubtful = [name for name in frame.columns if name != settled and times.may_hold_times(name)]
    with_times = times.time_columns(pool, doubtful, config)
    starts = np.cumsum([0, *lengths.values()]).tolist()
    empty_columns = np.logical_and.reduceat(np.isnan(rows.values), starts[:-1]).sum(axis=1).tolist()
    for node, span, empty in zip(lengths, map(slice, starts, starts[1:]), empty_columns, strict=True):
        own = Frame({name: column[span] for name, column in frame.columns.items()}, units=frame.units)
        if empty or (doubtful and times.time_columns(own, doubtful, config) != with_times):
            continue
        with suppress(FedlarkError):
            if rows.classes not in (BINARY_CLASSES, ()):
                tables.classified(own, config)  # It refuses stray classes.
            yield node, tables.in_time_order(rows[span], own, config)


def of_dataframes(by_node: Mapping[str, object]) -> Stacked | None:
    """Those with the columns and types of the first."""
    small = {
        node: table
        for node, table in by_node.items()
        if isinstance(table, pd.DataFrame)
        and 0 < len(table) <= MOST_ROWS
        and 8 * table.size <= _MOST_BYTES
        and not any(table.index.names)
    }
    if (first := next(iter(small.values()), None)) is None:
        return None
    header = first.columns.tolist(), first.dtypes.tolist()
    if not all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in header[1]):
        return None
    alike = {
        node: own for node, own in small.items() if (own.columns.tolist(), own.dtypes.tolist()) == header
    }
    frame = cells.tidy(pd.concat(alike.values(), ignore_index=True), "the tables")
    return Stacked(frame, {node: len(table) for node, table in alike.items()})


def of_files(paths: Mapping[str, Path], config: DataConfig) -> Stacked | None:
    """The delimited files that have the first one's header, and below it only whole lines of numbers."""
    contents = {node: content for node, path in paths.items() if (content := _short_content(path))}
    try:
        layout = layout_of(first := next(iter(contents.values()), b""), "the first file")
    except (UnicodeDecodeError, csv.Error):
        return None
    if not layout or layout.header_record or layout.separator == ";" or config.decimal == ",":
        return None
    if len(layout.names) < 2 or not all(layout.names) or files.text_columns(config) & set(layout.names):
        return None
    header, allowed = first[: layout.header_bytes], _NUMBER_BYTES + layout.separator.encode()
    bodies = {node: own[len(header) :] for node, own in contents.items() if own.startswith(header)}
    bodies = {
        node: own for node, own in bodies.items() if own.endswith(b"\n") and not own.translate(None, allowed)
    }
    lengths = {node: own.count(b"\n") for node, own in bodies.items()}
    columns = parsers.regular_columns(b"".join([header, *bodies.values()]), layout, ".", ()) if bodies else []
    if not columns or len(columns[0]) != sum(lengths.values()) or not all(map(_is_plain, columns)):
        return None
    if np.isnan(columns[1:]).all(axis=0).any():  # A row of one cell may be no data.
        return None
    return Stacked(Frame(dict(zip(layout.names, columns, strict=True))), lengths)


def _short_content(path: Path) -> bytes:
    with suppress(OSError):
        if path.suffix.lower() in files.DELIMITED and 0 < path.stat().st_size <= _MOST_BYTES:
            return path.read_bytes().removeprefix(codecs.BOM_UTF8)
    return b""


def _is_plain(column: Cells) -> bool:
    """Whether it holds numbers, of the type that any of its cells would have given it as the first."""
    kind = column.dtype.kind
    return kind in "if" and bool(((np.abs(column) >= _LONG_NUMBER) == (kind == "i")).all())
