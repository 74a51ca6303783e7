"""The open routes, and the event stream. They answer while the store is down."""

import asyncio
import time
from collections.abc import AsyncIterator

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import PlainTextResponse
from fastapi.sse import EventSourceResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from fedlark_cloud.rest.access import Access
from fedlark_cloud.rest.events import MAX_STREAMS, encode
from fedlark_cloud.rest.models import Health, RunStatus, Status, StoreState
from fedlark_cloud.rest.monitor import Monitor
from fedlark_cloud.rest.ports import node_count
from fedlark_cloud.rest.store_watch import StoreWatch
from fedlark_cloud.runs.queue import RunQueue

STATUS_INTERVAL_S = 2.0
_CAUSE_WITHHELD = "the cause is shown with the token, as by `fedlark status`"


def open_routes(queue: RunQueue, monitor: Monitor) -> APIRouter:
    router = APIRouter(tags=["open"])

    @router.get("/healthz")
    async def health() -> Health:
        """The cloud is up."""
        return Health()

    @router.get("/v1/status")
    async def status(request: Request) -> Status:
        """Totals for the fleet and the current run."""
        return _status(queue, monitor, request.state.is_operator)

    @router.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        """Prometheus metrics."""
        return Response(generate_latest(monitor.metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return router


def event_routes(queue: RunQueue, monitor: Monitor, access: Access) -> APIRouter:
    router = APIRouter(tags=["runs"])
    store = StoreWatch(queue.runs)

    async def stream(request: Request) -> AsyncIterator[bytes]:
        """It ends with the browser's session."""
        told = None
        with monitor.events.subscribed() as inbox:
            while access.is_operator(request):
                yield encode("status", _status(queue, monitor, is_operator=True))
                if (problem := await store.problem()) != told:
                    yield encode("store", StoreState(problem=(told := problem)))
                due_s = time.monotonic() + STATUS_INTERVAL_S
                while (wait_s := due_s - time.monotonic()) > 0:
                    try:
                        event = await asyncio.wait_for(inbox.get(), wait_s)
                    except TimeoutError:
                        break
                    if event is None or not access.is_operator(request):
                        return
                    yield event

    @router.get(
        "/v1/events", response_class=Response, responses={200: {"content": {"text/event-stream": {}}}}
    )
    async def events(request: Request) -> Response:
        """Server-sent events, each with one JSON object.

        `status` (a Status) comes at once and every 2 s, `run` (a RunRecord) when a run changes, `round`
        (a RoundSummary) when one ends, `deleted` (a RunRecord), and `store` when the store stops or starts
        answering. Nothing is replayed after a reconnection.
        """
        if monitor.events.stream_count >= MAX_STREAMS:
            raise HTTPException(429, f"the cloud serves at most {MAX_STREAMS} event streams")
        return EventSourceResponse(stream(request), headers={"X-Accel-Buffering": "no"})

    return router


def _status(queue: RunQueue, monitor: Monitor, is_operator: bool) -> Status:
    record = queue.current
    run = RunStatus.model_validate(record, from_attributes=True) if record else None
    if run and run.error and not is_operator:
        run.error = _CAUSE_WITHHELD
    agents = monitor.fleet.agents()
    return Status(agents=len(agents), nodes=node_count(agents), run=run)
