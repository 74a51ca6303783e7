"""`fedlark status`: the cloud's own view, joined with the state of its containers."""

from contextlib import suppress

from pydantic import BaseModel
from rich.console import Console

from fedlark.client import ApiError, Client
from fedlark.containers import Container, containers, engine, project_name
from fedlark.report.blocks import printable
from fedlark.report.terminal import print_table
from fedlark_cloud.rest.models import RunStatus
from fedlark_cloud.runs.tables import Table
from fedlark_cloud.runs.wording import NONE, counted
from fedlark_core.errors import FedlarkError, UnavailableError


class Overview(BaseModel):
    url: str
    unreachable: str | None = None
    agents: int | None = None
    nodes: int | None = None
    run: RunStatus | None = None
    queued: list[str] = []
    nodes_by_agent: dict[str, int] = {}
    containers: list[Container] = []
    note: str | None = None
    """Why a part is missing."""


def gather(url: str | None) -> Overview:
    with Client(url) as client:
        overview = Overview(url=client.url)
        if client.is_local:
            _add_containers(overview, client.port)
        try:
            status = client.status()
        except UnavailableError as error:
            overview.unreachable = str(error)
            return overview
        overview.agents, overview.nodes, overview.run = status.agents, status.nodes, status.run
        try:
            overview.nodes_by_agent = {agent.name: agent.nodes for agent in client.agents()}
            waiting = reversed(client.runs("waiting"))
            overview.queued = [run.id for run in waiting if not status.run or run.id != status.run.id]
        except (ApiError, UnavailableError) as error:
            overview.note = str(error)
        else:
            overview.run = client.status().run  # The token is now known to be right, so causes are shown.
    return overview


def print_overview(overview: Overview) -> None:
    console = Console(markup=False, highlight=False)
    lines = []
    if overview.agents is not None:
        agents, nodes = counted(overview.agents, "agent"), counted(overview.nodes or 0, "node")
        lines.append(f"Cloud  {overview.url}: {agents}, {nodes}")
        lines.append(f"Run    {_describe(overview.run)}")
    if overview.queued:
        lines.append(f"Queue  {', '.join(overview.queued)}")
    if overview.note:
        lines.append(f"Note   {overview.note}")
    for line in lines:
        console.print(printable(line), soft_wrap=True)
    if rows := _rows(overview):
        print_table(Table("Containers and agents", ["name", "state", "nodes"], rows, text_columns=2), console)


def _add_containers(overview: Overview, port: int) -> None:
    with suppress(FedlarkError), engine() as docker:
        found = containers(docker, project_name())
        # A stack on another port is another cloud's.
        if all(one.rest_port in (None, port) for one in found):
            overview.containers = found


def _describe(run: RunStatus | None) -> str:
    if run is None:
        return "none yet: start one with `fedlark submit`"
    parts: list[str] = [run.state]
    if run.method and run.state != "finished":
        parts.append(
            f"{run.method}, round {run.round}" + (f" of {run.planned_rounds}" if run.planned_rounds else "")
        )
    return f"{run.id} {'; '.join(filter(None, [*parts, run.error or run.activity]))}"


def _rows(overview: Overview) -> list[list[str]]:
    """An agent's name begins with its host name, which in a container is the start of the container's id."""
    rows, unmatched = [], dict(overview.nodes_by_agent)
    is_known = overview.agents is not None and not overview.note
    for container in overview.containers:
        names = [name for name in unmatched if name.startswith(container.id[:12])]
        held = f"{sum(unmatched.pop(name) for name in names):,}" if names else NONE
        is_absent = is_known and container.service == "edge" and container.is_running and not names
        rows.append([container.name, container.state + (", not connected" if is_absent else ""), held])
    return rows + [[name, "connected", f"{count:,}"] for name, count in unmatched.items()]
