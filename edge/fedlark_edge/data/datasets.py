"""Opening a dataset of any kind: its nodes, and each one's training, validation and test rows."""

import difflib
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from fedlark_core.arrays import Ints
from fedlark_core.config.data import COLUMN_KEYS, DataConfig
from fedlark_core.errors import FedlarkError
from fedlark_core.node_ids import check_node_ids
from fedlark_core.rows import Rows
from fedlark_core.seeds import generator_for
from fedlark_edge.data import cells, files, images, partition, sc2, srsran, tables, vehicles
from fedlark_edge.data.simulator import simulate_link

BUILT_IN = ("simulated", "colosseum", "mnist")
_GATHER_THREADS = 2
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
    """The most rows that differ if one record of the user's file does."""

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
        if key in ("train_share", "validation_share") and self.train_rows:
            return "vehicles have the published numbers of training and test rows"
        if key in ("rows", "drift") and not self.simulated:
            return "it is for the simulator"
        if key == "nodes" and not (self.simulated or self.is_dealt):
            return "these data name their own nodes; data.partition deals them anew"
        if key in COLUMN_KEYS and self.kind == "images":
            return "images have no columns"
        return None

    def read(self, node: str, blind: bool = False) -> NodeRows:
        """The node's rows, split in time order. A part of a very small node may be empty.

        A `blind` split counts unlabelled rows and keeps empty columns, so that its shape betrays no cell.
        """
        rows, unlabelled, remarks = self.load(node)
        rows, gaps = (tables.with_empty_columns(rows), unlabelled) if blind else (rows, unlabelled[:0])
        total = len(rows) + len(gaps)
        shares = np.cumsum([self.config.train_share, self.config.validation_share])
        ends = np.full(2, self.train_rows[node]) if self.train_rows else (shares * total + 1e-6).astype(int)
        train_end, validation_end = ends - np.searchsorted(gaps, ends)
        parts = rows[:train_end], rows[train_end:validation_end], rows[validation_end:]
        sizes = int(ends[0]), int(ends[1] - ends[0]), total - int(ends[1])
        return NodeRows(*parts, dropped=len(unlabelled) + remarks, sizes=sizes)


def _check_error_value(frames: Callable[[str], pd.DataFrame], nodes: list[str], config: DataConfig) -> None:
    """A mistyped `error_value` would call every frame a success."""
    if config.error_value is None:
        return
    seen: set[str] = set()
    for frame in map(frames, nodes):
        seen.update(() if frame.empty else tables.label_values(frame, config)[1])
        if tables.error_class(config) in seen:
            return
    if len(seen) > 1:
        values = ", ".join(map(repr, sorted(seen)[:10]))
        raise FedlarkError(f"data.error_value {config.error_value!r} never occurs: the label holds {values}")


def _check_ignored(frames: Callable[[str], pd.DataFrame], nodes: list[str], config: DataConfig) -> None:
    """A mistyped name would leave in the column that it was meant to keep out."""
    unseen, columns = set(config.ignore) - set(DataConfig().ignore), set[str]()
    for node in nodes:
        if not unseen:
            return
        columns.update(frames(node).columns)
        unseen -= columns
    for name in sorted(unseen):
        for close in difflib.get_close_matches(name, columns - {*config.ignore, config.label}, 1, 0.75):
            raise FedlarkError(f"data.ignore names {name!r}, which no table has: did you mean {close!r}?")


def _pool(rows: Rows, positions: Mapping[str, Ints], config: DataConfig) -> Dataset:
    """Gathers every node's rows now, so that the pooled copy can be freed."""
    with ThreadPoolExecutor(_GATHER_THREADS) as threads:
        gathered = threads.map(lambda own: tables.own_rows(rows, own, config), positions.values())
        by_node = dict(zip(positions, gathered, strict=True))
    unowned = len(rows) - sum(map(len, positions.values()))
    return Dataset(sorted(by_node), config, by_node.__getitem__, dropped=unowned)


def _partitioned(rows: Rows, order: Ints | None, timed: bool, config: DataConfig, seed: int) -> Dataset:
    if config.partition == "vehicles":
        return _on_vehicles(rows, config, seed)
    if not timed:  # Pooled files are often sorted by class, which would split into unlike parts.
        order = generator_for(seed, "shuffle").permutation(len(rows))
    groups = partition.group(partition.deal(rows.labels, config, seed), config.nodes, order)
    return _pool(rows, dict(zip(partition.node_names("node", config.nodes), groups, strict=True)), config)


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


def _node_column(frame: pd.DataFrame, config: DataConfig) -> tuple[Ints, list[str]]:
    """Each row's node, or -1, and the nodes' ids, which keep their case."""
    codes, distinct = cells.distinct(frame, config.node)
    ids = [cells.plain(cell) if isinstance(cell, float) else " ".join(str(cell).split()) for cell in distinct]
    nodes = {node: index for index, node in enumerate(sorted(set(ids) - {""}))}
    check_node_ids((node, f"{node!r} in {cells.source_of(frame)}") for node in nodes)
    return cells.recode(codes, [nodes.get(node, -1) for node in ids]), list(nodes)


def _positions_by_node(frame: pd.DataFrame, name: str, config: DataConfig) -> dict[str, Ints]:
    if config.node in frame.columns or config.node not in ("", DataConfig().node):
        tables.require(frame, config.node, "node")
        owners, nodes = _node_column(frame, config)
    else:
        check_node_ids([(name, repr(cells.source_of(frame)))])
        owners, nodes = np.zeros(len(frame), dtype=np.int8), [name]
    if not nodes:
        raise FedlarkError(f"{cells.source_of(frame)}: the node column {config.node!r} is empty")
    return dict(
        zip(nodes, partition.group(owners, len(nodes), tables.time_order(frame, config)), strict=True)
    )


def _one_table(frame: pd.DataFrame, name: str, config: DataConfig, seed: int) -> Dataset:
    if frame.empty:
        raise FedlarkError(f"{cells.source_of(frame)} has no rows")
    _check_error_value(lambda _: frame, [name], config)
    _check_ignored(lambda _: frame, [name], config)
    if config.partition is not None:
        rows, timed = tables.all_rows(frame, config), tables.time_column(frame, config) is not None
        dataset = _partitioned(rows, tables.time_order(frame, config), timed, config, seed)
    else:
        with ThreadPoolExecutor(1) as helper:  # Converting and sorting take about as long as each other.
            positions = helper.submit(_positions_by_node, frame.copy(deep=False), name, config)
            dataset = _pool(tables.all_rows(frame, config), positions.result(), config)
    return replace(dataset, dropped=dataset.dropped + frame.attrs.get("dropped", 0))


def _table_a_node(
    frames: Callable[[str], pd.DataFrame], nodes: list[str], config: DataConfig, seed: int
) -> Dataset:
    if config.partition is not None:
        return _one_table(cells.pooled([frames(node) for node in sorted(nodes)]), "pool", config, seed)

    def load(node: str) -> tables.Table:
        frame = frames(node)
        if config.node in frame.columns and frame[config.node].nunique() > 1:
            raise FedlarkError(
                f"{cells.source_of(frame)} is one node, but its column {config.node!r} names several: "
                'join the tables into one, or set data.node to ""'
            )
        return tables.node_rows(frame, config)

    _check_error_value(frames, nodes, config)
    _check_ignored(frames, nodes, config)
    return Dataset(sorted(nodes), config, load)


def _images(path: Path | None, config: DataConfig, seed: int) -> Dataset:
    rows = images.load_images(path)
    dataset = _partitioned(rows, None, False, config.model_copy(update={"classes": rows.classes}), seed)
    return replace(dataset, kind="images", credit=None if path else images.MNIST_CREDIT)


def _logs(root: Path, log_files: list[Path], config: DataConfig, seed: int) -> Dataset:
    logs = srsran.read_logs(root, log_files)
    return replace(open_dataset(logs.frames, config, seed), notes=logs.notes, reach=srsran.ROWS_PER_REPORT)


def _sc2(path: Path, config: DataConfig, seed: int) -> Dataset:
    file = sc2.Sc2File(path)
    config = config.model_copy(update={"features": config.features or sc2.STUDY_COLUMNS})
    return replace(_table_a_node(file.frame, file.nodes, config, seed), credit=sc2.CREDIT)


def _built_in(name: str, config: DataConfig, seed: int) -> Dataset:
    if name == "simulated":
        nodes = partition.node_names("link", config.nodes)
        dataset = _table_a_node(lambda node: simulate_link(node, config, seed), nodes, config, seed)
        return replace(dataset, simulated=True)
    if name == "colosseum":
        from fedlark_edge.data import colosseum  # pooch is slow to import.

        # The public table of derived rows is the dataset here, so an epsilon is for one of those.
        return replace(_logs(*colosseum.fetch_logs(), config, seed), credit=colosseum.CREDIT, reach=1)
    if name == "mnist":
        return _images(None, config, seed)
    raise FedlarkError(f"there is no built-in dataset {name!r}: choose from {', '.join(BUILT_IN)}")


def _at_path(path: Path, config: DataConfig, seed: int) -> Dataset:
    if not path.exists():
        raise FedlarkError(f"{path} does not exist, and is not a built-in dataset ({', '.join(BUILT_IN)})")
    if images.image_files(path):
        return _images(path, config, seed)
    if path.suffix.lower() in sc2.SUFFIXES and not path.is_dir():
        return _sc2(path, config, seed)
    if log_files := srsran.log_files(path):
        return _logs(path, log_files, config, seed)
    by_node = files.table_files(path) if path.is_dir() else {files.node_id(path): path}
    if not by_node:
        raise FedlarkError(f"{path} holds no table: expected CSV, TSV, Parquet or NPZ files, one a node")
    if len(by_node) == 1:
        [(name, file)] = by_node.items()
        return _one_table(files.read_frame(file, config), name, config, seed)
    return _table_a_node(lambda node: files.read_frame(by_node[node], config), list(by_node), config, seed)


def open_dataset(source: Source, config: DataConfig, seed: int) -> Dataset:
    """Text is only ever a built-in name, since it may come from the network. A user's path is a `Path`."""
    if isinstance(source, str):
        return replace(_built_in(source, config, seed), is_public=True)
    if isinstance(source, Path):
        return _at_path(source, config, seed)

    def tidy(frame: object, name: str) -> pd.DataFrame:
        if not isinstance(frame, pd.DataFrame):
            raise FedlarkError(f"{name} is a {type(frame).__name__}, not a path, a name or a DataFrame")
        return cells.tidy(frame, name, config.decimal, {config.node, *config.categories})

    if not isinstance(source, Mapping):
        return _one_table(tidy(source, "the data"), "node", config, seed)
    if not source:
        raise FedlarkError("the data has no nodes")
    check_node_ids((str(key), f"the key {key!r}") for key in source)
    frames = {str(key): frame for key, frame in source.items()}
    return _table_a_node(
        lambda node: tidy(frames[node], f"the table of {node!r}"), list(frames), config, seed
    )
