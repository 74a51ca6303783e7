"""The numbers that radios and loggers write where they have no reading.

They are compared as 32-bit floats, in which features are held and an ONNX graph is fed.
"""

import re
from functools import lru_cache
from typing import Any

import numpy as np

from fedlark_core.arrays import Floats, Ints

LARGEST_READING = 1e36
"""Above this lie infinity, the largest float, and the fill values of lab instruments."""
_INTEGER_LIMITS = (2**31 - 1, -(2**31), -(2**31) + 1, 2**32 - 1, 2**63 - 1, -(2**63), 2**64 - 1)
TEXTS = frozenset(form for limit in _INTEGER_LIMITS for form in (str(limit), f"{limit:.15g}"))
"""The marks in a column of names, such as a cell id."""

# A pixel may be 255 and a byte count 65535, so these count only where the name says what is measured.
_NO_SIGNAL = (999, -999, 9999, -9999, 32767, -32767, -32768, 65535)
_NO_LEVEL = (255, -200)  # Both are readings of a raw RSSI byte, or of an SNR in tenths of a dB.
_SIGNAL = re.compile(
    r"(?:\b|_)(?:ss|csi|rs)?(rsrp|rsrq|rscp|rssi|si?nr|cqi|mcs)\d*(?:_uav)?[\W_]*(dbm?)?\W*$"
)


@lru_cache(4096)
def marks(column: str) -> tuple[float, ...]:
    """The marks that count in a column of this folded name."""
    found: tuple[int, ...] = _INTEGER_LIMITS
    if signal := _SIGNAL.search(column):
        found += _NO_SIGNAL + (_NO_LEVEL if signal[2] or signal[1] in ("rsrp", "cqi", "mcs") else ())
    return tuple(sorted({float(np.float32(mark)) for mark in found}, key=abs))


@lru_cache(4096)
def surely_read_below(column: str) -> int:
    return int(0.99 * abs(marks(column)[0]))


def is_gap(number: float, column: str) -> bool:
    size = abs(number)
    return size > 100 and (size > LARGEST_READING or float(np.float32(number)) in marks(column))


def positions(numbers: Any, column: str) -> Ints:
    """As `is_gap`, for an array. Most columns are cleared by their extremes alone."""
    limit = surely_read_below(column)
    if not len(numbers) or -limit < float(np.fmin.reduce(numbers)) <= float(np.fmax.reduce(numbers)) < limit:
        return np.empty(0, np.int64)
    with np.errstate(over="ignore"):
        narrow = numbers.astype(np.float32)
    return np.flatnonzero(
        (np.abs(narrow) > LARGEST_READING) | np.isin(narrow, np.array(marks(column), np.float32))
    )


def readings(numbers: Floats, column: str) -> Floats:
    """With NaN for each mark. The original is kept."""
    if len(found := positions(numbers, column)):
        numbers = numbers.copy()
        numbers[found] = np.nan
    return numbers
