"""One node's log, as the learning steps take it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedlark_core.arrays import Bools, Floats, Ints
from fedlark_core.config.mcs_tables import McsTable
from fedlark_core.errors import FedlarkError

Log = Mapping[str, NDArray[Any]]
"""Numeric columns by folded name, with a row for each frame in the order sent. NaN is a missing cell.

`mcs` is what was sent and `error` is 1 if it failed. Any other cell was known before its frame was sent.
"""
MCS, ERROR = "mcs", "error"


class Sent(NamedTuple):
    places: Ints
    """In the table; -1 for an MCS that it lacks, such as that of a retransmission."""
    thresholds_db: Floats
    errors: Floats
    is_known: Bools
    """Both the MCS and the outcome are."""


def sent_in(log: Log, table: McsTable) -> Sent:
    for name in (MCS, ERROR):
        if name not in log:
            raise FedlarkError(f"link adaptation needs a numeric column {name!r}, and the log has none")
    mcs, errors = np.asarray(log[MCS], float), np.asarray(log[ERROR], float)
    if len(odd := errors[(errors != 0) & (errors != 1) & ~np.isnan(errors)]):
        raise FedlarkError(f"the column {ERROR!r} must be 0 or 1, but holds {odd[0]:g}")
    places = table.places(mcs)
    thresholds_db = np.interp(mcs, table.mcs, table.thresholds_db)
    return Sent(places, thresholds_db, errors, (places >= 0) & ~np.isnan(errors))
