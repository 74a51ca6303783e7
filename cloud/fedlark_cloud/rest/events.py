"""From the engine's thread to the server-sent event streams."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from fastapi.sse import format_sse_event
from pydantic import BaseModel

from fedlark_cloud.rest.models import RoundSummary
from fedlark_cloud.rounds.run import Observer
from fedlark_cloud.storage.run_store import RunRecord
from fedlark_core.results import RoundRecord

MAX_STREAMS = 100
MAX_BACKLOG = 1000

Inbox = asyncio.Queue[bytes | None]
"""Encoded events; None ends the stream."""


def encode(kind: str, body: BaseModel) -> bytes:
    return format_sse_event(event=kind, data_str=body.model_dump_json())


class Events(Observer):
    """Publishing never waits for a reader. One that falls too far behind is cut off, and must reconnect."""

    def __init__(self) -> None:
        self._inboxes: dict[Inbox, asyncio.AbstractEventLoop] = {}

    @property
    def stream_count(self) -> int:
        return len(self._inboxes)

    def status_changed(self, record: RunRecord) -> None:
        self.publish("run", record)

    def round_finished(self, run_id: str, record: RoundRecord) -> None:
        self.publish("round", RoundSummary.of(run_id, record))

    def publish(self, kind: str, body: BaseModel) -> None:
        if self._inboxes:
            self._send(encode(kind, body))

    def close(self) -> None:
        self._send(None)

    @contextmanager
    def subscribed(self) -> Iterator[Inbox]:
        inbox: Inbox = asyncio.Queue()
        self._inboxes[inbox] = asyncio.get_running_loop()
        try:
            yield inbox
        finally:
            del self._inboxes[inbox]

    def _send(self, event: bytes | None) -> None:
        for inbox, loop in self._inboxes.copy().items():
            with suppress(RuntimeError):  # The server has just stopped.
                loop.call_soon_threadsafe(_deliver, inbox, event)


def _deliver(inbox: Inbox, event: bytes | None) -> None:
    if inbox.qsize() <= MAX_BACKLOG:
        inbox.put_nowait(event if inbox.qsize() < MAX_BACKLOG else None)
