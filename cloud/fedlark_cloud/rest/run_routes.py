"""Submitting, listing, cancelling and deleting runs."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Path, Query

from fedlark_cloud.rest.errors import documented
from fedlark_cloud.rest.events import Events
from fedlark_cloud.rest.models import Page, Preset, Submission
from fedlark_cloud.rest.paging import DEFAULT_LIMIT, Limit, Offset, page
from fedlark_cloud.rest.submissions import submitted_config
from fedlark_cloud.runs.queue import RunQueue
from fedlark_cloud.storage.run_store import RunRecord, State
from fedlark_core.config.build import build_config
from fedlark_core.config.methods import METHODS
from fedlark_core.config.presets import PRESETS

RunId = Annotated[str, Path(max_length=200, examples=["20270102-101500-3fa9c1"])]


def find_run(queue: RunQueue, run_id: str) -> RunRecord:
    if record := queue.record(run_id):
        return record
    raise HTTPException(404, f"there is no run {run_id!r}")


def routes(queue: RunQueue, events: Events) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["runs"])

    @router.get("/presets")
    def list_presets() -> list[Preset]:
        """The starting points of a submission."""
        configs = {name: build_config(name) for name in PRESETS}
        return [
            Preset(
                name=name,
                methods=list(config.methods),
                all_methods=sorted(METHODS),
            )
            for name, config in configs.items()
        ]

    @router.get("/runs")
    def list_runs(
        state: Annotated[State | None, Query(description="Only runs in this state.")] = None,
        offset: Offset = 0,
        limit: Limit = DEFAULT_LIMIT,
    ) -> Page[RunRecord]:
        """Newest first."""
        ids = [run_id for run_id, own in reversed(queue.states().items()) if state in (None, own)]
        return page(queue.records(ids[offset : offset + limit]), offset, len(ids))

    @router.post("/runs", status_code=201, responses=documented(400, 413))
    def submit_run(submission: Submission) -> RunRecord:
        """Add a run to the queue. Runs execute one at a time, oldest first."""
        record = queue.submit(submitted_config(submission), submission.name)
        events.publish("run", queue.record(record.id) or record)
        return record

    @router.get("/runs/{run_id}", responses=documented(404))
    def get_run(run_id: RunId) -> RunRecord:
        """Where the run stands, with its full settings."""
        return find_run(queue, run_id)

    @router.post("/runs/{run_id}/cancel", responses=documented(404))
    def cancel_run(run_id: RunId) -> RunRecord:
        """Answers once the run has stopped. Its finished methods keep their results."""
        return queue.cancel(run_id) or find_run(queue, run_id)

    @router.delete("/runs/{run_id}", status_code=204, responses=documented(404))
    def delete_run(run_id: RunId) -> None:
        """Cancel the run, and remove its rounds, result and models. Each node's go once it is connected."""
        record = find_run(queue, run_id)
        queue.delete(run_id)
        events.publish("deleted", record)

    return router
