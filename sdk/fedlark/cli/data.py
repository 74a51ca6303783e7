"""`fedlark data check`: how a dataset will be read."""

from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.table import Table

from fedlark.cli.predict import Plugins

if TYPE_CHECKING:
    from fedlark_edge.data.inspection import Column, Inspection

_SHOWN_ROWS = 30
_SHOWN_VALUES = 6

app = typer.Typer(help="Look at a dataset before you train on it.", no_args_is_help=True)


def _shown(text: str) -> str:
    """A user's text with no terminal control codes left in it."""
    return text if text.isprintable() else repr(text)


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _SHOWN_VALUES} more" if len(names) > _SHOWN_VALUES else ""
    return ", ".join(map(_shown, names[:_SHOWN_VALUES])) + more


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]], count: int) -> Table:
    table = Table(*headers, box=None, pad_edge=False, caption_justify="left")
    for column in table.columns:
        column.overflow = "fold"
    for row in islice(rows, _SHOWN_ROWS):
        table.add_row(*map(_shown, row))
    table.caption = f"and {count - _SHOWN_ROWS:,} more" if count > _SHOWN_ROWS else None
    return table


def _column_row(name: str, column: "Column") -> list[str]:
    if column.text_nodes:
        return [name, "text", f"{column.missing:,}", _listed(sorted(column.categories))]
    values = f"{column.low:g} to {column.high:g} {column.unit}".strip() if column.numeric_nodes else ""
    return [name, "number" if values else "empty", f"{column.missing:,}", values]


def _print_tables(console: Console, found: "Inspection") -> None:
    columns = (_column_row(name, column) for name, column in found.columns.items())
    nodes = ([node, *(f"{size:,}" for size in sizes)] for node, sizes in found.sizes.items())
    console.print("", _table(["feature", "kind", "missing", "values"], columns, len(found.columns)))
    console.print(
        "", _table(["node", "training", "validation", "test", "dropped"], nodes, len(found.sizes)), ""
    )


@app.command()
def check(
    data: Annotated[
        str, typer.Argument(metavar="PATH|NAME", help="Data, a built-in name or a run's TOML file.")
    ],
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A setting as for `run`, such as data.label=crc."),
    ] = None,
    rank: Annotated[bool, typer.Option("--rank", help="Rank the features by recursive elimination.")] = False,
    plugins: Plugins = None,
) -> None:
    """Show how a dataset will be read, and warn of what would spoil a run."""
    from fedlark.config_files import read_settings
    from fedlark.plugins import load_plugins
    from fedlark_core.config.build import build_config, parse_assignments
    from fedlark_core.config.data import BUILT_IN
    from fedlark_edge.data.datasets import open_dataset
    from fedlark_edge.data.inspection import inspect_dataset, rank_features

    load_plugins(plugins or ())
    is_settings = data.lower().endswith(".toml")
    config = build_config(
        *read_settings(data if is_settings else "frames"), parse_assignments(assignments or ())
    )
    if is_settings:
        data = config.data.source or "simulated"
    dataset = open_dataset(data if data in BUILT_IN else Path(data), config.data, config.seed)
    found = inspect_dataset(dataset)

    console = Console(markup=False, highlight=False, emoji=False)
    rows = sum(sum(sizes[:3]) for sizes in found.sizes.values())
    dropped = dataset.dropped + sum(sizes[-1] for sizes in found.sizes.values())
    simulated = " (simulated)" if dataset.simulated else ""
    console.print(f"Nodes: {len(dataset.nodes):,}. Rows: {rows:,}{simulated}. Dropped: {dropped:,}.")
    shares = [f"{name} ({count / rows:.1%})" for name, count in sorted(found.classes.items())]
    ranges = [f"{name} ({_column_row(name, column)[-1]})" for name, column in found.targets.items()]
    if not (form := found.form).targets:
        console.print(f"Classes: {_listed(shares)}")
    elif ranges:
        console.print(f"Regression of: {_listed(ranges)}")
    if form.array or form.target_array:
        console.print(f"Arrays: {_shown(str(form))}")
    if window := form.window:
        console.print(
            f"Each of those rows is a window: history {window.history:,}, horizon {window.horizon:,}"
        )
    console.print(f"Digest: {found.digest[:16]}")
    console.print(f"Time order: {_listed(sorted(found.times)) or 'no time column'}")
    if dataset.credit:
        console.print(f"Credit: {dataset.credit}")
    _print_tables(console, found)
    if len(dataset.nodes) == 1:
        console.print("Note: this is one node. If a column says whose each row is, name it in data.node.")
    for note in dataset.notes:
        console.print(f"Note: {_shown(note)}", soft_wrap=True)
    for warning in found.warnings:
        console.print(f"Warning: {warning}", style="yellow", soft_wrap=True)
    if rank:
        console.print("Features by recursive elimination on training rows, best first:")
        for place, name in enumerate(rank_features(found), start=1):
            console.print(f"{place:3}. {_shown(name)}")
