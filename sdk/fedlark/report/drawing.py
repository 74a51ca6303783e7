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
from matplotlib.figure import Figure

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


def legend(figure: Figure) -> None:
    """One legend above all panels, with each label once."""
    handles = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(handles.values(), handles, loc="outside upper left", ncols=min(len(handles), 7))


def picture(figure: Figure, title: str, caption: str) -> Picture:
    image = io.BytesIO()
    figure.savefig(image, format="svg", dpi=150, metadata={"Date": None, "Creator": None, "Type": None})
    return Picture(title, caption, f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}")
