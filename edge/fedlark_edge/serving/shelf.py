"""A node's shelf: the few models that it has been offered, and which of them it serves."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import chain

from pydantic import BaseModel

from fedlark_core.config.link import LINK_METHOD
from fedlark_core.errors import FedlarkError
from fedlark_core.learning.trained_model import TrainedModel
from fedlark_core.tasks.adoption import offered_methods
from fedlark_core.wire.serving import MAX_SHELVED, Command, Shelved
from fedlark_edge.state import Blobs, NodeState

FORMAT = 1
_KEY, _PREFIX = "shelf", "model/"
_UNOFFERED_RUNS = 2
"""Of the runs that never reached the shelf, as cancelled ones do not, this many keep their models."""


def model_key(run_id: str, method: str) -> str:
    """Of the model as the run made and scored it."""
    return f"{_PREFIX}{run_id}/{method}"


def fitted_key(entry: Shelved, part: str) -> str:
    return f"fitted/{entry.run}/{entry.method}/{part}"


def methods_by_run(blobs: Blobs) -> dict[str, list[str]]:
    """The methods of which the node keeps a model. Runs and methods are in the order in which they came."""
    runs: dict[str, list[str]] = {}
    for key in blobs.names(_PREFIX):
        run, _, method = key.removeprefix(_PREFIX).rpartition("/")
        runs.setdefault(run, []).append(method)
    return runs


def _same_use(method: str, other: str) -> bool:
    """A node serves a predictor and a link controller side by side."""
    return (method == LINK_METHOD) == (other == LINK_METHOD)


class Shelf(BaseModel):
    format: int = FORMAT
    node: str
    dataset: str
    entries: list[Shelved] = []
    """Oldest first."""
    pins: list[tuple[str, str]] = []
    """The run and method of each pinned entry."""
    last_command: str = ""
    inherited: list[str] = []
    """Runs from before the shelf, when models were kept for good. Only deleting such a run removes them."""

    @classmethod
    def read(cls, state: NodeState, blobs: Blobs, but_run: str | None = None) -> "Shelf":
        """A state with no shelf has had each run's model admitted, unless it was only the baseline."""
        if stored := blobs.get(_KEY):
            shelf = cls.model_validate_json(stored)
            if shelf.format > FORMAT:
                raise FedlarkError(f"{state.path} is from a newer fedlark: upgrade this one")
            return shelf
        runs = {run: methods for run, methods in methods_by_run(blobs).items() if run != but_run}
        offers = [(run, method) for run, methods in runs.items() for method in offered_methods(methods)]
        if set(chain(*runs.values())) - {"local", LINK_METHOD}:
            offers = [(run, method) for run, method in offers if method != "local"]
        written_at = datetime.fromtimestamp(state.path.stat().st_mtime if offers else 0, UTC)
        entries = [Shelved(run=run, method=method, added_at=written_at) for run, method in offers]
        return cls(node=state.node, dataset=state.dataset, entries=entries, inherited=list(runs))

    def served(self, like: str = "") -> Shelved | None:
        """The predictor, or whatever is put to the same use as a model of the method `like`."""
        own = [entry for entry in self.entries if _same_use(entry.method, like)]
        pinned = [entry for entry in own if self.is_pinned(entry)]
        return next(reversed(pinned or [entry for entry in own if entry.verdict == "admitted"]), None)

    def all_served(self) -> list[Shelved]:
        """Oldest first."""
        served = self.served(), self.served(LINK_METHOD)
        return [entry for entry in self.entries if entry in served]

    def is_pinned(self, entry: Shelved) -> bool:
        return (entry.run, entry.method) in self.pins

    def find(self, run: str, method: str) -> Shelved | None:
        return next((entry for entry in self.entries if (entry.run, entry.method) == (run, method)), None)

    def add(self, entry: Shelved) -> None:
        same = self.find(entry.run, entry.method)
        self.entries = [*(other for other in self.entries if other is not same), entry]

    def obey(self, command: Command) -> None:
        if command.id and command.id == self.last_command:
            return
        self.last_command = command.id
        if command.action == "unpin":
            self.pins = []
        elif command.action == "rollback":
            self._roll_back()
        elif chosen := [entry for entry in self.entries if entry.run == command.run]:
            for entry in chosen:
                self._pin(entry)
        else:
            runs = ", ".join(entry.run for entry in self.entries[::-1][:MAX_SHELVED]) or "none"
            raise FedlarkError(f"it has no model of run {command.run}, only of: {runs}")

    def _roll_back(self) -> None:
        """It pins, or the next run could bring the same fault back before anyone has looked into it."""
        if not (served := self.all_served()):
            raise FedlarkError("it serves no model")
        place = self.entries.index(present := served[-1])
        earlier = [entry for entry in self.entries[:place] if _same_use(entry.method, present.method)]
        if not (sound := [entry for entry in earlier if entry.verdict == "admitted"]):
            raise FedlarkError("it has no earlier model to go back to")
        self.entries[place] = present.model_copy(update={"verdict": "rolled back"})
        self._pin(sound[-1])

    def _pin(self, entry: Shelved) -> None:
        self.pins = [pin for pin in self.pins if not _same_use(pin[1], entry.method)]
        self.pins.append((entry.run, entry.method))

    def forget(self, blobs: Blobs, runs: Collection[str]) -> None:
        self.entries = [entry for entry in self.entries if entry.run not in runs]
        self.pins = [pin for pin in self.pins if pin[0] not in runs]
        for run in runs:
            blobs.delete(f"{_PREFIX}{run}/")
            blobs.delete(f"fitted/{run}/")
            blobs.drop_payloads(f"{run}/")

    def trim(self, blobs: Blobs) -> None:
        """What was turned down goes first, so that bad runs cannot push out the models to go back to."""
        while len(own := [entry for entry in self.entries if entry.run not in self.inherited]) > MAX_SHELVED:
            needed = {entry.run for entry in (*self.all_served(), self.entries[-1])}
            spare = [entry for entry in own if entry.run not in needed]
            self.forget(blobs, [min(spare, key=lambda entry: entry.verdict == "admitted").run])
        shelved = {entry.run for entry in self.entries}.union(self.inherited)
        self.forget(blobs, [run for run in methods_by_run(blobs) if run not in shelved][:-_UNOFFERED_RUNS])


@contextmanager
def editing(
    state: NodeState, is_fenced: bool = False, but_run: str | None = None
) -> Iterator[tuple[Shelf, Blobs]]:
    """All changes are one write."""
    with state.changing_blobs(is_fenced) as blobs:
        shelf = Shelf.read(state, blobs, but_run)
        if is_fenced:  # Only an order knows the names for certain.
            shelf.node, shelf.dataset = state.node, state.dataset
        yield shelf, blobs
        shelf.trim(blobs)
        blobs.put(_KEY, shelf.model_dump_json().encode())


def shelved_model(blobs: Blobs, entry: Shelved) -> TrainedModel:
    blob = blobs.get(fitted_key(entry, "model")) or blobs.get(model_key(entry.run, entry.method))
    return TrainedModel.from_bytes(blob or b"")


def keep_model(state: NodeState, run: str, method: str, model: TrainedModel, is_lasting: bool) -> None:
    """A lasting state gets its shelf first, or the model would be served before it has been judged."""
    if not is_lasting:
        state.put(model_key(run, method), model.to_bytes())
        return
    with editing(state, is_fenced=True, but_run=run) as (_, blobs):
        blobs.put(model_key(run, method), model.to_bytes())
