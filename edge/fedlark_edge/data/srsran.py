"""Rows from the `*_metrics.csv` logs of a Colosseum (SCOPE) srsRAN base station: a report every 250 ms.

A row is a report in which the UE sent uplink blocks, and its label says whether any failed. Its features
come from earlier reports: the report's own SINR and mean MCS are measured on the very blocks to be predicted.
"""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from fedlark_core import gaps
from fedlark_core.errors import FedlarkError
from fedlark_core.node_ids import check_node_ids
from fedlark_edge.data import cells
from fedlark_edge.data.delimited import read_header, read_table

MIN_ROWS = 500
_SUFFIX = "_metrics.csv"
_MAX_DEPTH = 4
_COLOSSEUM_IMSI_PREFIX = "10101234560"
_RECENT_REPORTS = 8
ROWS_PER_REPORT = 1 + 2 * _RECENT_REPORTS
"""A report shapes its own row and those after it: in two places, if its time is what changes."""
_BLOCKS, _ERRORS = "rx_pkts uplink", "rx_errors uplink (%)"
_RECORD_KEY = ["timestamp", "rnti", "dl_cqi", "ul_sinr", "ul_mcs", _BLOCKS]
_FROM_LAST_REPORT = {
    "num_ues": "num_ues",
    "prev_cqi": "dl_cqi",
    "prev_ul_buffer_bytes": "ul_buffer [bytes]",
    "prev_dl_prbs": "sum_granted_prbs",
}
_FROM_LAST_BUSY_REPORT = {
    "prev_sinr_db": "ul_sinr",
    "prev_mcs": "ul_mcs",
    "prev_phr_db": "phr",
    "prev_blocks": _BLOCKS,
}
_NEEDED = sorted({*_RECORD_KEY, *_FROM_LAST_REPORT.values(), *_FROM_LAST_BUSY_REPORT.values(), _ERRORS})
_DECIMALS = {"prev_cqi": 2, "prev_sinr_db": 2, "prev_mcs": 2, "prev_bler": 4, "recent_bler": 4}


@dataclass(frozen=True)
class Logs:
    frames: dict[str, pd.DataFrame]
    notes: tuple[str, ...]


def log_files(path: Path) -> list[Path]:
    """The logs at or below a path; none if files of that name are ordinary tables."""
    patterns = (f"{'*/' * depth}[!.]*{_SUFFIX}" for depth in range(_MAX_DEPTH + 1))
    found = [file for pattern in patterns for file in path.glob(pattern)] if path.is_dir() else [path]
    found = sorted(file for file in found if file.name.endswith(_SUFFIX))
    return found if any(_ERRORS in read_header(file) for file in found) else []


def _node_id(file: Path, root: Path) -> str:
    imsi = file.name.removesuffix(_SUFFIX).removeprefix(_COLOSSEUM_IMSI_PREFIX)
    return "_".join([*file.relative_to(root).parts[-3:-1], f"ue{imsi}"]).lower()


def derive_rows(reports: pd.DataFrame) -> pd.DataFrame:
    """One UE's reports, in time order, as a table of rows."""
    is_busy = reports[_BLOCKS] > 0
    busy = reports[is_busy]
    last_report, last_busy = reports.shift()[is_busy], busy.shift()
    last_bler = last_busy[_ERRORS] / 100
    rows = pd.DataFrame(
        {
            "t": busy["timestamp"],
            **{name: last_report[column] for name, column in _FROM_LAST_REPORT.items()},
            **{name: last_busy[column] for name, column in _FROM_LAST_BUSY_REPORT.items()},
            "prev_bler": last_bler,
            "recent_bler": last_busy[_ERRORS].rolling(_RECENT_REPORTS, min_periods=1).mean() / 100,
            "gap_ms": busy["timestamp"].diff(),
            "error": np.sign(busy[_ERRORS]),
        }
    )
    return rows.iloc[1:].round(_DECIMALS)


def read_logs(root: Path, files: list[Path]) -> Logs:
    """A node is one UE in one run. A record that cumulative logs repeat stays in its first run."""
    root = root if root.is_dir() else root.parent
    check_node_ids((_node_id(file, root), repr(str(file))) for file in files)
    frames, incomplete, short = {}, [], 0
    seen: dict[str, set[bytes]] = defaultdict(set)
    for file in files:
        table = read_table(file)
        if absent := [column for column in _NEEDED if column not in table.columns]:
            incomplete.append(f"{file.relative_to(root)} is left out: it has no column {absent[0]!r}")
            continue
        reports = pd.DataFrame(
            {column: gaps.readings(cells.numbers(table, column), column) for column in _NEEDED}
        )
        known, fresh = seen[file.name], []
        for record in map(np.ndarray.tobytes, reports[_RECORD_KEY].to_numpy()):
            fresh.append(record not in known)
            known.add(record)
        rows = derive_rows(reports[np.array(fresh, dtype=bool)].sort_values("timestamp", kind="stable"))
        if len(rows) >= MIN_ROWS:
            frames[_node_id(file, root)] = rows
        else:
            short += 1
    notes = [*incomplete, *[f"{short} logs with under {MIN_ROWS} busy reports are left out"] * bool(short)]
    if not frames:
        raise FedlarkError(f"{root} holds no usable log: {notes[-1]}")
    return Logs(frames, tuple(notes))
