"""The nodes in raw srsRAN logs: those of the SCOPE fork, as on Colosseum, and of stock srsRAN 4G."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from fedlark_core.config.data import DataConfig
from fedlark_core.errors import FedlarkError
from fedlark_core.node_ids import check_node_ids
from fedlark_edge.data import cells, files, partition, reports, srsran
from fedlark_edge.data.frame import Frame

MIN_SCOPE_ROWS = 500
_SUFFIX = "_metrics.csv"
_MAX_DEPTH = 4
_COLOSSEUM_IMSI_PREFIX = "10101234560"
_PROBED_FILES = 32


@dataclass(frozen=True)
class Logs:
    frames: dict[str, Frame]
    notes: tuple[str, ...]
    reach: int


def _files_below(folder: Path) -> list[Path]:
    found = []
    for parent, subfolders, names in os.walk(folder, followlinks=True):
        if len(Path(parent).relative_to(folder).parts) == _MAX_DEPTH:
            subfolders.clear()
        found += [Path(parent, name) for name in names if name.endswith(_SUFFIX) and name[0] != "."]
    return sorted(found)


def scope_files(path: Path) -> list[Path]:
    """The SCOPE logs at or below a path; none if files of that name are other tables."""
    found = _files_below(path) if path.is_dir() else [path] * path.name.endswith(_SUFFIX)
    heads = (files.first_rows(file, DataConfig()) for file in found[:_PROBED_FILES])
    return found if any(srsran.SCOPE_BLER in head for head in heads) else []


def _scope_node(file: Path, root: Path) -> str:
    imsi = file.name.removesuffix(_SUFFIX).removeprefix(_COLOSSEUM_IMSI_PREFIX)
    return "_".join([*file.relative_to(root).parts[-3:-1], f"ue{imsi}"]).lower()


def read_scope(root: Path, paths: list[Path], config: DataConfig, mean: reports.Mean | None = None) -> Logs:
    """A node is one UE in one run. A record that cumulative logs repeat stays in its first run."""
    root = root if root.is_dir() else root.parent
    check_node_ids((_scope_node(file, root), repr(str(file))) for file in paths)
    frames, incomplete, short = {}, [], 0
    seen: dict[str, set[bytes]] = defaultdict(set)
    for file in paths:
        log = files.read_frame(file, DataConfig(join_files=config.join_files))
        if absent := [column for column in ("timestamp", "rnti", *srsran.SCOPE.columns) if column not in log]:
            incomplete.append(f"{file.relative_to(root)} is left out: it has no column {absent[0]!r}")
            continue
        rows = reports.busy_rows(reports.fresh_in_order(log, seen[file.name]), srsran.SCOPE, mean)
        if len(rows) > MIN_SCOPE_ROWS:
            frames[_scope_node(file, root)] = rows.take(slice(1, None))  # The first has no past.
        else:
            short += 1
    notes = incomplete + [f"{short} logs with under {MIN_SCOPE_ROWS} busy reports are left out"] * bool(short)
    if not frames:
        raise FedlarkError(f"{root} holds no usable log: {notes[-1]}")
    return Logs(frames, tuple(notes), reports.ROWS_PER_REPORT)


def _link(log: Frame, config: DataConfig) -> srsran.Link | None:
    """The direction that the label asks for, unless the table has a label of its own."""
    links = () if config.labels[0] in log else srsran.links_in(log)
    return next((link for link in links if link.label == config.label), None)


def is_raw(log: Frame, config: DataConfig) -> bool:
    """Whether `read_raw` must read it: to derive its rows, or since a record holds several nodes' rows."""
    return bool(_link(log, config)) or (config.labels[0] in log and srsran.is_base_station(log))


def _by_ue(log: Frame, column: str) -> dict[str, Frame]:
    codes, names = cells.distinct(log, column)
    members = partition.group(codes, len(names))
    ids = (cells.plain(name) if isinstance(name, float) else str(name).strip() for name in names)
    return {node: log.take(own) for node, own in zip(ids, members, strict=True)}


def read_raw(read: Callable[[str], Frame], names: Sequence[str], config: DataConfig) -> Logs:
    """A UE's log is one node, and a base station's is one for each UE."""
    nodes, notes, reach, most_ues = [], [], 1, 1
    for name in names:
        if not is_raw(log := read(name), config):
            notes.append(f"{log.source} is left out: it is not an srsRAN log with reports of a UE")
            continue
        if srsran.is_base_station(log):
            ues = {srsran.node_name(name, ue): own for ue, own in _by_ue(log, srsran.UE).items()}
        else:
            ues = _by_ue(log, config.node) if config.node in log else {name: log}
        most_ues = max(most_ues, len(ues))
        for node, own in ues.items():
            if link := _link(own, config):  # Idle reports stay, so that no cell changes a blind split.
                own, reach = reports.derive_rows(reports.in_order(own, link), link), reports.ROWS_PER_REPORT
            nodes.append((node, own))
    check_node_ids((node, repr(rows.source)) for node, rows in nodes)
    # A record holds every UE's report, and a partition may deal them all to one node.
    return Logs(dict(nodes), tuple(notes), reach * (most_ues if config.partition else 1))
