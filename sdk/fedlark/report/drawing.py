"""The look of every figure, and its way into the page."""

import base64
import io
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from fedlark.report.blocks import Picture

WIDTH_IN = 9.6
MUTED = "#64748b"
PALETTE = ("#2563eb", "#ea7317", "#0d9488", "#c026d3", "#dc2626", "#65a30d", "#7c3aed", "#0891b2", "#a16207")
_STYLE: dict[Any, Any] = {
    "font.size": 9.5,
    "text.parse_math": False,
    "text.color": "#1e293b",
    "axes.edgecolor": "#cbd5e1",
    "axes.labelcolor": MUTED,
    "axes.titlesize": 10.5,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e9eef4",
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # Publishers refuse matplotlib's default, Type 3.
    "svg.hashsalt": "fedlark",
}
_DASHES = ("-", (0, (4, 2)), (0, (1, 1.2)), (0, (5, 2, 1, 2)))
_LOG_ABOVE_RATIO = 20
_STYLE_LOCK = threading.Lock()


@contextmanager
def house_style() -> Iterator[None]:
    """matplotlib's settings are global, and the cloud draws reports on several threads."""
    with _STYLE_LOCK, matplotlib.rc_context(_STYLE):
        yield


def canvas(
    columns: int = 1, rows: int = 1, height_in: float = 3.2, **options: Any
) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(WIDTH_IN, height_in), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False, **options).flat)


def colours(methods: Iterable[str]) -> dict[str, str]:
    """One colour a method, the same in every figure of a run. `local` is the grey reference."""
    palette = cycle(PALETTE)
    return {name: MUTED if name == "local" else next(palette) for name in methods}


def line_styles(methods: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Later lines are thinner and dashed, so that methods with the same values do not hide one another."""
    colour = colours(methods)
    return {
        name: {
            "color": colour[name],
            "linestyle": _DASHES[index % len(_DASHES)],
            "linewidth": 1.2 + 1.6 * (len(colour) - 1 - index) / max(len(colour) - 1, 4),
        }
        for index, name in enumerate(colour)
    }


def fit_scale(axis: Axis, values: Iterable[float]) -> None:
    """Makes a drawn axis logarithmic if the least of these values would otherwise lie flat on zero."""
    above_zero = [value for value in values if value > 0] or [1]
    if max(above_zero) > _LOG_ABOVE_RATIO * min(above_zero):
        axis.axes.set(**{"xscale" if isinstance(axis, XAxis) else "yscale": "log"})
        axis.set_major_locator(LogLocator(numticks=5))
        axis.set_major_formatter("{x:g}")  # The usual labels are formulas, which are turned off.
        axis.set_minor_formatter("")


def legend(figure: Figure, most_columns: int = 7) -> None:
    """One legend above all panels, with each label once."""
    handles = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(handles.values(), handles, loc="outside upper left", ncols=min(len(handles), most_columns))


def picture(figure: Figure, title: str, caption: str) -> Picture:
    image = io.BytesIO()
    figure.savefig(image, format="svg", dpi=150, metadata={"Date": None, "Creator": None, "Type": None})
    return Picture(title, caption, f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}")
