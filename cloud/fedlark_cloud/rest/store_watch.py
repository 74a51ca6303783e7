"""Whether the store answers. An idle cloud does not use it, and so would not notice."""

import asyncio

from starlette.concurrency import run_in_threadpool

from fedlark_cloud.storage.run_store import RunStore
from fedlark_core.errors import FedlarkError

_PATIENCE_S = 3


class StoreWatch:
    """All streams share one probe, so a store that hangs holds one thread."""

    def __init__(self, runs: RunStore) -> None:
        self._runs = runs
        self._probe: asyncio.Task[str | None] | None = None

    async def problem(self) -> str | None:
        if self._probe is None or self._probe.done():
            self._probe = asyncio.create_task(run_in_threadpool(self._ask))
        probe = self._probe
        await asyncio.wait([probe], timeout=_PATIENCE_S)
        return probe.result() if probe.done() else "waiting for the store, which does not answer"

    def _ask(self) -> str | None:
        try:
            self._runs.check_format()
        except FedlarkError as error:
            return str(error)
        return None
