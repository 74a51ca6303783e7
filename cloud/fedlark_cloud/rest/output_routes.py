"""What a run has produced: rounds, result, report and models."""

from collections.abc import Callable, Iterable
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response
from fastapi.responses import HTMLResponse

from fedlark_cloud.rest.absences import Absences
from fedlark_cloud.rest.errors import documented
from fedlark_cloud.rest.models import Page, RoundSummary, RunAbsences
from fedlark_cloud.rest.paging import DEFAULT_LIMIT, Limit, Offset, page
from fedlark_cloud.rest.run_routes import RunId, find_run
from fedlark_cloud.runs.queue import RunQueue
from fedlark_cloud.runs.tables import Table, result_tables
from fedlark_cloud.storage.run_store import RunRecord
from fedlark_core.results import Result, RoundRecord

RenderReport = Callable[[Result, Iterable[RoundRecord]], str]
MethodFilter = Annotated[str | None, Query(max_length=200, examples=["fedavg"])]
MAX_PAGE_NODES = 25_000
"""A page of rounds ends early once its rounds hold between this many nodes in all and twice that."""
_BINARY = "application/octet-stream"


def routes(queue: RunQueue, absences: Absences, render_report: RenderReport) -> APIRouter:
    router = APIRouter(prefix="/v1/runs/{run_id}", tags=["outputs"], responses=documented(404))
    runs = queue.runs

    def result_of(record: RunRecord) -> Result:
        result = runs.result(record.id)
        if not (result and result.methods):
            raise HTTPException(409, f"run {record.id} is {record.state}, and no method of it has finished")
        return result

    def round_page(run_id: str, method: str | None, offset: int, limit: int) -> Page[RoundRecord]:
        record = find_run(queue, run_id)
        total = sum(count for name, count in record.rounds.items() if method in (None, name))
        items: list[RoundRecord] = []
        nodes = 0
        while nodes < MAX_PAGE_NODES and len(items) < limit:
            # Batches double, since the size of a round is not known until it is read.
            batch = list(
                runs.rounds(record, offset + len(items), min(len(items) or 1, limit - len(items)), method)
            )
            if not batch:
                break
            items += batch
            nodes += sum(len(one.channel.gain_bs) for one in batch)
        return page(items, offset, total)

    @router.get("/rounds")
    def list_rounds(
        run_id: RunId, method: MethodFilter = None, offset: Offset = 0, limit: Limit = DEFAULT_LIMIT
    ) -> Page[RoundRecord]:
        """The lines of rounds.jsonl, in the order in which they ran."""
        return round_page(run_id, method, offset, limit)

    @router.get("/round-summaries")
    def list_round_summaries(
        run_id: RunId, method: MethodFilter = None, offset: Offset = 0, limit: Limit = DEFAULT_LIMIT
    ) -> Page[RoundSummary]:
        """The same rounds, in totals."""
        rounds = round_page(run_id, method, offset, limit)
        return page([RoundSummary.of(run_id, record) for record in rounds.items], offset, rounds.total)

    @router.get("/result", responses=documented(409))
    def get_result(run_id: RunId) -> Result:
        """result.json, with the methods that have finished so far."""
        return result_of(find_run(queue, run_id))

    @router.get("/tables", responses=documented(409))
    def get_tables(run_id: RunId) -> list[Table]:
        """The result as the terminal and the report show it. Every cell is plain text."""
        return result_tables(result_of(find_run(queue, run_id)))

    @router.get("/absences")
    def get_absences(run_id: RunId) -> RunAbsences:
        """Refused methods, and the nodes left out with their rounds, whatever the state of the run."""
        record = find_run(queue, run_id)
        result = runs.result(record.id)
        return RunAbsences(
            refused=result.refused if result else {}, left_out=absences.history(record, result)
        )

    @router.get("/report", response_class=HTMLResponse, responses=documented(409))
    def get_report(run_id: RunId) -> Response:
        """report.html, with the methods that have finished so far."""
        record = find_run(queue, run_id)
        return HTMLResponse(render_report(result_of(record), runs.rounds(record)))

    @router.get(
        "/model", response_class=Response, responses={200: {"content": {_BINARY: {}}}, **documented(409)}
    )
    def get_model(run_id: RunId, method: MethodFilter = None) -> Response:
        """A method's global model as safetensors; by default the last method's that has one.

        Personal models stay on their nodes. Where those were scored, this is the shared model that they
        started from, and its file is named so.
        """
        record = find_run(queue, run_id)
        methods = result_of(record).methods
        having = [name for name, found in methods.items() if found.has_global_model]
        chosen = method or (having[-1] if having else "")
        if chosen not in having or not (blob := runs.model(record.id, chosen)):
            raise HTTPException(
                404, f"the methods of this run with a global model are: {', '.join(having) or 'none'}"
            )
        name = chosen if methods[chosen].scores_global_model else f"{chosen}-shared"
        disposition = f'attachment; filename="{record.id}-{name}.safetensors"'
        return Response(blob, media_type=_BINARY, headers={"Content-Disposition": disposition})

    return router
