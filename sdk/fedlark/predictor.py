"""`fedlark.Predictor`: a trained model found in a run's folder, an edge's state or a file, ready to use."""

import difflib
from contextlib import closing
from pathlib import Path
from typing import Self

from fedlark import run_folder
from fedlark_cloud.storage.run_store import RunStore
from fedlark_cloud.storage.store import SqliteStore
from fedlark_core.errors import FedlarkError
from fedlark_core.files import write_whole
from fedlark_core.learning.trained_model import TrainedModel
from fedlark_core.results import Result
from fedlark_edge.serving import kept, predictor
from fedlark_edge.serving.learner import Learner, can_learn, memory_file

EXPORT_FORMATS = (".safetensors", ".onnx")
MAX_MODEL_BYTES = 2**31


def _from_file(path: Path) -> TrainedModel:
    if path.suffix.lower() == ".onnx":
        raise FedlarkError(f"{path} is for an ONNX runtime: give fedlark the .safetensors file")
    try:
        if path.stat().st_size > MAX_MODEL_BYTES:
            raise FedlarkError("it is above the limit of 2 GiB")
        return TrainedModel.from_bytes(path.read_bytes())
    except OSError as error:
        raise FedlarkError(f"cannot read {path}: {error.strerror}") from error
    except FedlarkError as error:
        raise FedlarkError(f"cannot read {path} as a model: {error}") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise FedlarkError(f"cannot read {path} as a model: its description is damaged") from error


def _from_run(folder: Path, node: str | None, method: str | None) -> tuple[TrainedModel, str]:
    result = run_folder.read_result(folder, Result)
    if not (folder / run_folder.STORE).exists():
        raise FedlarkError(f"{folder} has a result but no models: they are in the cloud and on the edges")
    shared = [name for name, found in result.methods.items() if found.has_global_model]
    if node is None:
        method = kept.choose_method(shared, method, "with no node named, the global")
    else:
        if node not in result.nodes:
            close = difflib.get_close_matches(node, result.nodes, 3, 0)
            raise FedlarkError(f"the run has no node {node!r}; the nearest are {', '.join(map(repr, close))}")
        files = kept.state_files(folder / run_folder.STATE, node, None)
        own = [name for file in files for names in kept.methods_by_run(file).values() for name in names]
        used = [name for name in shared if node in result.methods[name].nodes]
        method = kept.choose_method(dict.fromkeys([*own, *used]), method, "the node's")
        if method in own:
            return kept.scored_model(files[0], method), f"the {method} model of node {node!r}"
    with closing(SqliteStore(folder / run_folder.STORE)) as store:
        runs = RunStore(store)
        runs.check_format()
        return TrainedModel.from_bytes(runs.model(result.run_id, method) or b""), f"the global {method} model"


def find_model(
    source: str | Path, node: str | None = None, method: str | None = None, dataset: str | None = None
) -> tuple[TrainedModel, str]:
    """And which model it is, in words."""
    return _found(Path(source).expanduser(), node, method, dataset)[:2]


def _found(
    path: Path, node: str | None, method: str | None, dataset: str | None
) -> tuple[TrainedModel, str, kept.Kept | None]:
    found = None
    if not path.is_dir():
        if path.exists() and (node or method or dataset):
            raise FedlarkError(f"{path} is one model: it has no node or method to choose")
        model, origin = _from_file(path), f"the model in {path}"
    elif (path / run_folder.RESULT).exists() or (path / run_folder.STORE).exists():
        model, origin = _from_run(path, node, method)
    elif kept.state_files(path, None, None):
        found = kept.kept_model(kept.state_files(path, node, dataset), method)
        model, origin = (
            found.model,
            f"the {'fleet' if found.is_fleets else 'node'}'s {found.method} model from run {found.run}",
        )
    else:
        raise FedlarkError(f"{path} is neither a run's folder nor an edge's state folder")
    return model, origin, found


class Predictor(predictor.Predictor):
    __doc__ = predictor.Predictor.__doc__

    origin = "a model"
    """Which model this is, in words."""

    @classmethod
    def load(
        cls,
        source: str | Path,
        node: str | None = None,
        method: str | None = None,
        dataset: str | None = None,
        memory: str | Path | None = None,
    ) -> Self:
        """From an exported .safetensors file, a run's folder, or an edge's state folder.

        A run's folder gives the node's model, or with no `node` the global one. `method` defaults to
        `personal`, then `fedavg`, then the only one. A state folder gives the model that the node
        serves; `dataset` matters only if several there have a node of that name.

        `memory` is a file that keeps what `observe` teaches. A state folder has one for each node.
        """
        model, origin, found = _found(Path(source).expanduser(), node, method, dataset)
        loaded, path = cls(model), Path(memory).expanduser() if memory else None
        if found and found.is_served and not path:
            path = memory_file(kept.own_file(found.file, node))
        loaded.origin = origin
        loaded.learner = (
            Learner(model, path, found.start if found else b"")
            if path and can_learn(model.encoding)
            else None
        )
        return loaded

    def export(self, path: str | Path, overwrite: bool = False) -> list[Path]:
        """Writes the model with its preprocessing: in the format of `path`'s suffix, or else in both."""
        path = Path(path).expanduser()
        if path.is_dir():
            path /= "model"
        chosen = path.suffix.lower() in EXPORT_FORMATS
        paths = [path] if chosen else [path.with_name(path.name + suffix) for suffix in EXPORT_FORMATS]
        contents = {path: self._serialized(path.suffix.lower()) for path in paths}
        write_new(contents, overwrite)
        return paths

    def _serialized(self, suffix: str) -> bytes:
        if suffix == ".safetensors":
            return self.model.to_bytes()
        from fedlark_core.learning.export import to_onnx  # onnx is slow to import.

        return to_onnx(self.model)


def write_new(contents: dict[Path, bytes], overwrite: bool) -> None:
    for path in contents:
        if path.exists() and not overwrite:
            raise FedlarkError(f"{path} exists: choose another name, or use --overwrite (overwrite=True)")
    for path, content in contents.items():
        write_whole(path, [content])
