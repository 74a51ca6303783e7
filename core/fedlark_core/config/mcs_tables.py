"""MCS tables: what each MCS carries, and about the SINR that it needs."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Self

import numpy as np
from pydantic import Field, PositiveFloat, ValidationError, model_validator

from fedlark_core.arrays import Floats, Ints
from fedlark_core.config.section import Section
from fedlark_core.errors import FedlarkError

TableSource = str | Mapping[int, float] | Mapping[int, tuple[float, float]]
"""A name in `NAMED`; or by MCS, the bits a symbol; or by MCS, a rate in any unit and the SINR it needs."""
DEFAULT_TABLE = "nr-64qam"
_LEAST_STEP_DB = 0.05
_MOST_BITS = 16
_MOST_DIP = 0.05  # Where the modulation changes, a 3GPP table's rate may fall a little.


class McsTable(Section):
    mcs: tuple[int, ...] = Field(min_length=2, max_length=256)
    rates: tuple[PositiveFloat, ...]
    thresholds_db: tuple[float, ...]
    """The SINR at which half of the frames fail. That these rise is why the chance of an error does."""

    @model_validator(mode="after")
    def _rises(self) -> Self:
        if not len(self.mcs) == len(self.rates) == len(self.thresholds_db):
            raise ValueError("each MCS needs one rate and one SINR")
        for (low, low_db), (high, high_db) in pairwise(zip(self.mcs, self.thresholds_db, strict=True)):
            if high <= low or high_db <= low_db:
                raise ValueError(f"MCS {high} must need a higher SINR than MCS {low}")
        return self

    def places(self, mcs: Floats) -> Ints:
        """Where each is in the table, or -1. A mean over several frames counts as the nearest MCS."""
        rounded = np.round(mcs)
        return np.where(np.isin(rounded, self.mcs), np.searchsorted(self.mcs, rounded), -1)

    def with_thresholds(self, thresholds_db: Iterable[float]) -> Self:
        return self.model_copy(update={"thresholds_db": _rising(thresholds_db)})


def _rising(thresholds_db: Iterable[float]) -> tuple[float, ...]:
    return tuple(accumulate(map(float, thresholds_db), lambda below, own: max(own, below + _LEAST_STEP_DB)))


def _needed_db(bits: float) -> float:
    """Shannon's limit, and the gap to it of coded QAM, which widens with the rate."""
    return 10 * math.log10(2**bits - 1) + 0.2 + 0.3 * bits


def _nr(code_rates: Mapping[int, Sequence[float]]) -> list[float]:
    """From the code rates, times 1024, of each modulation order."""
    return [order * rate / 1024 for order, rates in code_rates.items() for rate in rates]


def _lte(sizes: Iterable[int], symbols: int) -> list[float]:
    return [_LTE_BLOCK_BITS[size] / (50 * 12 * symbols) for size in sizes]


_QPSK = (120, 157, 193, 251, 308, 379, 449, 526, 602)
_QAM16 = (378, 434, 490, 553, 616)
_QAM64 = (466, 517, 567, 616, 666, 719, 772, 822, 873)
_QAM256 = (682.5, 711, 754, 797, 841, 885, 916.5, 948)
# 3GPP TS 36.213, table 7.1.7.2.1-1, for 50 resource blocks.
_LTE_BLOCK_BITS = (
    *(1384, 1800, 2216, 2856, 3624, 4392, 5160, 6200, 6968, 7992, 8760, 9912, 11448, 12960),
    *(14112, 15264, 16416, 18336, 19848, 21384, 22920, 25456, 27376, 28336, 30576, 31704, 36696),
)
NAMED = {
    # 3GPP TS 38.214, tables 5.1.3.1-1 to -4.
    "nr-64qam": _nr({2: (*_QPSK, 679), 4: (340, *_QAM16, 658), 6: (438, *_QAM64, 910, 948)}),
    "nr-256qam": _nr({2: _QPSK[::2], 4: (*_QAM16, 658), 6: _QAM64, 8: _QAM256}),
    "nr-low-se": _nr({2: (30, 40, 50, 64, 78, 99, *_QPSK), 4: (340, *_QAM16), 6: (438, *_QAM64[:7])}),
    "nr-1024qam": _nr(
        {2: (120, 193, 449), 4: _QAM16[::2], 6: _QAM64, 8: _QAM256, 10: (805.5, 853, 900.5, 948)}
    ),
    # 3GPP TS 36.213, tables 7.1.7.1-1 and 8.6.1-1.
    "lte-downlink": _lte([*range(10), *range(9, 16), *range(15, 27)], symbols=11),
    "lte-uplink": _lte([*range(11), *range(10, 20), *range(19, 27)], symbols=12),
}
"""Bits a symbol, from MCS 0 up."""


def mcs_table(source: TableSource = DEFAULT_TABLE) -> McsTable:
    if isinstance(source, str):
        if source not in NAMED:
            raise FedlarkError(f"there is no MCS table {source!r}: choose from {', '.join(NAMED)}")
        source = dict(enumerate(NAMED[source]))
    mcs = tuple(sorted(source))
    shapes = {np.shape(entry) for entry in source.values()}
    if len(mcs) < 2 or shapes not in ({()}, {(2,)}):
        raise FedlarkError(
            "an MCS table needs two MCS or more, all with bits a symbol or all with a rate and an SINR in dB"
        )
    rates, *needed = np.array([source[each] for each in mcs], float).reshape(len(mcs), -1).T.tolist()
    thresholds_db = tuple(needed[0]) if needed else _estimated(mcs, rates)
    try:
        return McsTable(mcs=mcs, rates=rates, thresholds_db=thresholds_db)
    except ValidationError as error:
        cause = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise FedlarkError(f"the MCS table is not valid: {cause}") from None


def _estimated(mcs: Sequence[int], bits: Sequence[float]) -> tuple[float, ...]:
    for own, carried, below in zip(mcs, bits, [0, *bits], strict=False):
        if not 0 < carried <= _MOST_BITS:
            raise FedlarkError(
                f"MCS {own} cannot carry {carried:g} bits a symbol: "
                "for rates in another unit, give each MCS a rate and the SINR that it needs"
            )
        if carried < below * (1 - _MOST_DIP):
            raise FedlarkError(f"MCS {own} carries less than the one before: number them by rising rate")
    return _rising(map(_needed_db, bits))
