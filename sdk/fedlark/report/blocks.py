"""What a report is made of. Every string here is plain text; each renderer escapes it."""

from collections.abc import Sequence
from dataclasses import dataclass

NONE = "-"


@dataclass(frozen=True)
class Table:
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""
    text_columns: int = 1
    """The first columns hold words and align left; the rest hold numbers."""


@dataclass(frozen=True)
class Picture:
    title: str
    caption: str
    uri: str
    """The image itself, as a data URI."""


def percent(fraction: float | None) -> str:
    return NONE if fraction is None else f"{100 * fraction:.1f}"


def number(value: float | None, digits: int = 3) -> str:
    return NONE if value is None else f"{value:.{digits}f}"


def quantity(value: float, unit: str) -> str:
    """Three digits with an SI prefix: 12.3 mJ."""
    value = float(f"{value:.3g}")
    for scale, prefix in ((1e9, "G"), (1e6, "M"), (1e3, "k"), (1, ""), (1e-3, "m"), (1e-6, "u")):
        if abs(value) >= scale:
            return f"{value / scale:.4g} {prefix}{unit}"
    return f"{value:.3g} {unit}"


def seconds(value_s: float) -> str:
    return f"{value_s:,.0f} s" if value_s >= 1000 else quantity(value_s, "s")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    """With control characters spelled out, so that a node's name cannot steer a terminal."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)
