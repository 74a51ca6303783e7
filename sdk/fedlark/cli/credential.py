"""`fedlark credential`: letting real devices join a running cloud."""

from typing import Annotated

import typer

from fedlark.cli.remote import Url

app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Issue, list and revoke the credentials of devices."
)


@app.command()
def issue(
    nodes: Annotated[list[str], typer.Argument(metavar="NODE...", help="The nodes that it may serve.")],
    name: Annotated[str, typer.Option(help="The device's name. Default: its first node's.")] = "",
    url: Url = None,
) -> None:
    """Print a new credential. It is shown only this once."""
    from fedlark.client import Client

    with Client(url) as client:
        issued = client.add_device(nodes, name)
    typer.echo(issued.credential)
    typer.echo(
        f"Issued {issued.device.id}. Save the credential in a file on the device, and there run:\n"
        f"  fedlark edge --cloud HOST:{issued.gateway_port} --credential FILE --data PATH",
        err=True,
    )


@app.command("list")
def list_(url: Url = None) -> None:
    """Show each credential's id, state, name and nodes."""
    from fedlark.client import Client

    with Client(url) as client:
        for device in client.devices():
            state = "revoked" if device.revoked_at else "valid"
            nodes = ", ".join(map(repr, device.nodes))
            typer.echo(f"{device.id}  {state:7}  {device.issued_at:%Y-%m-%d}  {device.name!r}: {nodes}")


@app.command()
def revoke(
    device_id: Annotated[str, typer.Argument(metavar="ID", help="As `list` shows it.")], url: Url = None
) -> None:
    """Revoke a credential for good, and cut off its device at once."""
    from fedlark.client import Client

    with Client(url) as client:
        device = client.revoke_device(device_id)
    typer.echo(f"Revoked {device.id} ({device.name!r}).")
