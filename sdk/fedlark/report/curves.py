"""Loss, accuracy and energy by round."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from matplotlib.ticker import MaxNLocator

from fedlark.report.blocks import Picture, printable
from fedlark.report.drawing import canvas, fit_scale, legend, line_styles, picture
from fedlark_cloud.rounds.curves import PREFIX
from fedlark_core.results import Result, RoundRecord

_ENERGY = "Energy, J (modelled)"
_MOST_MARKERS = 25


def round_curves(result: Result, rounds: Iterable[RoundRecord]) -> Iterator[Picture]:
    """Nothing if no method has more than one round. It keeps no records, which can be large."""
    headline = result.headline
    metric, scale = (
        ", ".join(filter(None, (headline.name.replace("_", " "), headline.unit))),
        headline.shown(1),
    )
    metrics = {"Loss": ("loss", 1.0), metric[:1].upper() + metric[1:]: (headline.name, scale)}
    metrics[f"Test {metric}"] = PREFIX + headline.name, scale
    panels: dict[str, dict[str, list[tuple[int, float]]]] = {
        title: defaultdict(list) for title in (*metrics, _ENERGY)
    }
    spent_j: dict[str, float] = defaultdict(float)
    for record in rounds:
        if record.method not in result.methods:
            continue
        spent_j[record.method] += record.energy_j
        panels[_ENERGY][record.method].append((record.round, spent_j[record.method]))
        for title, (key, scale) in metrics.items():
            if key in record.metrics:
                panels[title][record.method].append((record.round, scale * record.metrics[key]))
    if not any(len(points) > 1 for points in panels[_ENERGY].values()):
        return
    shown, style = {title: lines for title, lines in panels.items() if lines}, line_styles(result.methods)
    figure, all_axes = canvas(len(shown))
    for axes, (title, lines) in zip(all_axes, shown.items(), strict=True):
        for name, points in lines.items():
            marker = "o" if len(points) <= _MOST_MARKERS else ""
            axes.plot(*zip(*points, strict=True), label=name, marker=marker, markersize=3, **style[name])
        axes.set(title=printable(title), xlabel="round")
        if title == _ENERGY:
            fit_scale(axes.yaxis, spent_j.values())
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    legend(figure)
    caption = (
        "Of the global model, as the nodes report it: on their validation rows, or else on their training "
        "rows. Test figures are scored only for this curve. Energy is the sum so far."
    )
    yield picture(figure, "Round by round", caption)
