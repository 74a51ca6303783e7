"""A run's folder: its store, its nodes' state, and the files that users read."""

import json
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import filelock
from pydantic import PrivateAttr, ValidationError

from fedlark_cloud.runbook import RunBook
from fedlark_cloud.store import SqliteStore
from fedlark_core.config.build import explain
from fedlark_core.errors import FedlarkError
from fedlark_core.files import write_whole as write_whole
from fedlark_core.results import FORMAT, Result, RoundRecord

if TYPE_CHECKING:
    import pandas as pd

    from fedlark.predictor import Predictor

STORE, STATE, LOCK = "run.sqlite", "state", "run.lock"
RESULT, ROUNDS, REPORT = "result.json", "rounds.jsonl", "report.html"
FIGURES = (
    *("edge_accuracy", "frame_accuracy", "balanced_accuracy", "log_loss", "test_accuracy", "train_loss"),
    *("epsilon", "epsilon_covers", "noisy_scores", "energy_j", "time_s", "rounds", "uplink_bytes"),
)


class RunResult(Result):
    """A result, with the folder that holds its rounds and models."""

    _folder: Path = PrivateAttr()
    _scratch: TemporaryDirectory[str] | None = PrivateAttr(None)

    @property
    def folder(self) -> Path:
        """With no `out`, it is temporary and lasts as long as this object."""
        return self._folder

    def round_records(self) -> list[RoundRecord]:
        with (self.folder / ROUNDS).open("rb") as lines:
            return [RoundRecord.model_validate_json(line) for line in lines]

    def predictor(self, node: str | None = None, method: str | None = None) -> "Predictor":
        """A node's model, or the global one, as `Predictor.load` chooses it."""
        from fedlark.predictor import Predictor

        return Predictor.load(self.folder, node, method)

    def table(self) -> "pd.DataFrame":
        """A row for each method, with the figures that any of them has."""
        import pandas as pd

        rows = {name: {key: getattr(method, key) for key in FIGURES} for name, method in self.methods.items()}
        table = pd.DataFrame.from_dict(rows, orient="index").dropna(axis=1, how="all").rename_axis("method")
        return table if table["noisy_scores"].any() else table.drop(columns="noisy_scores")

    def __repr__(self) -> str:
        return f"Run {self.run_id}\n{self.table().to_string()}"

    __str__ = __repr__


def load(folder: str | Path) -> RunResult:
    """The finished run in this folder."""
    path = Path(folder).expanduser() / RESULT
    try:
        stored: Any = json.loads(path.read_bytes())
    except FileNotFoundError:
        hint = ": finish it with `fedlark run --resume`" if (path.parent / STORE).exists() else ""
        if any(path.parent.glob(f"point*/{RESULT}")):
            hint = ": it is a sweep, whose runs are in its subfolders"
        raise FedlarkError(f"{path.parent} holds no finished run{hint}") from None
    except (OSError, ValueError) as error:
        raise FedlarkError(f"cannot read {path}: {error}") from None
    if isinstance(stored, dict) and stored.get("format", 1) not in range(1, FORMAT + 1):
        raise FedlarkError(
            f"{path} has format {stored['format']} and this fedlark reads up to {FORMAT}: upgrade fedlark"
        )
    try:
        result = RunResult.model_validate(stored)
    except ValidationError as error:
        raise FedlarkError(f"{path} is not a fedlark result ({explain(error)})") from None
    result._folder = path.parent
    return result


@contextmanager
def claim(folder: Path, resume: bool) -> Iterator[RunBook]:
    """Opens the folder's store for this process alone. A run that fails before any round leaves nothing."""
    is_new = not folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / LOCK)
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise FedlarkError(f"another fedlark is running in {folder}") from None
    except OSError as error:
        raise FedlarkError(f"cannot write to {folder}: {error.strerror}") from None
    is_spent = False
    try:
        resumable = (folder / STORE).exists()
        taken = next(
            (name for name in (STORE, RESULT, ROUNDS, REPORT, STATE) if (folder / name).exists()), None
        )
        if taken and not (resume and resumable):
            way_out = "add --resume to carry it on, or choose" if resumable else "choose"
            raise FedlarkError(f"{folder} already holds a run ({taken}): {way_out} another --out")
        with closing(SqliteStore(folder / STORE)) as store:
            book = RunBook(store)
            book.check_format()
            try:
                yield book
            except FedlarkError:
                is_spent = not resumable and not any(record.rounds for record in book.records())
                raise
    finally:
        lock.release()
        (folder / LOCK).unlink(missing_ok=True)
        if is_spent:
            (folder / STORE).unlink()
            shutil.rmtree(folder / STATE, ignore_errors=True)
            if is_new:
                folder.rmdir()
