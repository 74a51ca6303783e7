"""Loss, accuracy and energy by round."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from matplotlib.ticker import MaxNLocator

from fedlark.report.blocks import Picture
from fedlark.report.drawing import canvas, colours, legend, picture
from fedlark_core.results import Result, RoundRecord

_ENERGY = "Energy, J (modelled)"
_METRICS = {"Loss": ("loss", 1), "Accuracy, %": ("accuracy", 100), "Test accuracy, %": ("test_accuracy", 100)}
_MOST_MARKERS = 25


def round_curves(result: Result, rounds: Iterable[RoundRecord]) -> Iterator[Picture]:
    """Nothing if no method has more than one round. It keeps no records, which can be large."""
    panels: dict[str, dict[str, list[tuple[int, float]]]] = {
        title: defaultdict(list) for title in (*_METRICS, _ENERGY)
    }
    spent_j: dict[str, float] = defaultdict(float)
    for record in rounds:
        if record.method not in result.methods:
            continue
        spent_j[record.method] += record.energy_j
        panels[_ENERGY][record.method].append((record.round, spent_j[record.method]))
        for title, (key, scale) in _METRICS.items():
            if key in record.metrics:
                panels[title][record.method].append((record.round, scale * record.metrics[key]))
    if not any(len(points) > 1 for points in panels[_ENERGY].values()):
        return
    shown, colour = {title: lines for title, lines in panels.items() if lines}, colours(result.methods)
    figure, all_axes = canvas(len(shown))
    for axes, (title, lines) in zip(all_axes, shown.items(), strict=True):
        for name, points in lines.items():
            marker = "o" if len(points) <= _MOST_MARKERS else ""
            axes.plot(*zip(*points, strict=True), color=colour[name], label=name, marker=marker, markersize=3)
        axes.set(title=title, xlabel="round")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    legend(figure)
    caption = (
        "Loss and accuracy are the global model's, where reported: on the nodes' validation rows, or on "
        "their training rows for methods that also report a training loss."
    )
    yield picture(figure, "Round by round", caption)
