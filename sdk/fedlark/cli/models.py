"""`fedlark models` and `fedlark schedules`: what nodes serve, and the runs that renew it."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedlark.cli.remote import Url
from fedlark.report.blocks import printable
from fedlark_core.errors import FedlarkError

if TYPE_CHECKING:
    from fedlark_core.wire.serving import Action, NodeModels
    from fedlark_edge.serving.desk import Desk

app = typer.Typer(rich_markup_mode=None)
State = Annotated[
    Path | None,
    typer.Option("--state", metavar="DIR", help="Work on this edge's state folder, with no cloud."),
]
Nodes = Annotated[list[str] | None, typer.Option("--node", metavar="NODE", help="Repeatable.")]
Every = Annotated[bool, typer.Option("--all", help="Every node.")]
Dataset = Annotated[str | None, typer.Option(help="If several datasets have that node.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON for scripts.")]


@app.callback(invoke_without_command=True)
def _models(
    context: typer.Context, nodes: Nodes = None, as_json: AsJson = False, state: State = None, url: Url = None
) -> None:
    """List, pin and roll back the models that nodes serve."""
    if context.invoked_subcommand is None:
        list_(nodes, as_json, state, url)
    elif nodes or as_json or state or url:
        raise FedlarkError(f"write the options after `{context.invoked_subcommand}`")


@app.command("list")
def list_(nodes: Nodes = None, as_json: AsJson = False, state: State = None, url: Url = None) -> None:
    """Show each node's models, newest first. * marks the one that it serves."""
    from fedlark.client import Client

    found: list[NodeModels]
    if state:
        found = _desk(state).nodes()
    else:
        with Client(url) as client:
            found = list(client.models())
    found = [node for node in found if not nodes or node.node in nodes]
    if as_json:
        typer.echo(json.dumps([node.model_dump(mode="json") for node in found], indent=1))
    elif not found:
        typer.echo("No such node keeps a model." if nodes else "No node keeps a model yet.")
    for node in () if as_json else found:
        typer.echo("\n".join(map(printable, _lines(node))))


@app.command()
def pin(
    run: Annotated[str, typer.Argument(metavar="RUN_ID")],
    nodes: Nodes = None,
    every: Every = False,
    dataset: Dataset = None,
    state: State = None,
    url: Url = None,
) -> None:
    """Serve this run's model, even if it was held back, until it is unpinned."""
    _command("pin", nodes, every, dataset, state, url, run)


@app.command()
def unpin(
    nodes: Nodes = None, every: Every = False, dataset: Dataset = None, state: State = None, url: Url = None
) -> None:
    """Serve the newest model that was admitted and not rolled back."""
    _command("unpin", nodes, every, dataset, state, url)


@app.command()
def rollback(
    nodes: Nodes = None, every: Every = False, dataset: Dataset = None, state: State = None, url: Url = None
) -> None:
    """Withdraw the served model, and pin the one before it."""
    _command("rollback", nodes, every, dataset, state, url)


def schedules(
    stop: Annotated[str | None, typer.Option(metavar="ID", help="End this schedule. Its runs stay.")] = None,
    url: Url = None,
) -> None:
    """List the runs that repeat, as `fedlark submit --every` made them."""
    from fedlark.client import Client

    with Client(url) as client:
        if stop:
            client.remove_schedule(stop)
        found = client.schedules()
    for each in found:
        times = f"every {each.every_s:,.10g} s, next at {each.next_at:%Y-%m-%d %H:%M:%S} UTC"
        typer.echo(printable(f"{each.id}  {times}, last run {each.runs[-1]}  {each.name}".rstrip()))
    if not found:
        typer.echo("No run repeats.")


def _desk(state: Path) -> "Desk":
    from fedlark_edge.serving.desk import Desk

    if not (desk := Desk(state.expanduser())).shelves():
        raise FedlarkError(f"{state} is not an edge's state folder, or no run has reached it yet")
    return desk


def _command(
    action: "Action",
    nodes: list[str] | None,
    every: bool,
    dataset: str | None,
    state: Path | None,
    url: str | None,
    run: str | None = None,
) -> None:
    from fedlark.client import Client
    from fedlark_core.wire.serving import Command

    if bool(nodes) == every:
        raise FedlarkError("name the nodes with --node, or give --all")
    if state:
        from fedlark_edge.serving.keeper import obey

        command = Command(action=action, nodes=tuple(nodes) if nodes else "all", dataset=dataset, run=run)
        changes = obey(_desk(state).shelves(), command)
    else:
        with Client(url) as client:
            changes = client.change_models(action, nodes or "all", run, dataset)
    refused = {
        node: "no model is kept for it" for node in nodes or () if node not in changes.changed
    } | changes.refused
    if confirmed := [node for node in changes.changed if node not in changes.unconfirmed]:
        done = {"pin": "Pinned", "unpin": "Unpinned", "rollback": "Rolled back, and pinned until `unpin`"}[
            action
        ]
        typer.echo(printable(f"{done}: {', '.join(confirmed)}"))
    if changes.unconfirmed:
        asked = printable(", ".join(changes.unconfirmed))
        typer.echo(
            f"Sent to {asked}. At level private, only `fedlark models --state DIR` there shows the effect."
        )
    if refused or not changes.changed:
        causes = [f"{node!r}: {why}" for node, why in refused.items()]
        raise FedlarkError(f"{len(causes):,} nodes are unchanged. {'; '.join(causes[:5])}")


def _lines(node: "NodeModels") -> list[str]:
    remarks = [
        *["away"] * (not getattr(node, "connected", True)),
        *["pinned"] * node.pinned,
        *["its sharing level withholds the rest"] * node.withheld,
    ]
    lines = [f"{node.node} ({', '.join([node.dataset, *remarks])})"]
    for model in node.models:
        losses = f" (loss {model.loss:.3g}, against {model.present_loss:.3g})" if model.present_loss else ""
        whose = f"{model.method} of the fleet" if model.origin == "fleet" else model.method
        verdict = ": ".join(filter(None, [model.verdict, model.reason * (model.verdict != "rolled back")]))
        lines.append(f"  {'*' if model.served else ' '} {model.run}  {whose}  {verdict}{losses}")
    if live := node.live:
        figures = [f"{live.predictions:,} predictions", f"{live.outcomes:,} outcomes"]
        if live.error_rate is not None:
            figures.append(f"{live.error_rate:.1%} errors against {live.predicted_error_rate:.1%} predicted")
        if live.drift is not None:
            figures.append(f"drift {live.drift:.2f} in {live.drift_column}")
        lines.append(f"    live: {', '.join(figures)}")
    return lines
