"""What `fedlark run` and `fedlark submit` share for a sweep."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from rich.console import Console

Seeds = Annotated[int | None, typer.Option(min=1, max=1000, help="Repeat over this many seeds.")]
Sweeps = Annotated[
    list[str] | None, typer.Option("--sweep", metavar="KEY=[A,B]", help="Try each value. Repeatable.")
]


def run_sweep(
    preset: str | None, seeds: int | None, sweeps: list[str] | None, console: "Console", **options: Any
) -> None:
    from fedlark.sweeps import sweep
    from fedlark_core.config.build import parse_assignments

    swept = sweep(preset, grid=parse_assignments(sweeps or ()), seeds=seeds or 1, **options)
    print_sweep(options["out"], console)
    for trial, cause in swept.failed.items():
        console.print(f"Failed, and left out: {trial}: {cause}", soft_wrap=True)
    console.print(f"Saved summary.csv, report.html and figures/ in {options['out']}", soft_wrap=True)
    if swept.failed:
        raise typer.Exit(1)


def print_sweep(folder: Path, console: "Console") -> None:
    from fedlark.report.terminal import print_table
    from fedlark.sweeps import summary_tables

    for table in summary_tables(folder.expanduser()):
        print_table(table, console)
