"""Before training, each node sums up its log. `selection` reads the fleet's total."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from fedlark_core.arrays import Floats
from fedlark_core.config.link import LinkSettings
from fedlark_core.config.mcs_tables import McsTable, mcs_table
from fedlark_core.errors import FedlarkError
from fedlark_edge.link.logs import ERROR, MCS, Log, sent_in
from fedlark_edge.link.spec import LEAST_RATIO

MOST_COLUMNS = 100
AT_THRESHOLD, AT_ERROR = -2, -1


@dataclass(frozen=True)
class Sums:
    """Each column has two forms: as written, and then in dB. Variables are the forms, threshold and error."""

    within: Floats
    """(variables, variables): products about each node's own means."""
    totals: Floats
    """(7, forms): the rows, and the sums of x, threshold, error, x x, x threshold and x error."""
    signs: Floats
    """(3, forms): the rows with a negative cell; rows of a count or a clock; squares within each MCS."""
    by_mcs: Floats
    """(2, MCS + 1): frames and errors. The last place is for any MCS that the table lacks."""

    @classmethod
    def zeros(cls, columns: int, table: McsTable) -> Self:
        forms = 2 * columns
        return cls(*map(np.zeros, [(forms + 2, forms + 2), (7, forms), (3, forms), (2, len(table.mcs) + 1)]))

    def flat(self) -> Floats:
        return np.concatenate([getattr(self, field.name).ravel() for field in fields(self)])

    def filled(self, flat: Floats) -> Self:
        for field in fields(self):
            array = getattr(self, field.name)
            array.flat, flat = flat[: array.size], flat[array.size :]
        return self


def survey_sums(settings: LinkSettings, columns: Sequence[str], log: Log) -> Floats:
    """One node's part. `columns` names the fleet's numeric columns, in one order. The parts are added up."""
    table, columns = mcs_table(settings.table), candidates(columns)
    sent, sums = sent_in(log, table), Sums.zeros(len(columns), table)
    has_mcs = ~np.isnan(np.asarray(log[MCS], float) + sent.errors)
    np.add.at(sums.by_mcs.T, sent.places[has_mcs], np.c_[np.ones(has_mcs.sum()), sent.errors[has_mcs]])
    places, thresholds_db, errors = (each[sent.is_known] for each in sent[:3])
    if not (count := len(places)):
        return sums.flat()
    variables = np.zeros((2 * len(columns) + 2, count))
    variables[AT_THRESHOLD], variables[AT_ERROR] = thresholds_db, errors
    for place, name in enumerate(columns):
        if name not in log or not np.isfinite(log[name]).any():
            continue
        cells = _tamed(np.asarray(log[name], float))[sent.is_known]
        steps = np.diff(cells)
        is_clock = (steps > 0).sum() > max(10, 100 * (steps < 0).sum())
        for form, x in ((place, cells), (len(columns) + place, 10 * np.log10(cells.clip(LEAST_RATIO)))):
            variables[form] = x
            sums.totals[:, form] = (
                count,
                x.sum(),
                thresholds_db.sum(),
                errors.sum(),
                x @ x,
                x @ thresholds_db,
                x @ errors,
            )
            left = x - (np.bincount(places, x) / np.bincount(places).clip(1))[places]
            sums.signs[:, form] = (cells < 0).sum(), count * is_clock, left @ left
    variables -= variables.mean(1, keepdims=True)
    sums.within[:] = variables @ variables.T
    return sums.flat()


def candidates(columns: Sequence[str]) -> list[str]:
    names = [name for name in columns if name not in (MCS, ERROR)]
    if len(names) > MOST_COLUMNS:
        raise FedlarkError(
            f"link adaptation reads at most {MOST_COLUMNS} columns, and the logs have {len(names)}"
        )
    return names


def _tamed(cells: Floats) -> Floats:
    """With each gap holding the last value, and the wildest cells drawn in."""
    is_there = np.isfinite(cells)
    last = np.maximum.accumulate(np.where(is_there, np.arange(len(cells)), is_there.argmax()))
    return np.asarray(cells[last].clip(*np.quantile(cells[is_there], [0.002, 0.998], method="nearest")))
