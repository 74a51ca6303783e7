"""Keeping the ledgers with the rows, when an operator renames a dataset or deals its rows anew."""

import re
from collections.abc import Collection
from functools import reduce
from pathlib import Path

import filelock
from pydantic import BaseModel

from fedlark_core.errors import FedlarkError
from fedlark_core.files import write_whole
from fedlark_edge.privacy.accountant import Cost
from fedlark_edge.state import NodeState, folder_name


class _Division(BaseModel):
    """How a file or folder was last divided into nodes."""

    format: int = 1
    dataset: str
    rule: str
    nodes: set[str]


def carry_ledgers(state_dir: Path, source: Path, dataset: str, rule: str, nodes: Collection[str]) -> None:
    """After a new division any row may be on any node, so each starts from the most that one had spent."""
    path = state_dir / "sources" / f"{folder_name(str(source.resolve()))}.json"
    now = _Division(dataset=dataset, rule=rule, nodes=set(nodes))
    try:
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        with filelock.FileLock(path.with_suffix(".lock")):
            before = _Division.model_validate_json(path.read_bytes()) if path.exists() else None
            if before and (before.dataset, before.rule) == (dataset, rule):
                for node in now.nodes - before.nodes:
                    _carry_rotated(state_dir, dataset, node, before.nodes)
                now.nodes |= before.nodes
            elif before:
                spent = (NodeState(state_dir, before.dataset, node).spent() for node in before.nodes)
                most = reduce(Cost.at_least, spent, Cost())
                for node in nodes if most.rdp.any() else ():
                    NodeState(state_dir, dataset, node).raise_to(most)
            if now != before:
                write_whole(path, [now.model_dump_json().encode()])
    except OSError as error:
        raise FedlarkError(f"cannot use the state folder {state_dir}: {error.strerror}") from error


def _carry_rotated(state_dir: Path, dataset: str, node: str, known: Collection[str]) -> None:
    """A rotation renames `car7.csv` to such as `car7-20270102.csv`, which then passes for a new node."""
    for origin in (node[: mark.start()] for mark in re.finditer(r"[\W_]", node)):
        if origin in known and (spent := NodeState(state_dir, dataset, origin).spent()).rdp.any():
            NodeState(state_dir, dataset, node).raise_to(spent)
