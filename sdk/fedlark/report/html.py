"""A result as one page that needs no other file, no script and no network."""

from collections.abc import Iterable
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedlark_cloud.runs import comparison, tables
from fedlark_cloud.runs.wording import percent
from fedlark_core.results import Result, RoundRecord

MOST_LISTED_NODES = 1000
_FULL_TINT_POINTS = 15
PAGES = Environment(
    loader=PackageLoader("fedlark.report", "."),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


@dataclass(frozen=True)
class _NodeLine:
    name: str
    train_rows: str
    error_rate: str
    cells: list[tuple[str, float]]
    """Each method's accuracy, and its gain over local from -1 to 1."""


def render_html(result: Result, rounds: Iterable[RoundRecord]) -> str:
    from fedlark.report.figures import figures  # matplotlib is slow to import.

    nodes = comparison.scored_nodes(result)
    return PAGES.get_template("report.html.jinja").render(
        result=result,
        title=tables.title(result),
        headline=tables.headline(result),
        notes=tables.notes(result),
        unfinished=[name for name in result.config.methods if name not in {*result.methods, *result.refused}],
        tables=[*tables.result_tables(result), *tables.absences(result)],
        pictures=figures(result, rounds),
        has_error_rates=any(node.error_rate is not None for node in result.nodes.values()),
        node_count=len(nodes),
        node_lines=_node_lines(result, nodes[:MOST_LISTED_NODES]),
        settings=result.config.model_dump_json(indent=2),
    )


def _node_lines(result: Result, nodes: list[str]) -> list[_NodeLine]:
    accuracies, gains = comparison.by_method(result, everyone=True), comparison.gains_points(result)

    def cell(method: str, node: str) -> tuple[str, float]:
        tint = gains.get(method, {}).get(node, 0) / _FULL_TINT_POINTS
        score = result.methods[method].nodes.get(node)
        return "~" * bool(score and score.noisy) + tables.shown(result, accuracies[method].get(node)), max(
            -1, min(1, tint)
        )

    return [
        _NodeLine(
            node,
            f"{result.nodes[node].train_rows:,}",
            percent(result.nodes[node].error_rate),
            [cell(method, node) for method in accuracies],
        )
        for node in nodes
    ]
