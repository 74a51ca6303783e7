"""Finding the models that nodes keep in an edge's state folder."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from pathlib import Path

from fedlark_core.config.link import LINK_METHOD
from fedlark_core.errors import FedlarkError
from fedlark_core.learning.trained_model import TrainedModel
from fedlark_edge.serving.predictor import Predictor
from fedlark_edge.state import NodeState, folder_name

PREFERRED_METHODS = ("personal", "fedavg")
_BASELINE = "local"
_PREFIX = "model/"
_CACHED_PREDICTORS = 256


def model_key(run_id: str, method: str) -> str:
    return f"{_PREFIX}{run_id}/{method}"


@dataclass(frozen=True)
class Kept:
    run: str
    method: str
    model: TrainedModel


class _StateFile(NodeState):
    """A node's state known by its file, `root`, as the names of its dataset and node may not be."""

    @property
    def path(self) -> Path:
        return self.root

    def models(self) -> list[tuple[str, str]]:
        """The run and method of each kept model, oldest first."""
        with self._reading() as database:
            query = "SELECT key FROM blobs WHERE key GLOB ? ORDER BY rowid"
            keys = database.execute(query, (f"{_PREFIX}*",)).fetchall() if database else []
        return [key.removeprefix(_PREFIX).rpartition("/")[::2] for (key,) in keys]


def choose_method(methods: Collection[str], wanted: str | None, whose: str) -> str:
    """The wanted method; by default a preferred one, or the only one."""
    defaults = [*PREFERRED_METHODS, *(methods if len(methods) == 1 else ())]
    chosen = wanted or next((method for method in defaults if method in methods), None)
    if chosen is None or chosen not in methods:
        cause = f"there is no {wanted!r} model" if wanted else "choose a method"
        raise FedlarkError(f"{cause}: {whose} models are {', '.join(methods) or 'none'}")
    return chosen


def state_files(state_dir: Path, node: str | None, dataset: str | None) -> list[Path]:
    folders = ["*" if name is None else folder_name(name) for name in (dataset, node)]
    return sorted(state_dir.glob("/".join([*folders, NodeState(state_dir, "", "").path.name])))


def methods_by_run(file: Path) -> dict[str, list[str]]:
    """The methods of which the node keeps a model. Runs and methods are in the order in which they came."""
    runs: dict[str, list[str]] = {}
    for run, method in _StateFile(file, "", file.parent.name).models():
        runs.setdefault(run, []).append(method)
    return runs


def _newest(runs: dict[str, list[str]], wanted: str | None) -> tuple[str, str]:
    """The newest run with the wanted method; by default the newest run's best method.

    Most runs train the baseline first, and it must not displace the last run's model while they go on.
    """
    if wanted:
        choose_method(dict.fromkeys(chain(*runs.values())), wanted, "the node's")
        return [run for run, methods in runs.items() if wanted in methods][-1], wanted
    # A link model chooses an MCS, and is no answer to a question for a predictor.
    others = {run: [name for name in methods if name != LINK_METHOD] for run, methods in runs.items()}
    runs = {run: methods for run, methods in others.items() if methods} or runs
    run = ([run for run, methods in runs.items() if methods != [_BASELINE]] or list(runs))[-1]
    ranked = [*PREFERRED_METHODS, *(method for method in runs[run] if method != _BASELINE), _BASELINE]
    return run, next(method for method in ranked if method in runs[run])


def kept_model(files: list[Path], method: str | None) -> Kept:
    """The newest model of the one node among `files` that keeps any."""
    holders = [(file, runs) for file in files if (runs := methods_by_run(file))]
    if not holders:
        raise FedlarkError("no model is kept for that node: check its name, or let a run finish first")
    if len(holders) > 1:
        # A folder's name is the node's or dataset's, made safe, and a digest.
        what, level = ("node", 0) if len({file.parent.name for file, _ in holders}) > 1 else ("dataset", 1)
        names = sorted({file.parents[level].name.rpartition("-")[0] for file, _ in holders})
        raise FedlarkError(
            f"choose a {what}: models are kept for {', '.join(names[:8])}{', ...' * (len(names) > 8)}"
        )
    [(file, runs)] = holders
    run, method = _newest(runs, method)
    blob = _StateFile(file, "", file.parent.name).get(model_key(run, method))
    return Kept(run, method, TrainedModel.from_bytes(blob or b""))


def current_predictor(
    state_dir: Path, node: str | None, method: str | None, dataset: str | None
) -> tuple[Kept, Predictor]:
    """Loaded again only after the node's state has changed, so a new run's model is served at once."""
    files = state_files(state_dir, node, dataset)
    return _loaded(tuple((file, file.stat().st_mtime_ns) for file in files), method)


@lru_cache(_CACHED_PREDICTORS)
def _loaded(versions: tuple[tuple[Path, int], ...], method: str | None) -> tuple[Kept, Predictor]:
    kept = kept_model([file for file, _ in versions], method)
    return kept, Predictor(kept.model)
