"""The models that nodes serve, and the schedules that renew them."""

import secrets
from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException, Path, Query
from pydantic import Field

from fedlark_cloud.rest.errors import documented
from fedlark_cloud.rest.models import Body, Page, Submission
from fedlark_cloud.rest.paging import DEFAULT_LIMIT, Limit, Offset, page_of
from fedlark_cloud.rest.submissions import submitted_config
from fedlark_cloud.runs.schedules import Schedules
from fedlark_cloud.runs.served import Served
from fedlark_core.config.data import duration_s
from fedlark_core.config.schedule import Schedule
from fedlark_core.errors import FedlarkError
from fedlark_core.wire.serving import Action, Changes, Command, Name, ServedNode

_LONGEST_PERIOD_S = 366 * 86_400


class Chosen(Body, extra="forbid", defer_build=False):
    nodes: Annotated[list[Name], Field(min_length=1)] | Literal["all"]
    dataset: Name | None = None
    """By default every dataset that has such a node."""


class Pin(Chosen, defer_build=False):
    run: Name


class Repeating(Submission, defer_build=False):
    every: str = Field(max_length=40, examples=["6h"])
    """A duration in s, min, h or d."""
    keep: int = Field(10, ge=1, le=1000)
    """The cloud drops the schedule's older runs."""


def routes(served: Served, schedules: Schedules) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["models"])

    def command(action: Action, chosen: Chosen) -> Changes:
        order = {"action": action, "id": secrets.token_hex(8), **chosen.model_dump()}
        changes = served.command(Command.model_validate(order))
        if not changes.changed:
            node, why = next(iter(changes.refused.items()), ("", "no connected agent keeps a model"))
            raise FedlarkError(f"node {node!r}: {why}" if node else why)
        return changes

    @router.get("/models")
    def list_models(
        node: Annotated[str | None, Query(max_length=200, description="Only this node's.")] = None,
        offset: Offset = 0,
        limit: Limit = DEFAULT_LIMIT,
    ) -> Page[ServedNode]:
        """What each node serves and could, and how it is doing, as far as its sharing level lets it tell."""
        return page_of([each for each in served.nodes() if node in (None, each.node)], offset, limit)

    @router.post("/models/pin", responses=documented(400, 413))
    def pin_model(pin: Pin) -> Changes:
        """Serve this run's model, even if it was held back, until it is unpinned."""
        return command("pin", pin)

    @router.post("/models/unpin", responses=documented(400, 413))
    def unpin_model(chosen: Chosen) -> Changes:
        """Serve the newest model that was admitted and not rolled back."""
        return command("unpin", chosen)

    @router.post("/models/rollback", responses=documented(400, 413))
    def roll_back_model(chosen: Chosen) -> Changes:
        """Withdraw the served model, and pin the one before it."""
        return command("rollback", chosen)

    @router.get("/schedules")
    def list_schedules(offset: Offset = 0, limit: Limit = DEFAULT_LIMIT) -> Page[Schedule]:
        """The next one due first."""
        return page_of(schedules.all(), offset, limit)

    @router.post("/schedules", status_code=201, responses=documented(400, 413))
    def add_schedule(repeating: Repeating) -> Schedule:
        """Queue a run now, and again at this period."""
        if not 1 <= (every_s := duration_s(repeating.every.strip())) <= _LONGEST_PERIOD_S:
            raise FedlarkError("every: give a duration from 1s to 366d, such as 30min or 6h")
        return schedules.add(submitted_config(repeating), repeating.name, every_s, repeating.keep)

    @router.delete("/schedules/{schedule_id}", status_code=204, responses=documented(404))
    def remove_schedule(schedule_id: Annotated[str, Path(max_length=200)]) -> None:
        """Its runs stay, and one under way goes on."""
        if not schedules.remove(schedule_id):
            raise HTTPException(404, f"there is no schedule {schedule_id!r}")

    return router
