"""Figures as people read them."""

NONE = "-"


def percent(fraction: float | None) -> str:
    return NONE if fraction is None else f"{100 * fraction:.1f}"


def number(value: float | None, digits: int = 3) -> str:
    return NONE if value is None else f"{value:.{digits}f}"


def significant(value: float | None) -> str:
    """Four digits, or all before the point: 11,330 and 6.081."""
    if value is None:
        return NONE
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:#.4g}"


def quantity(value: float, unit: str) -> str:
    """Three digits with an SI prefix: 12.3 mJ."""
    value = float(f"{value:.3g}")
    for scale, prefix in ((1e9, "G"), (1e6, "M"), (1e3, "k"), (1, ""), (1e-3, "m"), (1e-6, "u"), (1e-9, "n")):
        if abs(value) >= scale:
            return f"{value / scale:.4g} {prefix}{unit}"
    return f"{value:.3g} {unit}"


def times(ratio: float) -> str:
    return f"{float(f'{ratio:.3g}'):,g}x"


def seconds(value_s: float) -> str:
    return f"{value_s:,.0f} s" if value_s >= 1000 else quantity(value_s, "s")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
