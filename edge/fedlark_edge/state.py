"""What a node keeps between rounds and runs: its personal models, and its privacy ledger."""

import hashlib
import math
import re
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from fedlark_core.config.privacy import CAP_DELTA
from fedlark_core.errors import FedlarkError, RefusedError
from fedlark_edge.commits import Commits
from fedlark_edge.privacy.accountant import Cost, calibrate, changed_row_bound, gaussian

FORMAT = 2

_FENCES = "CREATE TABLE fences (cloud TEXT PRIMARY KEY, fence INTEGER NOT NULL)"
_FENCING = "INSERT INTO fences VALUES (?, ?) ON CONFLICT (cloud) DO UPDATE SET fence = excluded.fence"
_TABLES = (
    _FENCES,
    "CREATE TABLE blobs (key TEXT PRIMARY KEY, value BLOB NOT NULL)",
    "CREATE TABLE ledger (series TEXT PRIMARY KEY, rdp BLOB, failure REAL, step TEXT, payload BLOB)",
    f"PRAGMA user_version = {FORMAT}",
)


class FencedError(FedlarkError):
    """The node has been leased to another agent since this one got it."""


def folder_name(text: str) -> str:
    """A readable name that is safe on any file system, and distinct for distinct text."""
    digest = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]
    return f"{re.sub(r'[^A-Za-z0-9_]', '_', text)[:48]}-{digest}"


def check_writable(root: Path) -> None:
    """Tries what every node will need of the state folder: a new folder, a file lock and a synced write."""
    try:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        with TemporaryDirectory(dir=root, prefix=".check-") as scratch:
            NodeState(Path(scratch), "", "").put("", b"")
    except (OSError, FedlarkError) as error:
        cause = error.__cause__ or error
        raise FedlarkError(
            f"cannot write to the state folder {root} ({getattr(cause, 'strerror', cause)}): "
            "let this user write there, or give another with --state"
        ) from error


@dataclass(frozen=True)
class Blobs:
    """A node's blobs, within one transaction."""

    _database: sqlite3.Connection | None

    def get(self, key: str) -> bytes | None:
        return next((value for (value,) in self._run("SELECT value FROM blobs WHERE key = ?", key)), None)

    def names(self, prefix: str) -> list[str]:
        """In the order in which they were last written."""
        query = "SELECT key FROM blobs WHERE substr(key, 1, ?) = ? ORDER BY rowid"
        return [key for (key,) in self._run(query, len(prefix), prefix)]

    def put(self, key: str, blob: bytes) -> None:
        self._run("REPLACE INTO blobs VALUES (?, ?)", key, blob)

    def delete(self, prefix: str) -> None:
        self._run("DELETE FROM blobs WHERE substr(key, 1, ?) = ?", len(prefix), prefix)

    def drop_payloads(self, prefix: str) -> None:
        """Of the ledger's series that will not be repeated. Their costs stay."""
        query = "UPDATE ledger SET step = NULL, payload = NULL WHERE substr(series, 1, ?) = ?"
        self._run(query, len(prefix), prefix)

    def _run(self, query: str, *values: str | int | bytes) -> list[Any]:
        return self._database.execute(query, values).fetchall() if self._database else []


@dataclass(frozen=True)
class NodeState:
    """One SQLite file, open only during a call. A write is on disk when the call returns.

    The ledger groups releases in series, such as the rounds of one method in one run. For each it keeps
    the summed cost, and the latest step's payload so that a repeated step sends the same bytes again.
    """

    root: Path
    dataset: str
    node: str
    fence: int = 0
    """The lease's number. Once a higher one has written, this holder's writes are refused."""
    cap: float | None = None
    """The most epsilon that all releases together may spend, at `CAP_DELTA`."""
    cloud: str = ""
    """The one that gave the lease. Each cloud numbers its own, so only its fences are compared."""
    commits: Commits | None = None
    """With these, a write is checked at once, but is sure to be on disk only after `settle`."""

    @cached_property
    def path(self) -> Path:
        return self.root / folder_name(self.dataset) / folder_name(self.node) / "state.sqlite"

    def get(self, key: str) -> bytes | None:
        return self._blob("SELECT value FROM blobs WHERE key = ?", key)

    def put(self, key: str, blob: bytes) -> None:
        with self._writing() as database:
            database.execute("REPLACE INTO blobs VALUES (?, ?)", (key, blob))

    def delete(self, prefix: str) -> None:
        """Removes the blobs whose keys start so. The ledger is never touched."""
        if self.path.exists():
            with self._writing() as database:
                database.execute("DELETE FROM blobs WHERE substr(key, 1, ?) = ?", (len(prefix), prefix))

    @contextmanager
    def blobs(self) -> Iterator[Blobs]:
        """To read, as they stand at one moment."""
        with self._reading() as database:
            if database:
                database.execute("BEGIN")
            yield Blobs(database)

    @contextmanager
    def changing_blobs(self, is_fenced: bool = True) -> Iterator[Blobs]:
        with self._writing(is_fenced) as database:
            yield Blobs(database)

    def released(self, series: str, step: str = "") -> bytes | None:
        """The payload of this step, if it is the latest of its series."""
        return self._blob("SELECT payload FROM ledger WHERE series = ? AND step = ?", series, step)

    def release(self, series: str, cost: Cost, payload: bytes, step: str = "") -> bytes:
        """Records a release, and returns what may now be sent: the earlier payload if the step has one."""
        with self._writing() as database:
            found = database.execute(
                "SELECT payload FROM ledger WHERE series = ? AND step = ?", (series, step)
            )
            if earlier := found.fetchone():
                return bytes(earlier[0])
            if self.cap is not None:
                self._hold_cap(_spent(database, ""), cost)
            _add(database, series, cost, step, payload)
        return payload

    def raise_to(self, cost: Cost) -> None:
        """Makes the ledger's total at least this, for rows that have been released under another name."""
        with self._writing(is_fenced=False) as database:
            spent = _spent(database, "")
            with np.errstate(invalid="ignore"):
                lacking = cost - spent
            _add(database, "carried/", Cost(np.nan_to_num(lacking.rdp, posinf=np.inf), lacking.failure))

    def check_cap(self, cost: Cost) -> None:
        """Refuses now what `release` would refuse, before the work is done."""
        if self.cap is not None:
            self._hold_cap(self.spent(), cost)

    def spent(self, prefix: str = "") -> Cost:
        """The composed cost of the series whose names start so."""
        with self._reading() as database:
            return _spent(database, prefix) if database else Cost()

    def epsilon(self, prefix: str = "", delta: float = CAP_DELTA) -> float:
        return self.spent(prefix).epsilon(delta)

    def settle(self) -> None:
        with self._guard():
            if self.commits:
                self.commits.wait(self.node)

    def _hold_cap(self, spent: Cost, cost: Cost) -> None:
        after = (spent + cost).epsilon(CAP_DELTA)
        if self.cap is not None and after > self.cap:
            noise = calibrate(self.cap, CAP_DELTA, lambda noise: spent + gaussian(noise))
            left = math.floor(9.8 * gaussian(noise).epsilon(CAP_DELTA)) / 10 if noise else 0
            raise RefusedError(
                f"this would take its total epsilon from {spent.epsilon(CAP_DELTA):.2f} to {after:.2f}, "
                f"past the cap of {self.cap:g}; what is left allows a method an epsilon of {left:g}"
            )

    def _blob(self, query: str, *keys: str) -> bytes | None:
        with self._reading() as database:
            row = database.execute(query, keys).fetchone() if database else None
        return row[0] if row else None

    @contextmanager
    def _reading(self) -> Iterator[sqlite3.Connection | None]:
        if not self.path.exists():
            yield None
            return
        with self._guard(), closing(self._connect()) as database:
            yield database if self._is_set_up(database) else None

    @contextmanager
    def _writing(self, is_fenced: bool = True) -> Iterator[sqlite3.Connection]:
        with self._guard(), ExitStack() as stack:
            database = stack.enter_context(closing(self._connect()))
            # Emptying the journal is as safe in a power cut as deleting it, and waits half as long.
            database.execute("PRAGMA journal_mode = TRUNCATE")
            database.execute("PRAGMA synchronous = FULL")
            database.execute("BEGIN IMMEDIATE")
            if not self._is_set_up(database):
                for statement in _TABLES:
                    database.execute(statement)
            _upgrade(database)
            fencing = f"{_FENCING} WHERE fence <= excluded.fence"
            if is_fenced and not database.execute(fencing, (self.cloud, self.fence)).rowcount:
                raise FencedError(f"node {self.node!r} now belongs to another agent")
            yield database
            if self.commits:
                self.commits.start(self.node, database)
                stack.pop_all()
            else:
                database.execute("COMMIT")

    def _connect(self) -> sqlite3.Connection:
        self.settle()
        if not self.path.exists():
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        return sqlite3.connect(self.path, timeout=30, isolation_level=None, check_same_thread=False)

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            raise FedlarkError(
                f"cannot use the state of node {self.node!r} in {self.path}: {error}"
            ) from error

    def _is_set_up(self, database: sqlite3.Connection) -> bool:
        found = _format(database)
        if found > FORMAT:
            raise FedlarkError(
                f"{self.path} has format {found}, from a newer fedlark; this one reads {FORMAT}"
            )
        return bool(found)


def _format(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def _costs(database: sqlite3.Connection, prefix: str) -> dict[str, Cost]:
    query = "SELECT series, rdp, failure FROM ledger WHERE substr(series, 1, ?) = ? ORDER BY series"
    rows = database.execute(query, (len(prefix), prefix))
    costs = {series: Cost(np.frombuffer(rdp, "<f8"), failure) for series, rdp, failure in rows}
    if _format(database) == 1:
        return {series: _from_format_1(series, cost) for series, cost in costs.items()}
    return costs


def _from_format_1(series: str, cost: Cost) -> Cost:
    """Format 1 counted an added row. A changed one moves counts root 2 times as far, but not a score."""
    if series.startswith(("survey/", "sample/")):
        return cost * 2
    return cost if series.endswith("/score") else changed_row_bound(cost)


def _upgrade(database: sqlite3.Connection) -> None:
    if _format(database) < FORMAT:
        for series, cost in _costs(database, "").items():
            row = cost.rdp.astype("<f8").tobytes(), cost.failure, series
            database.execute("UPDATE ledger SET rdp = ?, failure = ? WHERE series = ?", row)
        database.execute("DROP TABLE holder")  # Its fence does not say which cloud it came from.
        database.execute(_FENCES)
        database.execute(f"PRAGMA user_version = {FORMAT}")


def _spent(database: sqlite3.Connection, prefix: str) -> Cost:
    return sum(_costs(database, prefix).values(), Cost())


def _add(database: sqlite3.Connection, series: str, cost: Cost, step: str = "", payload: bytes = b"") -> None:
    total = _costs(database, series).get(series, Cost()) + cost
    row = (series, total.rdp.astype("<f8").tobytes(), total.failure, step, payload)
    database.execute("REPLACE INTO ledger VALUES (?, ?, ?, ?, ?)", row)
