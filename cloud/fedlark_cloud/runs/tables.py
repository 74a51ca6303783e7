"""A result as tables of plain text, made once for the terminal, the report and the dashboard."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from fedlark_cloud.runs import comparison
from fedlark_cloud.runs.link_tables import link_tables
from fedlark_cloud.runs.wording import NONE, counted, number, percent, quantity, seconds, significant, times
from fedlark_core.config.link import LINK_METHOD
from fedlark_core.results import HeldOut, MethodResult, Result

ENERGY_REFERENCE = "bs-uav-dyni"
"""The published proposal. Where it ran, other methods' energy is measured against it."""
_DEVICES = {
    "published": "the published devices: radiated and dynamic CPU energy in rounds alone.",
    "embedded": "whole devices and every message.",
    "mixed": "whole devices of mixed speed and every message.",
}
_MOST_REASONS = 12
_MOST_NAMES = 6


@dataclass(frozen=True)
class Table:
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""
    text_columns: int = 1
    """The first columns hold words and align left; the rest hold numbers."""


def title(result: Result) -> str:
    data = result.config.data
    if data.horizon:
        return f"Forecast of {', '.join(data.labels)}, {counted(data.horizon, 'row')} ahead"
    if data.is_regression:
        return f"Regression of {', '.join(data.labels)}"
    return f"{result.name}: {_study(result)}" if result.name else _study(result)


def _study(result: Result) -> str:
    if result.data.kind == "images":
        return "Image classification"
    if list(result.methods) == [LINK_METHOD]:
        return "Link adaptation"
    has_errors = any(node.error_rate is not None for node in result.nodes.values())
    return "Frame-error prediction" if has_errors else "Classification"


def result_tables(result: Result) -> list[Table]:
    """Those of accuracy and of cost start with a row for each method."""
    made = (
        *(_filled(*parts) for parts in link_tables(result)),
        _errors(result) if result.config.data.is_regression else _accuracy(result),
        _cost(result),
        _parts(result),
        _to_target(result),
        _gains(result),
        _quarters(result),
    )
    return [table for table in made if table.rows]


def held_out(method: MethodResult) -> HeldOut | None:
    found = method.details.get("held_out")
    return None if found is None else HeldOut.model_validate(found)


def headline(result: Result) -> str:
    data = result.data
    name = "the edges' own data" if data.dataset == "own" else data.dataset
    label = " (simulated)" if data.simulated and name != "simulated" else ""
    rows = sum(node.train_rows + node.validation_rows + node.test_rows for node in result.nodes.values())
    return (
        f"Data: {name}{label}, {counted(len(result.nodes), 'node')}, {counted(rows, 'row')}. "
        f"Seed {result.config.seed}. Sharing level: {result.share}."
    )


def _filled(name: str, rows: list[dict[str, str]], caption: str) -> Table:
    """With only the columns that hold something."""
    headers = [
        header for header in (rows[0] if rows else ()) if any(row.get(header, NONE) != NONE for row in rows)
    ]
    return Table(name, headers, [[row.get(header, NONE) for header in headers] for row in rows], caption)


def shown(result: Result, value: float | None) -> str:
    """A value of the headline metric."""
    return percent(value) if result.headline.unit == "%" else significant(value)


def gain_unit(result: Result) -> str:
    return "points" if result.headline.higher_is_better else "% of the error"


def _gain_cells(gains: Mapping[str, float] | None) -> dict[str, str]:
    if not gains:
        return {"gain": NONE, "worse off": NONE}
    return {"gain": f"{fmean(gains.values()):+.1f}", "worse off": f"{comparison.harmed(gains):,}"}


def _errors(result: Result) -> Table:
    gains, alone = comparison.gains_points(result), result.methods.get(comparison.REFERENCE)
    names = dict.fromkeys(["rmse", "mae", *(name for own in result.methods.values() for name in own.metrics)])
    rows = []
    for name, method in result.methods.items():
        cells = {metric: significant(method.metrics.get(metric)) for metric in names}
        cells = {
            metric: "~" * (method.noisy_scores and cell != NONE) + cell for metric, cell in cells.items()
        }
        rows.append({"method": name, **cells, **_gain_cells(gains.get(name))})
        if alone and gains.get(name):  # A mean of ratios would follow the nodes with nearly no error.
            rows[-1]["gain"] = f"{result.headline.gain(method.metrics['rmse'], alone.metrics['rmse']):+.1f}"
    by_metric = {metric: comparison.baselines(result, metric) for metric in ("rmse", "mae")}
    for name in by_metric["rmse"] if rows else ():
        means = {metric: fmean(own[name].values()) for metric, own in by_metric.items() if name in own}
        rows.append({"method": name, **{metric: significant(mean) for metric, mean in means.items()}})
    caption = f"Means over nodes, on their test rows, in {result.headline.unit or 'the unit of the label'}."
    if gains:
        caption += (
            " Gain is the percentage of local's RMSE that is saved; a node is worse off if its RMSE is over "
            f"{comparison.HARM_POINTS}% above that of its local model."
        )
    return _filled("Error", rows, caption)


def _accuracy(result: Result) -> Table:
    gains, own = comparison.gains_points(result), result.config.objective
    rows = [
        {
            "method": name,
            "edge %": "~" * method.noisy_scores + percent(method.edge_accuracy),
            "frame %": "~" * method.noisy_scores + percent(method.frame_accuracy),
            "online %": percent(method.metrics.get("online_accuracy")),
            "balanced %": percent(method.balanced_accuracy),
            "log loss": number(method.log_loss),
            "held-out %": percent(method.test_accuracy),
            "training loss": number(method.train_loss, 4),
            **({own: significant(method.metrics.get(own))} if own else {}),
            **_gain_cells(gains.get(name)),
        }
        for name, method in result.methods.items()
    ]
    for name, values in comparison.baselines(result).items() if rows else ():
        weights = [max(result.nodes[node].test_rows, 1) for node in values]
        edge, frame = fmean(values.values()), fmean(values.values(), weights)
        rows.append({"method": name, "edge %": percent(edge), "frame %": percent(frame)})
    learning = [method.metrics for method in result.methods.values() if "online_accuracy" in method.metrics]
    if learning:
        rows.append(
            {"method": "own regression", "online %": percent(learning[0].get("online_regression_accuracy"))}
        )
    caption = (
        "On each node's test rows. Edge accuracy is the mean over nodes, frame accuracy is over all rows."
    )
    if learning:
        caption += " Online: it learns on, and predicts each test row before it sees that row's label."
    if score := next(filter(None, map(held_out, result.methods.values())), None):
        caption += f" Held-out: the {score.images:,} rows that no node holds."
    if gains:
        caption += (
            " Gain is in points over local; a node is worse off if it is more than "
            f"{comparison.HARM_POINTS} points below its local model."
        )
    return _filled("Accuracy", rows, caption)


def _gains(result: Result) -> Table:
    rows = [
        [name, *(f"{count:,}" for count in comparison.gain_counts(gains))]
        for name, gains in comparison.gains_points(result).items()
    ]
    name = "accuracy difference to local" if result.headline.higher_is_better else "gain over local"
    return Table(f"Nodes by {name}, in {gain_unit(result)}", ["method", *comparison.GAIN_BINS], rows)


def _quarters(result: Result) -> Table:
    groups = comparison.quarters(result)
    rows = [
        [name, *(percent(comparison.mean_over(values, nodes)) for nodes in groups.values())]
        for name, values in (comparison.by_method(result) | comparison.baselines(result)).items()
    ]
    counts = ["nodes", *(f"{len(nodes):,}" for nodes in groups.values())]
    return Table(
        "Edge accuracy by node error rate, in %", ["method", *groups], [*rows, counts] if groups else []
    )


def _cost(result: Result) -> Table:
    reference = result.methods.get(ENERGY_REFERENCE)
    rows = [
        {
            "method": name,
            "rounds": f"{method.rounds:,}",
            "sent": quantity(method.uplink_bytes, "B"),
            "received": quantity(method.downlink_bytes, "B") if method.downlink_bytes else NONE,
            "energy": quantity(method.energy_j, "J"),
            "saving": times(reference.energy_j / method.energy_j) if reference and method.energy_j else NONE,
            "time": seconds(method.time_s) + (" (late)" if method.missed_deadline else ""),
            "deadline": seconds(method.deadline_s),
            "epsilon": NONE if method.epsilon is None else f"{method.epsilon:.2f} ({method.epsilon_covers})",
        }
        for name, method in result.methods.items()
    ]
    caption = (
        "Totals over all nodes. Energy and time are modelled, for " + _DEVICES[result.config.devices.profile]
    )
    if reference:
        caption += f" The saving is {ENERGY_REFERENCE}'s energy over the method's."
    if (
        result.config.devices.profile == "published"
        and len({round(method.deadline_s, 6) for method in result.methods.values()}) > 1
    ):
        caption += " With deadline_s unset, heavier methods get more time; set it to compare energies."
    return _filled("Cost", rows, caption)


def _parts(result: Result) -> Table:
    rows = [
        {
            "method": name,
            **{
                part: quantity(spent_j, "J") if spent_j else NONE
                for part, spent_j in method.energy_parts_j.items()
            },
            "resent": quantity(method.resent_bytes, "B") if method.resent_bytes else NONE,
            "UAV": quantity(method.uav_energy_j, "J") if method.uav_energy_j else NONE,
        }
        for name, method in result.methods.items()
        if method.energy_parts_j
    ]
    has_uav = any(method.uav_energy_j for method in result.methods.values())
    return _filled("Energy by part", rows, "The UAV's hovering is no part of the nodes' energy." * has_uav)


def _to_target(result: Result) -> Table:
    config = result.config
    rows = [
        [name, f"{own.rounds:,}", seconds(own.time_s), quantity(own.energy_j, "J"), quantity(own.bytes, "B")]
        if (own := method.to_target)
        else [name, *[NONE] * 4]
        for name, method in (result.methods.items() if config.target is not None else ())
    ]
    caption = "Up to the first round whose global model did; empty if none did. Bytes are both ways."
    return Table(
        f"To reach a test {config.targeted_metric} of {config.target}",
        ["method", "rounds", "time", "energy", "bytes"],
        rows,
        caption,
    )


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
