"""Pictures of held-out images: samples with their predictions, and a t-SNE map."""

import math
from collections.abc import Iterator

import matplotlib
import numpy as np

from fedlark.report.blocks import Picture, printable
from fedlark.report.drawing import canvas, legend, picture
from fedlark_cloud.runs.tables import held_out
from fedlark_core.results import Digit, MapPoint, Result

_COLUMNS = 10
_WRONG = "#dc2626"


def digit_pictures(result: Result) -> Iterator[Picture]:
    for name, method in result.methods.items():
        if (score := held_out(method)) and score.gallery:
            if score.gallery.digits:
                yield _samples(name, score.gallery.digits)
            if score.gallery.points:
                yield _map(name, score.gallery.points)


def _samples(method: str, digits: tuple[Digit, ...]) -> Picture:
    rows = math.ceil(len(digits) / _COLUMNS)
    figure, [axes] = canvas(height_in=1.1 * rows)
    axes.set(xlim=(0, _COLUMNS), ylim=(1.2 * rows, 0))
    axes.set_axis_off()
    for index, digit in enumerate(digits):
        row, column = divmod(index, _COLUMNS)
        is_wrong, top = digit.predicted != digit.label, 1.2 * row + 0.25
        pixels = np.frombuffer(bytes.fromhex(digit.pixels), np.uint8)
        axes.imshow(
            pixels.reshape(math.isqrt(len(pixels)), -1),
            cmap="Reds" if is_wrong else "Greys",
            extent=(column + 0.07, column + 0.93, top + 0.86, top),
            interpolation="none",
        )
        text = f"{digit.predicted}, not {digit.label}" if is_wrong else digit.predicted
        axes.text(column + 0.5, top - 0.05, text, ha="center", color=_WRONG if is_wrong else None)
    caption = f"Random images that no vehicle holds, with the answers of {method}. Mistakes are red."
    return picture(figure, "Sample digits", caption)


def _map(method: str, points: tuple[MapPoint, ...]) -> Picture:
    figure, panels = canvas(2, height_in=4.4, sharex=True, sharey=True)
    places = np.array([(point.x, point.y) for point in points])
    labels, predicted = np.array([(point.label, point.predicted) for point in points]).T
    names = np.union1d(labels, predicted)
    for axes, title, shown in zip(panels, ("True label", "Predicted"), (labels, predicted), strict=True):
        colours = matplotlib.colormaps["tab10"](np.searchsorted(names, shown) % 10)
        axes.scatter(places[:, 0], places[:, 1], s=11, c=colours, rasterized=True)
        axes.set(title=title, xticks=[], yticks=[])
    for index, name in enumerate(names):
        panels[0].scatter([], [], color=matplotlib.colormaps["tab10"](index % 10), label=printable(name))
    for name in np.unique(labels):
        x, y = np.median(places[labels == name], axis=0)
        box = {"boxstyle": "circle", "facecolor": "white", "edgecolor": "none", "alpha": 0.85}
        panels[0].text(x, y, name, ha="center", va="center", weight="bold", bbox=box)
    wrong = places[labels != predicted]
    panels[1].scatter(
        wrong[:, 0], wrong[:, 1], s=48, facecolor="none", edgecolor="black", linewidth=0.7, rasterized=True
    )
    legend(figure, most_columns=10)
    caption = (
        f"{len(points):,} images that no vehicle holds. The {len(wrong):,} mistakes of {method} are ringed."
    )
    return picture(figure, "t-SNE view", caption)
