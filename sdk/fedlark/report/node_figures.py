"""Figures of how each method serves each node."""

from collections.abc import Iterator, Mapping

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from fedlark.report.blocks import Picture
from fedlark.report.drawing import MUTED, canvas, colours, legend, picture
from fedlark_cloud.runs import comparison, tables
from fedlark_core.results import Result

_BIN_COLOURS = ("#991b1b", "#dc2626", "#f59e7b", "#dbe2ea", "#7dd3c7", "#0d9488", "#115e59")
_GAIN_RANGE_POINTS = 15
_MOST_COLUMNS = 600


def node_figures(result: Result) -> Iterator[Picture]:
    yield _errors(result) if result.config.data.is_regression else _accuracy(result)
    if gains := comparison.gains_points(result):
        yield _gains(gains, tables.gain_unit(result))
    yield _heat_map(result, gains)


def _errors(result: Result) -> Picture:
    colour = colours(result.methods)
    figure, panels = canvas(2, height_in=max(3.0, 1.4 + 0.28 * len(colour)))
    for axes, metric in zip(panels, ("rmse", "mae"), strict=True):
        means = [method.metrics.get(metric, np.nan) for method in result.methods.values()]
        axes.scatter(means, list(colour), c=list(colour.values()), s=50, zorder=3)
        for (name, values), dashes in zip(
            comparison.baselines(result, metric).items(), ("--", ":"), strict=False
        ):
            axes.axvline(float(np.mean(list(values.values()))), color=MUTED, ls=dashes, lw=1, label=name)
        axes.set(title=metric.upper(), xlabel=result.headline.unit, ylim=(len(colour) - 0.5, -0.5))
    if comparison.baselines(result):
        legend(figure)
    return picture(
        figure, "Against the baselines", "Means over nodes; lower is better. Lines are the baselines."
    )


def _accuracy(result: Result) -> Picture:
    groups, colour = comparison.quarters(result), colours(result.methods)
    figure, panels = canvas(2 if groups else 1, height_in=max(3.0, 1.4 + 0.28 * len(colour)))
    axes, methods = panels[0], result.methods.values()
    axes.scatter(
        [100 * (m.edge_accuracy or 0) for m in methods], list(colour), c=list(colour.values()), s=50, zorder=3
    )
    frame = [100 * (m.frame_accuracy or 0) for m in methods]
    axes.scatter(
        frame, list(colour), marker="D", facecolors="none", edgecolors=list(colour.values()), zorder=3
    )
    for (name, values), dashes in zip(comparison.baselines(result).items(), ("--", ":"), strict=False):
        axes.axvline(100 * float(np.mean(list(values.values()))), color=MUTED, ls=dashes, lw=1, label=name)
    axes.set(title="Overall", xlabel="accuracy, %", ylim=(len(colour) - 0.5, -0.5))
    if groups:
        _by_error_rate(panels[1], result, groups)
        legend(figure)
    return picture(
        figure,
        "Against the baselines, and by error rate",
        "Dots are edge accuracy, diamonds frame accuracy. Lines are the baselines.",
    )


def _by_error_rate(axes: Axes, result: Result, groups: dict[str, list[str]]) -> None:
    colour = colours(result.methods)
    step = 0.6 / len(colour)
    for index, (name, values) in enumerate(comparison.by_method(result).items()):
        means = np.array([comparison.mean_over(values, nodes) for nodes in groups.values()], float)
        places = np.arange(len(groups)) + (index - (len(colour) - 1) / 2) * step
        axes.plot(places, 100 * means, "o", color=colour[name], markersize=5, label=name)
    axes.set_xticks(range(len(groups)), [f"{quarter}\n({len(nodes):,})" for quarter, nodes in groups.items()])
    axes.set(title="By node error rate", xlabel="error rate (nodes)", ylabel="edge accuracy, %")
    axes.set_xlim(-0.5, len(groups) - 0.5)
    axes.grid(axis="x", visible=False)


def _gains(gains: dict[str, dict[str, float]], unit: str) -> Picture:
    counts = np.array([comparison.gain_counts(values) for values in gains.values()])
    figure, (axes,) = canvas(height_in=1.1 + 0.34 * len(gains))
    starts, smallest_labelled = counts.cumsum(axis=1) - counts, counts.sum(axis=1).max() / 100
    for index, (label, colour) in enumerate(zip(comparison.GAIN_BINS, _BIN_COLOURS, strict=True)):
        bars = axes.barh(list(gains), counts[:, index], left=starts[:, index], color=colour, label=label)
        texts = [f"{n:,}" if n and n >= smallest_labelled * len(f"{n:,}") else "" for n in counts[:, index]]
        ink = "#1e293b" if abs(index - 3) < 2 else "white"
        axes.bar_label(bars, texts, label_type="center", color=ink, fontsize=8.5)
    axes.invert_yaxis()
    axes.grid(visible=False)
    axes.set_xlabel("nodes")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    legend(figure)
    return picture(figure, "Who gains from joining", f"Nodes by their gain over local, in {unit}.")


def _heat_map(result: Result, gains: dict[str, dict[str, float]]) -> Picture:
    nodes = comparison.scored_nodes(result)
    accuracies = {
        name: {node: result.headline.shown(value) for node, value in values.items()}
        for name, values in comparison.by_method(result, everyone=True).items()
    }
    panels: list[tuple[str, Mapping[str, Mapping[str, float]], str, int | None, int | None]] = [
        ("accuracy, %", accuracies, "viridis", None, 100)
        if result.headline.higher_is_better
        else ("RMSE", accuracies, "viridis_r", 0, None)
    ]
    if gains:
        panels.append(
            (
                "gain, points" if result.headline.higher_is_better else "gain, %",
                gains,
                "BrBG",
                -_GAIN_RANGE_POINTS,
                _GAIN_RANGE_POINTS,
            )
        )
    heights_in = [max(1.1, 0.3 * len(lines)) for _, lines, *_ in panels]
    figure, all_axes = canvas(1, len(panels), 0.7 + sum(heights_in), sharex=True, height_ratios=heights_in)
    groups = [
        list(group) for group in np.array_split(np.array(nodes, object), min(len(nodes), _MOST_COLUMNS))
    ]
    for axes, (label, lines, scheme, low, high) in zip(all_axes, panels, strict=True):
        grid = np.array(
            [[comparison.mean_over(values, group) for group in groups] for values in lines.values()], float
        )
        extent = (0.5, len(nodes) + 0.5, len(lines) - 0.5, -0.5)
        colouring = colormaps[scheme].with_extremes(bad="#cbd5e1")
        image = axes.imshow(
            grid, colouring, aspect="auto", interpolation="none", vmin=low, vmax=high, extent=extent
        )
        axes.set_yticks(range(len(lines)), list(lines))
        axes.grid(visible=False)
        figure.colorbar(image, ax=axes, label=label, pad=0.015, aspect=10)
    all_axes[-1].set_xlabel("nodes, hardest first")
    all_axes[-1].xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    merged = (
        "A column is one node."
        if len(groups) == len(nodes)
        else "A column is the mean of neighbouring nodes."
    )
    return picture(figure, "Every node under every method", f"{merged} Grey means no score.")
