"""Opening a dataset of any kind: its nodes, and each one's training, validation and test rows."""

import difflib
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from fedlark_core.arrays import Ints
from fedlark_core.config.data import BUILT_IN, COLUMN_KEYS, MAX_ROWS, DataConfig
from fedlark_core.errors import FedlarkError, RefusedError
from fedlark_core.node_ids import check_node_ids
from fedlark_core.rows import Rows
from fedlark_core.seeds import generator_for
from fedlark_edge.data import (
    cells,
    files,
    images,
    partition,
    raw_logs,
    reports,
    sc2,
    small_tables,
    srsran,
    tables,
    times,
    vehicles,
)
from fedlark_edge.data.frame import Frame, Stacked
from fedlark_edge.data.simulator import simulate_links

_GATHER_THREADS = 2
_GATHERED_ROWS = 10_000
"""A node's mean rows, from which threads gain more than they cost."""
_PROBED_NODES = 8
Source = Path | str | pd.DataFrame | Mapping[str, pd.DataFrame]


@dataclass(frozen=True)
class NodeRows:
    train: Rows
    validation: Rows
    test: Rows
    dropped: int
    """Rows of the node's table that were left out, as those with no label are."""
    sizes: tuple[int, int, int]
    """What the node says of the three parts' lengths. No cell changes it in a `blind` split."""


@dataclass(frozen=True)
class Dataset:
    nodes: list[str]
    config: DataConfig
    load: Callable[[str], tables.Table]
    simulated: bool = False
    credit: str | None = None
    kind: Literal["tables", "images"] = "tables"
    dropped: int = 0
    """Rows left out that belong to no node."""
    notes: tuple[str, ...] = ()
    """What else was left out, for the user to read."""
    is_public: bool = False
    held_out: Rows | None = None
    """The rows that no node holds, in random order."""
    shared_rows: int = 0
    """Rows that more than one node holds."""
    train_rows: Mapping[str, int] | None = None
    """By node, where the partition fixes them in place of the shares."""
    reach: int = 1
    """The most examples that differ if one record of the user's file does; MAX_ROWS if that may be all."""
    expect: Callable[[Sequence[str]], None] = lambda nodes: None
    """Is told which nodes may be loaded next, so that small ones are read together."""

    @property
    def is_dealt(self) -> bool:
        """Whether the nodes are shares of one pool."""
        return self.config.partition is not None or self.kind == "images"

    @property
    def is_dealt_by_label(self) -> bool:
        return self.config.partition not in (None, "iid")

    def ignores(self, key: str) -> str | None:
        """Why this key of `data` has no effect here, if it has none."""
        needs = {"classes_per_node": ("label-skew", "vehicles"), "dirichlet_alpha": ("dirichlet",)}
        if key in needs and self.config.partition not in needs[key]:
            return f'it is for data.partition = "{needs[key][0]}"'
        if key in ("train_share", "validation_share", "recent") and self.train_rows:
            return "vehicles have the published numbers of training and test rows"
        if key in ("rows", "drift") and not self.simulated:
            return "it is for the simulator"
        if key == "nodes" and not (self.simulated or self.is_dealt):
            return "these data name their own nodes; data.partition deals them anew"
        if key == "join_files" and self.is_public:
            return "it is for your own files"
        if key == "time_unit" and self.config.recent_s is None:
            return "it is for a duration in data.recent; a channel trace has radio.trace_time_unit"
        if key in COLUMN_KEYS and self.kind == "images":
            return "images have no columns"
        return None

    def read(self, node: str, blind: bool = False) -> NodeRows:
        """The node's rows, split in time order. A part of a very small node may be empty.

        A `blind` split counts unlabelled rows and keeps empty columns, so that its shape betrays no cell.
        """
        if blind and self.config.recent_s is not None:
            raise RefusedError(
                "one row's time can change all that a duration holds: at level 'private', give data.recent "
                "as a count of rows"
            )
        rows, unlabelled, remarks = self.load(node)
        rows, gaps = (tables.with_empty_columns(rows), unlabelled.tolist()) if blind else (rows, [])
        total, train_share = len(rows) + len(gaps), self.config.train_share
        shares = train_share, train_share + self.config.validation_share
        ends = [self.train_rows[node] if self.train_rows else int(share * total + 1e-6) for share in shares]
        train_end, validation_end = (end - bisect_left(gaps, end) for end in ends)
        parts = rows[:train_end], rows[train_end:validation_end], rows[validation_end:]
        sizes = ends[0], ends[1] - ends[0], total - ends[1]
        if not rows.form.window:
            return NodeRows(*parts, len(unlabelled) + remarks, sizes)
        train, validation, test = windows = [part.as_windows() for part in parts]
        counts = [max(size - rows.form.window.span + 1, 0) for size in sizes]
        first, second, third = counts if blind else map(len, windows)
        return NodeRows(
            train, validation, test, sum(counts) - sum(map(len, windows)) + remarks, (first, second, third)
        )


def _check_error_value(frames: Callable[[str], Frame], nodes: list[str], config: DataConfig) -> None:
    """A mistyped `error_value` would call every frame a success."""
    if config.error_value is None:
        return
    seen: set[str] = set()
    for frame in map(frames, nodes):
        seen.update(tables.label_values(frame, config)[1] if len(frame) else ())
        if seen & tables.error_classes(config):
            return
    if len(seen) > 1:
        values = ", ".join(map(repr, sorted(seen)[:10]))
        raise FedlarkError(f"data.error_value {config.error_value!r} never occurs: the label holds {values}")


def _check_ignored(frames: Callable[[str], Frame], nodes: list[str], config: DataConfig) -> None:
    """A mistyped name would leave in the column that it was meant to keep out."""
    unseen, columns = set(config.ignore) - set(DataConfig().ignore), set[str]()
    for node in nodes:
        if not unseen:
            return
        columns.update(frames(node).columns)
        unseen -= columns
    for name in sorted(unseen):
        for close in difflib.get_close_matches(name, columns - {*config.ignore, *config.labels}, 1, 0.75):
            raise FedlarkError(f"data.ignore names {name!r}, which no table has: did you mean {close!r}?")


def _pool(rows: Rows, positions: Mapping[str, Ints], frame: Frame, config: DataConfig) -> Dataset:
    """Gathers every node's rows now, so that the pooled copy can be freed."""
    recent = times.recent(frame, config)
    with ThreadPoolExecutor(_GATHER_THREADS) as threads:
        each = threads.map if len(rows) >= _GATHERED_ROWS * len(positions) else map
        gathered = each(lambda own: tables.own_rows(rows, recent(own), config), positions.values())
        by_node = dict(zip(positions, gathered, strict=True))
    unowned = len(rows) - sum(map(len, positions.values()))
    return Dataset(sorted(by_node), config, by_node.__getitem__, dropped=unowned)


def _partitioned(rows: Rows, frame: Frame, config: DataConfig, seed: int) -> Dataset:
    if config.partition == "vehicles":
        return _on_vehicles(rows, config, seed)
    if frame.columns and times.time_column(frame, config):
        order = times.time_order(frame, config)
    else:  # Pooled files are often sorted by class, which would split into unlike parts.
        order = generator_for(seed, "shuffle").permutation(len(rows))
    labels = np.zeros(len(rows), np.int64) if config.is_regression else rows.labels
    groups = partition.group(partition.deal(labels, config, seed), config.nodes, order)
    nodes = partition.node_names("node", config.nodes)
    return _pool(rows, dict(zip(nodes, groups, strict=True)), frame, config)


def _on_vehicles(rows: Rows, config: DataConfig, seed: int) -> Dataset:
    rows = tables.own_rows(rows, None, config).rows
    generator = generator_for(seed, "vehicles")
    train, test = vehicles.deal(rows, config, generator.permutation(len(rows)))
    nodes = partition.node_names("vehicle", config.nodes)
    positions = {node: np.concatenate(parts) for node, *parts in zip(nodes, train, test, strict=True)}
    holders = np.bincount(np.concatenate(list(positions.values())), minlength=len(rows))
    return Dataset(
        nodes,
        config,
        lambda node: tables.Table(rows[positions[node]]),
        held_out=rows[generator.permutation(np.flatnonzero(holders == 0))],
        shared_rows=int((holders > 1).sum()),
        train_rows=dict(zip(nodes, map(len, train), strict=True)),
    )


def _node_column(frame: Frame, config: DataConfig) -> tuple[Ints, list[str]]:
    """Each row's node, or -1, and the nodes' ids, which keep their case."""
    codes, distinct = cells.distinct(frame, config.node)
    ids = [cells.plain(cell) if isinstance(cell, float) else " ".join(str(cell).split()) for cell in distinct]
    nodes = {node: index for index, node in enumerate(sorted(set(ids) - {""}))}
    check_node_ids((node, f"{node!r} in {frame.source}") for node in nodes)
    return cells.recode(codes, [nodes.get(node, -1) for node in ids]), list(nodes)


def _positions_by_node(frame: Frame, name: str, config: DataConfig) -> dict[str, Ints]:
    if config.node in frame.columns or config.node not in ("", DataConfig().node):
        frame.require(config.node, "node")
        owners, nodes = _node_column(frame, config)
    else:
        check_node_ids([(name, repr(frame.source))])
        owners, nodes = np.zeros(len(frame), dtype=np.int8), [name]
    if not nodes:
        raise FedlarkError(f"{frame.source}: the node column {config.node!r} is empty")
    return dict(zip(nodes, partition.group(owners, len(nodes), times.time_order(frame, config)), strict=True))


def _one_table(frame: Frame, name: str, config: DataConfig, seed: int) -> Dataset:
    if not len(frame):
        raise FedlarkError(f"{frame.source} has no rows")
    _check_error_value(lambda _: frame, [name], config)
    _check_ignored(lambda _: frame, [name], config)
    if config.partition is not None:
        dataset = _partitioned(tables.all_rows(frame, config), frame, config, seed)
    else:
        with ThreadPoolExecutor(1) as helper:  # Converting and sorting take about as long as each other.
            positions = helper.submit(_positions_by_node, frame, name, config)
            dataset = _pool(tables.all_rows(frame, config), positions.result(), frame, config)
    return replace(dataset, dropped=dataset.dropped + frame.dropped)


def table_a_node(
    frames: Callable[[str], Frame],
    nodes: list[str],
    config: DataConfig,
    seed: int,
    stack: small_tables.Stacker = lambda nodes: None,
) -> Dataset:
    if config.partition is not None:
        pool = cells.joined([frames(node) for node in sorted(nodes)], "the pooled tables")
        return _one_table(pool, "pool", config, seed)

    def load(node: str) -> tables.Table:
        frame = frames(node)
        if config.node in frame and len(cells.distinct(frame, config.node)[1]) > 1:
            raise FedlarkError(
                f"{frame.source} is one node, but its column {config.node!r} names several: "
                'set data.join_files to read all files as one table, or data.node to ""'
            )
        return tables.node_rows(frame, config)

    _check_error_value(frames, nodes, config)
    _check_ignored(frames, nodes, config)
    reader = small_tables.Reader(load, stack, config)
    return Dataset(sorted(nodes), config, reader.load, expect=reader.expect)


def _logs(logs: raw_logs.Logs, config: DataConfig, seed: int) -> Dataset:
    dataset = table_a_node(logs.frames.__getitem__, list(logs.frames), config, seed)
    return replace(dataset, notes=logs.notes, reach=logs.reach)


def _users_table(frame: Frame, name: str, config: DataConfig, seed: int) -> Dataset:
    if len(frame) and raw_logs.is_raw(frame, config):
        return _logs(raw_logs.read_raw(lambda _: frame, [name], config), config, seed)
    return _one_table(frame, name, config, seed)


def _users_tables(
    frames: Callable[[str], Frame],
    heads: Callable[[str], Frame],
    stack: small_tables.Stacker,
    nodes: list[str],
    config: DataConfig,
    seed: int,
) -> Dataset:
    """`heads` gives a table's first rows, which tell raw logs from other tables before any is read whole."""
    is_raw = False
    for node in nodes[:_PROBED_NODES]:
        with suppress(FedlarkError):  # A node that cannot be read says so when it is.
            is_raw = is_raw or raw_logs.is_raw(heads(node), config)
    if is_raw:
        return _logs(raw_logs.read_raw(frames, nodes, config), config, seed)
    return table_a_node(frames, nodes, config, seed, stack)


def _images(path: Path | None, config: DataConfig, seed: int) -> Dataset:
    if config.is_regression or config.has_windows:
        raise FedlarkError("IDX images are classified one by one: for another task, save them as NPZ")
    rows = images.load_images(path)
    config = config.model_copy(update={"classes": rows.classes})
    dataset = _partitioned(rows, Frame({}, "the images"), config, seed)
    return replace(dataset, kind="images", credit=None if path else images.MNIST_CREDIT)


def _sc2(path: Path, config: DataConfig, seed: int) -> Dataset:
    file = sc2.Sc2File(path)
    config = config.model_copy(update={"features": config.features or sc2.STUDY_COLUMNS})
    return replace(table_a_node(file.frame, file.nodes, config, seed), credit=sc2.CREDIT)


def _built_in(name: str, config: DataConfig, seed: int) -> Dataset:
    if name == "simulated":
        dataset = table_a_node(
            lambda node: simulate_links([node], config, seed).frame,
            partition.node_names("link", config.nodes),
            config,
            seed,
            lambda nodes: (
                simulate_links(nodes, config, seed) if config.rows <= small_tables.MOST_ROWS else None
            ),
        )
        return replace(dataset, simulated=True)
    if name == "colosseum":
        from fedlark_edge.data import colosseum  # pooch is slow to import.

        # The public table of derived rows is the dataset here, so an epsilon is for one of those.
        logs = replace(raw_logs.read_scope(*colosseum.fetch_logs(), config, reports.running_mean), reach=1)
        return replace(_logs(logs, config, seed), credit=colosseum.CREDIT)
    if name == "mnist":
        return _images(None, config, seed)
    raise FedlarkError(f"there is no built-in dataset {name!r}: choose from {', '.join(BUILT_IN)}")


def _in_folder(folder: Path, config: DataConfig, seed: int) -> Dataset:
    paths, notes = files.node_paths(folder)
    if not paths:
        raise FedlarkError(f"{folder} holds no table: expected {files.FORMATS} files, one a node")
    if len(paths) == 1:
        [(name, path)] = paths.items()
        dataset = _users_table(files.read_frame(path, config), name, config, seed)
    else:
        dataset = _users_tables(
            lambda node: files.read_frame(paths[node], config),
            lambda node: files.first_rows(paths[node], config),
            lambda nodes: small_tables.of_files({node: paths[node] for node in nodes}, config),
            list(paths),
            config,
            seed,
        )
    return replace(dataset, notes=(*notes, *dataset.notes))


def _at_path(path: Path, config: DataConfig, seed: int) -> Dataset:
    if not path.exists():
        raise FedlarkError(f"{path} does not exist, and is not a built-in dataset ({', '.join(BUILT_IN)})")
    if images.image_files(path):
        return _images(path, config, seed)
    if path.suffix.lower() in sc2.SUFFIXES and not path.is_dir():
        return _sc2(path, config, seed)
    if scope_files := raw_logs.scope_files(path):
        return _logs(raw_logs.read_scope(path, scope_files, config), config, seed)
    if path.is_dir() and not config.join_files:
        return _in_folder(path, config, seed)
    return _users_table(files.read_frame(path, config), files.node_id(path), config, seed)


def _in_memory(source: object, config: DataConfig, seed: int) -> Dataset:
    def tidy(table: object, name: str) -> Frame:
        if not isinstance(table, pd.DataFrame):
            raise FedlarkError(f"{name} is a {type(table).__name__}, not a path, a name or a DataFrame")
        return srsran.with_clock(cells.tidy(table, name, config.decimal, files.text_columns(config)))

    if not isinstance(source, Mapping):
        return _users_table(tidy(source, "the data"), "node", config, seed)
    if not source:
        raise FedlarkError("the data has no nodes")
    check_node_ids((str(key), f"the key {key!r}") for key in source)
    by_node = {str(key): table for key, table in source.items()}

    def frame(node: str) -> Frame:
        return tidy(by_node[node], f"the table of {node!r}")

    def stack(nodes: Sequence[str]) -> Stacked | None:
        return small_tables.of_dataframes({node: by_node[node] for node in nodes})

    return _users_tables(frame, frame, stack, list(by_node), config, seed)


def open_dataset(source: Source, config: DataConfig, seed: int) -> Dataset:
    """Text is only ever a built-in name, since it may come from the network. A user's path is a `Path`."""
    if isinstance(source, str):
        dataset = replace(_built_in(source, config, seed), is_public=True)
    else:
        dataset = (
            _at_path(source, config, seed) if isinstance(source, Path) else _in_memory(source, config, seed)
        )
    if config.has_windows:  # A row whose time changes leaves the windows at one place, and enters others.
        span = config.history + (config.horizon or 0)
        dataset = replace(dataset, reach=min(dataset.reach * (2 * span - 1), MAX_ROWS))
    # A duration is counted back from the newest row, whose time alone can move it past all the others.
    return dataset if config.recent_s is None else replace(dataset, reach=MAX_ROWS)
