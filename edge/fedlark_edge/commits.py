"""Many nodes' commits at once: each waits for the disk several times, and they can wait together."""

import sqlite3
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing

_AT_ONCE = 16


class Commits(ThreadPoolExecutor):
    """Those of one batch of nodes. A node has at most one under way."""

    def __init__(self) -> None:
        super().__init__(_AT_ONCE, "commit")
        self.latest: dict[str, Future[None]] = {}
        self._room = threading.Semaphore(2 * _AT_ONCE)  # Each holds open files.

    def start(self, node: str, database: sqlite3.Connection) -> None:
        """Commits the connection's transaction, and closes it."""

        def commit() -> None:
            try:
                with closing(database):
                    database.execute("COMMIT")
            finally:
                self._room.release()

        self._room.acquire()
        self.latest[node] = self.submit(commit)

    def wait(self, node: str) -> None:
        """If the node's commit failed, this raises its error each time."""
        if node in self.latest:
            self.latest[node].result()
