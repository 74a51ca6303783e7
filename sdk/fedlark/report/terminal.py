"""A result in the terminal."""

import io

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from fedlark.report.blocks import printable
from fedlark_cloud.runs import comparison, tables
from fedlark_cloud.runs.tables import Table
from fedlark_core.results import Result

_SHADES = " ▁▂▃▄▅▆▇█"
_LOG_WIDTH = 100


def print_result(result: Result, console: Console) -> None:
    console.print(Text(printable(tables.title(result)), style="bold"))
    console.print(Text(printable(tables.headline(result))))
    for table in tables.result_tables(result):
        print_table(table, console)
    if not console.options.ascii_only:
        _print_heat_map(result, console)
    for table in tables.absences(result):
        print_table(table, console)
    console.print()
    for note in tables.notes(result):
        console.print(Text(printable(note), style="dim"))


def format_result(result: Result) -> str:
    """The same as plain text, for a log."""
    text = io.StringIO()
    print_result(result, Console(file=text, width=_LOG_WIDTH, color_system=None))
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def print_table(table: Table, console: Console) -> None:
    grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, header in enumerate(table.headers):
        grid.add_column(
            Text(header), justify="left" if index < table.text_columns else "right", overflow="fold"
        )
    for row in table.rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    console.print()
    console.print(Text(table.title, style="bold"))
    console.print(grid)
    if table.caption:
        console.print(Text(table.caption, style="dim"))


def _print_heat_map(result: Result, console: Console) -> None:
    """One line a method. Where nodes outnumber the columns, a column is the mean of its neighbours."""
    nodes, accuracies = comparison.scored_nodes(result), comparison.by_method(result, everyone=True)
    if len(nodes) < 2:
        return
    label_width = max(map(len, accuracies)) + 1
    columns = max(1, min(len(nodes), console.width - label_width))
    groups = [nodes[i * len(nodes) // columns : (i + 1) * len(nodes) // columns] for i in range(columns)]
    lines = {
        name: [comparison.mean_over(values, group) for group in groups] for name, values in accuracies.items()
    }
    known = [mean for line in lines.values() for mean in line if mean is not None]
    headline = result.headline
    lowest, highest = (min(0.5, *known), 1) if headline.higher_is_better else (0, max(known) or 1)
    console.print()
    console.print(Text(f"{'Accuracy' if headline.higher_is_better else 'RMSE'} of each node", style="bold"))
    for name, means in lines.items():
        line = Text(name.ljust(label_width))
        for mean in means:
            share = 0 if mean is None else (mean - lowest) / (highest - lowest)
            good = share if headline.higher_is_better else 1 - share
            colour = f"rgb({round(235 - 215 * good)},{round(120 + 55 * good)},{round(50 + 110 * good)})"
            line.append(_SHADES[0 if mean is None else 1 + round(7 * share)], style=colour)
        console.print(line, no_wrap=True)
    merged = f", up to {max(map(len, groups)):,} a column" if len(nodes) > columns else ""
    span = f"{lowest:.0%} to 100%" if headline.higher_is_better else f"0 to {tables.shown(result, highest)}"
    console.print(Text(f"Hardest nodes first{merged}. Bars run from {span}.", style="dim"))
