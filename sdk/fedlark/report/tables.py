"""The tables that every study shows."""

from collections import defaultdict

from fedlark.report.blocks import NONE, Table, counted, quantity, seconds
from fedlark_core.results import Result

_MOST_REASONS = 12
_MOST_NAMES = 6


def headline(result: Result) -> str:
    data = result.data
    name = "the edges' own data" if data.dataset == "own" else data.dataset
    label = " (simulated)" if data.simulated and name != "simulated" else ""
    rows = sum(node.train_rows + node.validation_rows + node.test_rows for node in result.nodes.values())
    return (
        f"Data: {name}{label}, {counted(len(result.nodes), 'node')}, {counted(rows, 'row')}. "
        f"Seed {result.config.seed}. Sharing level: {result.share}."
    )


def cost(result: Result) -> Table:
    rows = [
        [
            name,
            f"{method.rounds:,}",
            quantity(method.uplink_bytes, "B"),
            quantity(method.energy_j, "J"),
            seconds(method.time_s) + (" (late)" if method.missed_deadline else ""),
            seconds(method.deadline_s),
            NONE if method.epsilon is None else f"{method.epsilon:.2f} ({method.epsilon_covers})",
        ]
        for name, method in result.methods.items()
    ]
    headers = ["method", "rounds", "sent", "energy", "time", "deadline", "epsilon"]
    caption = "Totals over all nodes. Energy and time are modelled."
    if len({round(method.deadline_s, 6) for method in result.methods.values()}) > 1:
        caption += " With deadline_s unset, heavier methods get more time; set it to compare energies."
    return Table("Cost", headers, rows, caption)


def absences(result: Result) -> list[Table]:
    """Refused methods and absent nodes, if there are any."""
    tables = []
    if result.refused:
        tables.append(
            Table("Refused methods", ["method", "why"], list(result.refused.items()), text_columns=2)
        )
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    for node, reason in result.skipped.items():
        groups["the run", reason].append(node)
    for name, method in result.methods.items():
        for node, reason in method.dropped.items():
            groups[name, reason].append(node)
    if groups:
        largest = sorted(groups.items(), key=lambda group: -len(group[1]))[:_MOST_REASONS]
        rows = [[scope, _some(nodes), reason] for (scope, reason), nodes in largest]
        caption = "A node left out of a method missed at least one of its steps."
        if len(groups) > len(rows):
            caption += f" These are {len(rows)} of {len(groups):,} reasons; result.json has them all."
        tables.append(Table("Nodes left out", ["of", "nodes", "why"], rows, caption, text_columns=3))
    return tables


def notes(result: Result) -> list[str]:
    return [*result.notes, *([result.data.credit] if result.data.credit else [])]


def _some(nodes: list[str]) -> str:
    shown = ", ".join(sorted(nodes)[:_MOST_NAMES])
    return shown if len(nodes) <= _MOST_NAMES else f"{shown} and {len(nodes) - _MOST_NAMES:,} more"
