"""The units that cells may be written in, and the factors between those of one quantity."""

FRACTION = "fraction"
"""The unit of cells such as `5%`, which are read as 0.05. Under a `%` in a row of units they stay 5."""
_PREFIXES = {"": 1.0, "k": 1e3, "m": 1e6, "g": 1e9}

UNITS: dict[str, tuple[str, float]] = {
    **{f"{prefix}hz": ("frequency", size) for prefix, size in _PREFIXES.items()},
    **{prefix + rate: ("rate", size) for prefix, size in _PREFIXES.items() for rate in ("bps", "bit/s")},
    **{
        "s": ("time", 1.0),
        "ms": ("time", 1e-3),
        "us": ("time", 1e-6),
        "\N{GREEK SMALL LETTER MU}s": ("time", 1e-6),
        "ns": ("time", 1e-9),
    },
    **{"m": ("length", 1.0), "km": ("length", 1e3), "m/s": ("speed", 1.0), "km/h": ("speed", 1 / 3.6)},
    **{"w": ("power", 1.0), "mw": ("power", 1e-3), "bits": ("size", 1.0), "bytes": ("size", 8.0)},
    **{FRACTION: ("ratio", 1.0), "%": ("ratio", 0.01)},
    # These convert to nothing: a kb may be bits or bytes, and decibels differ by an offset or a reference.
    **{unit: (unit, 1.0) for unit in ("kb", "mb", "gb", "db", "dbm", "dbw", "kg")},
}
"""By lower-case name: the quantity, and the unit's size."""


SECONDS = {"d": 86_400.0, "h": 3600.0, "min": 60.0, "s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
"""In each unit that a setting may give a time in."""


def factor(unit: str, wanted: str) -> float | None:
    """What a number in `unit` is multiplied by to be in `wanted`; None if there is no such factor."""
    (quantity, size), (wanted_quantity, wanted_size) = UNITS[unit], UNITS[wanted]
    return size / wanted_size if quantity == wanted_quantity else None
