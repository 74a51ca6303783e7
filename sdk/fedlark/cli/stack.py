"""`fedlark up`, `scale` and `down`."""

from pathlib import Path
from typing import Annotated

import typer

from fedlark_core.config.privacy import Level
from fedlark_core.errors import FedlarkError

MAX_EDGES = 256


def up(
    edges: Annotated[int, typer.Option(min=0, max=MAX_EDGES, metavar="N", help="How many edge agents.")] = 1,
    data: Annotated[
        Path | None, typer.Option(envvar="FEDLARK_DATA", help="Tables for the edges: a folder or one file.")
    ] = None,
    share: Annotated[
        Level | None, typer.Option(envvar="FEDLARK_SHARE", help="The edges' sharing level. Default: updates.")
    ] = None,
    monitoring: Annotated[bool, typer.Option("--monitoring", help="Add Prometheus and Grafana.")] = False,
) -> None:
    """Build and start the services under Docker Compose, and print the dashboard's link."""
    from fedlark import stack

    variables: dict[str, str] = {"FEDLARK_SHARE": share} if share else {}
    if data:
        path = data.expanduser().absolute()
        if not path.exists():
            raise FedlarkError(f"there is no data at {path}")
        variables["FEDLARK_DATA"] = str(path)
    link = stack.up(edges, variables, monitoring)
    typer.echo(f"Dashboard: {link}" if link else "The dashboard's link is in `docker compose logs cloud`.")


def scale(edges: Annotated[int, typer.Argument(min=0, max=MAX_EDGES, metavar="N")]) -> None:
    """Change the number of edge agents, also during a run."""
    from fedlark import stack

    stack.scale(edges)


def down(
    volumes: Annotated[
        bool, typer.Option("--volumes", help="Also delete all runs, models, secrets and privacy ledgers.")
    ] = False,
) -> None:
    """Stop and remove the containers. Runs are kept, and one in progress resumes at the next `up`."""
    from fedlark import stack

    stack.down(volumes)
