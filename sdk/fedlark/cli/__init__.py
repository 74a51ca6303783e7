"""The `fedlark` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import gc
import sys
from typing import Annotated

import typer

from fedlark.cli import credential, data, models, services
from fedlark.cli.plan import plan
from fedlark.cli.predict import export, predict
from fedlark.cli.remote import cancel, report, status, submit
from fedlark.cli.run import run
from fedlark.cli.stack import down, scale, up
from fedlark.report.blocks import printable
from fedlark_core.errors import FedlarkError

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
app.command()(run)
app.command()(plan)
app.command()(predict)
app.command()(export)
for command in (up, scale, down, status, submit, cancel, report, models.schedules):
    app.command()(command)
for service in (services.cloud, services.edge, services.optimizer):
    app.command()(service)
app.add_typer(models.app, name="models")
app.add_typer(data.app, name="data")
app.add_typer(credential.app, name="credential")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"fedlark {version('fedlark')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Federated learning across wireless edge devices, planned every round from channel state."""


def main() -> None:
    try:
        app(prog_name="fedlark")
    except FedlarkError as error:
        # The message may quote a node's name or a cell, which must not drive the terminal.
        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(1)
    finally:
        gc.freeze()  # Collecting torch's objects would hold up the exit by half a second.
