"""The store seam: buckets of keyed blobs, written atomically and durably."""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from fedlark_cloud.storage.pieces import PiecedStore
from fedlark_cloud.storage.pieces import Writes as Writes
from fedlark_core.errors import FedlarkError


class Store(Protocol):
    """Thread-safe. Raises UnavailableError while it cannot be reached; repeating a write is harmless."""

    def get(self, bucket: str, keys: Sequence[str]) -> list[bytes | None]: ...

    def items(self, bucket: str) -> dict[str, bytes]: ...

    def write(self, writes: Writes, drop: Sequence[str] = ()) -> None:
        """Empty the buckets in `drop` and apply `writes`: all of it or none."""


class SqliteStore(PiecedStore):
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        with self._guard():
            self._db = sqlite3.connect(path, check_same_thread=False)
            self._db.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                "CREATE TABLE IF NOT EXISTS blobs"
                "(bucket TEXT, key TEXT, value BLOB, PRIMARY KEY (bucket, key))"
            )

    def _get(self, bucket: str, keys: Sequence[str]) -> list[bytes | None]:
        query = "SELECT value FROM blobs WHERE bucket = ? AND key = ?"
        with self._guard():
            found = [self._db.execute(query, (bucket, key)).fetchone() for key in keys]
        return [row and row[0] for row in found]

    def _items(self, bucket: str) -> dict[str, bytes]:
        with self._guard():
            return dict(self._db.execute("SELECT key, value FROM blobs WHERE bucket = ?", (bucket,)))

    def _keys(self, bucket: str) -> list[str]:
        with self._guard():
            return [key for (key,) in self._db.execute("SELECT key FROM blobs WHERE bucket = ?", (bucket,))]

    def _write(self, writes: Writes, drop: Sequence[str]) -> None:
        with self._guard(), self._db:
            self._db.executemany("DELETE FROM blobs WHERE bucket = ?", [(bucket,) for bucket in drop])
            for place, value in writes.items():
                if value is None:
                    self._db.execute("DELETE FROM blobs WHERE bucket = ? AND key = ?", place)
                else:
                    self._db.execute("REPLACE INTO blobs VALUES (?, ?, ?)", (*place, value))

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except sqlite3.DatabaseError as error:
            raise FedlarkError(f"cannot use the run store {self._path}: {error}") from error
