"""A run's folder: its store, its nodes' state, and the files that users read."""

import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import filelock
from pydantic import ValidationError

from fedlark_cloud.storage.run_store import RunStore
from fedlark_cloud.storage.store import SqliteStore
from fedlark_core.config.build import explain
from fedlark_core.errors import FedlarkError
from fedlark_core.files import write_whole
from fedlark_core.results import FORMAT, Result, RoundRecord

STORE, STATE, LOCK = "run.sqlite", "state", "run.lock"
RESULT, ROUNDS, REPORT = "result.json", "rounds.jsonl", "report.html"
R = TypeVar("R", bound=Result)


def read_result(folder: Path, kind: type[R]) -> R:
    path = folder / RESULT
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
        return kind.model_validate(stored)
    except ValidationError as error:
        raise FedlarkError(f"{path} is not a fedlark result ({explain(error)})") from None


def write_result(folder: Path, result: Result, rounds: Iterable[RoundRecord]) -> None:
    write_whole(folder / ROUNDS, (f"{line.model_dump_json()}\n".encode() for line in rounds))
    write_whole(folder / RESULT, [result.model_dump_json(indent=1).encode(), b"\n"])


@contextmanager
def claim(folder: Path, resume: bool) -> Iterator[RunStore]:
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
            runs = RunStore(store)
            runs.check_format()
            try:
                yield runs
            except FedlarkError:
                is_spent = not resumable and not any(record.rounds for record in runs.records())
                raise
    finally:
        lock.release()
        (folder / LOCK).unlink(missing_ok=True)
        if is_spent:
            (folder / STORE).unlink()
            shutil.rmtree(folder / STATE, ignore_errors=True)
            if is_new:
                folder.rmdir()


def of_sweep(folder: Path) -> list[Path]:
    """The folders of a sweep's finished runs, in the order of its points."""
    found = (path.parent for path in folder.glob(f"point*/{RESULT}"))
    return sorted(found, key=lambda run: [(len(part), part) for part in run.name.split("-")])
