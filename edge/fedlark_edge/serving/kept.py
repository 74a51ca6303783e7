"""Finding the models that nodes keep in an edge's state folder."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from fedlark_core.config.data import BUILT_IN
from fedlark_core.config.link import LINK_METHOD
from fedlark_core.errors import FedlarkError
from fedlark_core.learning.trained_model import TrainedModel
from fedlark_core.tasks.adoption import PREFERRED_METHODS
from fedlark_edge.serving import shelf as shelves
from fedlark_edge.serving.shelf import Shelf, fitted_key, model_key, shelved_model
from fedlark_edge.state import NodeState, folder_name

ANY_NODE = "*"
"""Holds the fleet's model, for the nodes that have none."""


@dataclass(frozen=True)
class Kept:
    run: str
    method: str
    model: TrainedModel
    file: Path
    is_served: bool = False
    is_fleets: bool = False
    start: bytes = b""
    """What the node's rows have taught the model's adapter."""


class _StateFile(NodeState):
    @property
    def path(self) -> Path:
        return self.root


def state_at(file: Path) -> NodeState:
    """A folder's name is the node's or the dataset's, made safe, and a digest. A shelf has the true one."""
    node, dataset = (folder.name.rpartition("-")[0] for folder in file.parents[:2])
    return _StateFile(file, dataset, node)


def is_for_any_node(file: Path) -> bool:
    return file.parent.name == folder_name(ANY_NODE)


def own_file(file: Path, node: str | None) -> Path:
    """The state of the node for which `file` was found, which may be the one for any node."""
    return file if node is None else file.parents[1] / folder_name(node) / file.name


def choose_method(methods: Collection[str], wanted: str | None, whose: str) -> str:
    """The wanted method; by default a preferred one, or the only one."""
    defaults = [*PREFERRED_METHODS, *(methods if len(methods) == 1 else ())]
    chosen = wanted or next((method for method in defaults if method in methods), None)
    if chosen is None or chosen not in methods:
        cause = f"there is no {wanted!r} model" if wanted else "choose a method"
        raise FedlarkError(f"{cause}: {whose} models are {', '.join(methods) or 'none'}")
    return chosen


def state_files(state_dir: Path, node: str | None, dataset: str | None) -> list[Path]:
    """With a `node`, also those that hold the fleet's model for it."""
    name, datasets = NodeState(state_dir, "", "").path.name, "*" if dataset is None else folder_name(dataset)
    nodes = ["*"] if node is None else {folder_name(node), folder_name(ANY_NODE)}
    return sorted(file for each in nodes for file in state_dir.glob(f"{datasets}/{each}/{name}"))


def own_data_first(files: list[Path]) -> list[Path]:
    """An agent also hosts nodes of the built-in datasets. They must not stand in the way of its radio's."""
    built_in = set(map(folder_name, BUILT_IN))
    return [file for file in files if file.parents[1].name not in built_in] or files


def methods_by_run(file: Path) -> dict[str, list[str]]:
    with state_at(file).blobs() as blobs:
        return shelves.methods_by_run(blobs)


def read_shelf(file: Path) -> Shelf:
    with state_at(file).blobs() as blobs:
        return Shelf.read(state_at(file), blobs)


def scored_model(file: Path, method: str) -> TrainedModel:
    """In a run's own state folder: the model as it was scored."""
    [run] = [run for run, methods in methods_by_run(file).items() if method in methods][-1:]
    return TrainedModel.from_bytes(state_at(file).get(model_key(run, method)) or b"")


def kept_model(files: list[Path], method: str | None) -> Kept:
    """What the one node among `files` serves, or its model of that method from the newest run it took."""
    served = {file: shelf.all_served() for file in files if (shelf := read_shelf(file)).all_served()}
    fitting = [
        file
        for file, entries in served.items()
        if any((entry.method == LINK_METHOD) == (method == LINK_METHOD) for entry in entries)
    ]
    fitting = own_data_first(fitting)
    holders = [file for file in fitting if not is_for_any_node(file)] or fitting or list(served)
    if not holders:
        raise FedlarkError("no model is kept for that node: check its name, or let a run finish first")
    if len(holders) > 1:
        is_node_open = len({file.parent.name for file in holders}) > 1
        names = sorted({state.node if is_node_open else state.dataset for state in map(state_at, holders)})
        raise FedlarkError(
            f"choose a {'node' if is_node_open else 'dataset'}: models are kept for "
            f"{', '.join(names[:8])}{', ...' * (len(names) > 8)}"
        )
    return _kept_in(holders[0], method)


def _kept_in(file: Path, method: str | None) -> Kept:
    with state_at(file).blobs() as blobs:
        shelf = Shelf.read(state_at(file), blobs)
        entry = shelf.served(method or "") or shelf.all_served()[-1]
        if method in (None, entry.method):
            start = blobs.get(fitted_key(entry, "adapter")) or b""
            model = shelved_model(blobs, entry)
            return Kept(entry.run, entry.method, model, file, True, entry.origin == "fleet", start)
        runs, earlier = shelves.methods_by_run(blobs), shelf.entries[: shelf.entries.index(entry)]
        taken = [*(other.run for other in earlier if other.verdict == "admitted"), entry.run]
        method = choose_method(dict.fromkeys(chain(*(runs[run] for run in taken))), method, "the node's")
        run = [run for run in taken if method in runs[run]][-1]
        return Kept(run, method, TrainedModel.from_bytes(blobs.get(model_key(run, method)) or b""), file)
