"""The tables of the frame-error study."""

from statistics import fmean

from fedlark.report import comparison
from fedlark.report.blocks import NONE, Table, number, percent
from fedlark.report.tables import cost
from fedlark_core.results import Result


def tables(result: Result) -> list[Table]:
    return [
        table for table in (_accuracy(result), cost(result), _gains(result), _quarters(result)) if table.rows
    ]


def _accuracy(result: Result) -> Table:
    gains = comparison.gains_points(result)
    rows = [
        [
            name,
            *(
                "~" * method.noisy_scores + percent(mean)
                for mean in (method.edge_accuracy, method.frame_accuracy)
            ),
            percent(method.balanced_accuracy),
            number(method.log_loss),
            f"{fmean(gains[name].values()):+.1f}" if gains.get(name) else NONE,
            f"{comparison.harmed(gains[name]):,}" if gains.get(name) else NONE,
        ]
        for name, method in result.methods.items()
    ]
    for name, values in comparison.baselines(result).items():
        weights = [max(result.nodes[node].test_rows, 1) for node in values]
        edge, frame = fmean(values.values()), fmean(values.values(), weights)
        rows.append([name, percent(edge), percent(frame), *[NONE] * 4])
    headers = ["method", "edge %", "frame %", "balanced %", "log loss", "gain", "worse off"]
    caption = (
        "On each node's test rows. Edge accuracy is the mean over nodes, frame accuracy is over all rows."
    )
    if not gains:
        return Table("Accuracy", headers[:5], [row[:5] for row in rows], caption)
    caption += (
        " Gain is in points over local; a node is worse off if it is more than "
        f"{comparison.HARM_POINTS} points below its local model."
    )
    return Table("Accuracy", headers, rows, caption)


def _gains(result: Result) -> Table:
    rows = [
        [name, *(f"{count:,}" for count in comparison.gain_counts(gains))]
        for name, gains in comparison.gains_points(result).items()
    ]
    return Table("Nodes by accuracy difference to local, in points", ["method", *comparison.GAIN_BINS], rows)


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
