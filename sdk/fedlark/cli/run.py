"""`fedlark run`."""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from fedlark.cli.sweeping import Seeds, Sweeps, run_sweep
from fedlark_core.config.privacy import Level
from fedlark_core.errors import FedlarkError

RUNS_FOLDER = Path("runs")


def run(
    preset: Annotated[
        str | None,
        typer.Argument(
            metavar="[PRESET|FILE.toml]", help="frames (default), paper, vehicles, link, or a file."
        ),
    ] = None,
    data: Annotated[
        str | None,
        typer.Option(metavar="PATH|NAME", help="Your tables, logs or images; or colosseum, mnist."),
    ] = None,
    seed: Annotated[
        int | None, typer.Option(help="Repeat a run exactly. DP noise is then only simulated.")
    ] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A setting; VALUE is TOML. Repeatable."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: a new folder under runs/.")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Carry on the run in --out, or the latest.")
    ] = False,
    seeds: Seeds = None,
    sweeps: Sweeps = None,
    csi: Annotated[
        str | None,
        typer.Option(metavar="PATH|MODULE:FUNCTION", help="Channel traces, SUMO XML or a live radio."),
    ] = None,
    hook: Annotated[
        str | None, typer.Option(metavar="MODULE:FUNCTION", help="Gets each node's f, p and relay choice.")
    ] = None,
    share: Annotated[Level, typer.Option(help="Try the run under this sharing level.")] = "raw",
    plugins: Annotated[
        list[str] | None,
        typer.Option("--plugin", metavar="MODULE|FILE.py", help="Registers models, methods or schedulers."),
    ] = None,
    device: Annotated[str, typer.Option(help="cpu, or cuda.")] = "cpu",
    engine: Annotated[Literal["process", "ray"], typer.Option(help="Where the agents run.")] = "process",
) -> None:
    """Run a study in this process, with no Docker, and print its results."""
    from rich.console import Console

    from fedlark_core.config.build import parse_assignments
    from fedlark_edge.csi.hooks import channel_option, load_function

    settings = parse_assignments(assignments or ())
    folder = out or (_latest_folder() if resume else new_folder())
    shared: dict[str, Any] = {
        "data": data,
        "seed": seed,
        "settings": settings,
        "out": folder,
        "resume": resume,
        "csi": channel_option(csi) if csi else None,
        "on_setting": load_function(hook) if hook else None,
        "share": share,
        "device": device,
        "engine": engine,
        "plugins": plugins or (),
        "progress": True,
    }
    console = Console(markup=False, highlight=False)
    try:
        if seeds or sweeps:
            run_sweep(preset, seeds, sweeps, console, **shared)
        else:
            from fedlark import api
            from fedlark.report.terminal import print_result

            print_result(api.run(preset, **shared), console)
            console.print(f"Saved result.json, rounds.jsonl and report.html in {folder}", soft_wrap=True)
    except KeyboardInterrupt:
        typer.echo(f"\nStopped. To carry on, repeat the command with: --resume --out {folder}", err=True)
        raise typer.Exit(130) from None


def new_folder() -> Path:
    stamp = f"{datetime.now():%Y%m%d-%H%M%S}"
    earlier = len(list(RUNS_FOLDER.glob(f"{stamp}*")))
    return RUNS_FOLDER / (f"{stamp}-{earlier + 1}" if earlier else stamp)


def _latest_folder() -> Path:
    folders = [path for path in RUNS_FOLDER.glob("*") if path.is_dir()]
    if not folders:
        raise FedlarkError(f"there is no run to resume in {RUNS_FOLDER}/: name its folder with --out")
    return max(folders, key=lambda path: path.stat().st_mtime)
