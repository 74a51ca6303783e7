"""A node's rows as a run first read them, so that a growing log is the same for an agent that takes over."""

import time
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from fedlark_core.files import write_whole
from fedlark_core.forms import PLAIN, Form
from fedlark_core.rows import Rows
from fedlark_core.tensors import load_tensors, save_tensors
from fedlark_edge.data.datasets import NodeRows
from fedlark_edge.state import NodeState

_PARTS = ("train", "validation", "test")


class _Description(BaseModel):
    format: int = 1
    run_id: str
    columns: tuple[str, ...]
    classes: tuple[str, ...]
    categories: dict[str, tuple[str, ...]]
    bounds: tuple[float, float] | None
    units: dict[str, str]
    form: Form = PLAIN
    written: tuple[str, ...] = ()
    dropped: int
    sizes: tuple[int, int, int]


def load_snapshot(state: NodeState, run_id: str) -> NodeRows | None:
    if not _path(state).exists():
        return None
    tensors = load_tensors(_path(state).read_bytes())
    said = _Description.model_validate_json(tensors["description"].tobytes())
    if said.run_id != run_id:
        return None
    names = said.categories, said.bounds, said.units, said.form, said.written
    kind = np.complex64 if said.form.array and said.form.array.is_complex else np.float32
    train, validation, test = (
        Rows(
            tensors[f"{part}.values"].view(kind),
            said.columns,
            tensors[f"{part}.labels"],
            said.classes,
            *names,
            tensors.get(f"{part}.ends"),
        )
        for part in _PARTS
    )
    return NodeRows(train, validation, test, said.dropped, said.sizes)


def save_snapshot(state: NodeState, run_id: str, rows: NodeRows) -> None:
    """It replaces the last run's."""
    description = _Description.model_validate({**vars(rows.train), **vars(rows), "run_id": run_id})
    tensors = {"description": np.frombuffer(description.model_dump_json().encode(), np.uint8)}
    for part in _PARTS:
        own = getattr(rows, part)
        tensors |= {f"{part}.values": own.values.view(np.float32), f"{part}.labels": own.labels}
        tensors |= {} if own.ends is None else {f"{part}.ends": own.ends}
    state.put("snapshot", run_id.encode())  # Refused to an agent that has lost the node.
    write_whole(_path(state), [save_tensors(tensors)])


def taken_at_s(state: NodeState) -> float:
    """The Unix time at which the latest run read the node's rows; without a snapshot, now."""
    return _path(state).stat().st_mtime if _path(state).exists() else time.time()


def _path(state: NodeState) -> Path:
    return state.path.with_name("snapshot.safetensors")
