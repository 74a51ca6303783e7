"""The commands that talk to a running cloud: `submit`, `status`, `report` and `cancel`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedlark.cli.run import new_folder
from fedlark.cli.sweeping import Seeds, Sweeps, print_sweep, run_sweep
from fedlark_core.errors import FedlarkError

if TYPE_CHECKING:
    from fedlark.client import Client

Url = Annotated[
    str | None,
    typer.Option("--url", metavar="URL", help="The cloud. Default: FEDLARK_URL, else http://127.0.0.1:8000."),
]


def submit(
    preset: Annotated[
        str, typer.Argument(metavar="[PRESET|FILE.toml]", help="frames, paper, vehicles, link, or a file.")
    ] = "frames",
    data: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="simulated, colosseum, mnist, or a dataset that the edges have."),
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Keys all randomness but that of DP.")] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A setting; VALUE is TOML. Repeatable."),
    ] = None,
    name: Annotated[str, typer.Option(help="A label for the run.")] = "",
    every: Annotated[
        str | None,
        typer.Option(metavar="PERIOD", help="Repeat it, as in 6h, until `fedlark schedules --stop`."),
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Show progress, then the results.")] = False,
    seeds: Seeds = None,
    sweeps: Sweeps = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="For a sweep's results. Default: a new folder under runs/."),
    ] = None,
    url: Url = None,
) -> None:
    """Queue a run on the cloud, and print its id. A sweep is waited for, and saved here."""
    from rich.console import Console

    from fedlark.client import Client
    from fedlark.config_files import read_settings
    from fedlark_core.config.build import parse_assignments, stated_settings

    preset_name, from_file = read_settings(preset)
    options = {key: value for key, value in {"data.source": data, "seed": seed}.items() if value is not None}
    settings = stated_settings(from_file, parse_assignments(assignments or ()), options)
    if out and not (seeds or sweeps):
        raise FedlarkError(
            "--out is for a sweep: give --seeds or --sweep, or fetch a run with `fedlark report`"
        )
    with Client(url) as client:
        if every and (seeds or sweeps):
            raise FedlarkError("--every repeats one run: leave out --seeds and --sweep")
        if seeds or sweeps:
            console, folder = Console(markup=False, highlight=False), out or new_folder()
            run_sweep(
                preset_name, seeds, sweeps, console, seed=seed, settings=settings, out=folder, cloud=client
            )
            return
        if every:
            schedule = client.schedule(every, preset_name, name=name, settings=settings)
            typer.echo(f"It repeats until `fedlark schedules --stop {schedule.id}`.", err=True)
        run_id = schedule.runs[0] if every else client.submit(preset_name, name=name, settings=settings).id
        typer.echo(run_id)
        if follow:
            _follow(client, run_id)


def status(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON for scripts.")] = False, url: Url = None
) -> None:
    """Show the cloud's agents, nodes and run, with its containers if it runs under Compose."""
    from fedlark.overview import gather, print_overview

    overview = gather(url)
    if as_json:
        typer.echo(overview.model_dump_json(indent=1))
    else:
        print_overview(overview)
    if overview.unreachable:
        raise FedlarkError(overview.unreachable)


def report(
    run: Annotated[
        str | None,
        typer.Argument(
            metavar="[RUN_ID|DIR]",
            help="A run on the cloud, or a run's or sweep's folder. Default: the cloud's latest results.",
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: report-RUN_ID.html, or report.html in DIR.")
    ] = None,
    url: Url = None,
) -> None:
    """Print a run's results, and save its report as HTML. A sweep's figures are also saved as PDF and CSV."""
    from rich.console import Console

    from fedlark import run_folder
    from fedlark.client import Client
    from fedlark.report.html import render_html
    from fedlark.report.terminal import print_result
    from fedlark.results import load
    from fedlark_core.files import write_whole
    from fedlark_core.results import Result

    console = Console(markup=False, highlight=False)
    if run and Path(run, "summary.csv").exists():
        from fedlark.sweeps import report_sweep

        path = report_sweep(Path(run), _page_path(out, Path(run, run_folder.REPORT)))
        print_sweep(Path(run), console)
        console.print(f"Saved {path}, and its figures in {path.parent / 'figures'}", soft_wrap=True)
        return
    result: Result
    if run and (Path(run).exists() or Path(run).name != run):
        result = stored = load(Path(run).parent if Path(run).name == run_folder.RESULT else run)
        page, default = render_html(stored, stored.round_records()), stored.folder / run_folder.REPORT
    else:
        with Client(url) as client:
            run_id = run or next((record.id for record in client.runs() if record.finished_methods), None)
            if not run_id:
                raise FedlarkError("no run on the cloud has results yet: see `fedlark status`")
            result, page = client.result(run_id), client.report(run_id)
        default = Path(Path(f"report-{run_id}.html").name)
    write_whole(path := _page_path(out, default), [page.encode()])
    print_result(result, console)
    console.print(f"Saved {path}", soft_wrap=True)


def _page_path(out: Path | None, default: Path) -> Path:
    path = out / default.name if out and out.is_dir() else out or default
    if path.suffix.lower() not in (".html", ".htm"):
        raise FedlarkError(f"--out must name an .html file or an existing folder, not {path}")
    return path


def cancel(run: Annotated[str, typer.Argument(metavar="RUN_ID")], url: Url = None) -> None:
    """Stop a run on the cloud, or take it off the queue."""
    from fedlark.client import Client

    with Client(url) as client:
        record = client.cancel(run)
    typer.echo(f"run {record.id} is {record.state}")


def _follow(client: "Client", run_id: str) -> None:
    from rich.console import Console

    from fedlark.client import check_outcome
    from fedlark.progress import ProgressBars
    from fedlark.report.blocks import printable
    from fedlark.report.terminal import print_result

    said = ""
    try:
        with ProgressBars() as bars:
            for record in client.follow(run_id):
                check_outcome(record)
                if record.state != "waiting":
                    bars.status_changed(record)
                elif said != (said := record.activity or "waiting in the queue"):
                    typer.echo(printable(said), err=True)
    except KeyboardInterrupt:
        typer.echo(f"\nThe run goes on. To stop it: fedlark cancel {run_id}", err=True)
        raise typer.Exit(130) from None
    print_result(client.result(run_id), Console(markup=False, highlight=False))
