"""From the fleet's survey to a spec: which columns to read, and how.

No unit is assumed. The report is the column that best explains which MCS got through, and a regression turns
it into dB. So it may be an SINR, a CQI, a received power or a plain ratio.
"""

import re
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from fedlark_core.arrays import Bools, Floats
from fedlark_core.config.link import LinkSettings
from fedlark_core.config.mcs_tables import McsTable, mcs_table
from fedlark_core.errors import FedlarkError
from fedlark_edge.link.spec import Column, LinkSpec
from fedlark_edge.link.survey import AT_ERROR, AT_THRESHOLD, Sums, candidates
from fedlark_edge.link.tracker import Tracker

_LEAST_ROWS = 100
_MOST_FAILED = 0.75  # A controller fails about a tenth of its frames, and a sweep of the table about half.
_MOST_OTHERS = 6
_LEAST_EVIDENCE = 30  # a chi-square; neighbouring rows are alike, so chance alone reaches far above 4
_LEAST_SHARE = 0.1  # of the thresholds' standard deviation, that a report of unknown name must explain
_RATIO_HANDICAP = 0.97
_LEAST_INSIDE = 0.4
_REPORT_NAME = re.compile("si?nr|cqi")
_TINY = 1e-9


def select(settings: LinkSettings, columns: Sequence[str], total: Floats) -> LinkSpec:
    """`total` is the sum of every node's `survey_sums`, for the same settings and columns."""
    table, names = mcs_table(settings.table), candidates(columns)
    sums = Sums.zeros(len(names), table).filled(total)
    frames, errors = sums.by_mcs[:, :-1]
    _check(frames.sum(), errors.sum(), sums.by_mcs[0, -1], table)
    forms = _Forms(names, sums)
    report = forms.report()
    usual_db = frames @ table.thresholds_db / frames.sum()
    # A regression on values that are cut off at the table's ends is too flat by this factor (Greene, 1981).
    inside = max(frames[np.flatnonzero(frames)[0] + 1 : -1].sum() / frames.sum(), _LEAST_INSIDE)
    return LinkSpec(
        table=table,
        proven_mcs=table.mcs[np.flatnonzero(frames > errors)[0]],
        feedback_delay=max(settings.feedback_delay, 1),
        target=settings.target,
        report=None if report is None else forms.column(report),
        usual_db=usual_db + Tracker().backoff_db(errors.sum() / frames.sum()),
        db_per_unit=0 if report is None else forms.slopes[report] / inside,
        others=tuple(map(forms.column, forms.others(report))),
    )


def _check(frames: float, errors: float, strangers: float, table: McsTable) -> None:
    if strangers > frames:
        raise FedlarkError(
            f"most of the logs' MCS are not in the table, which runs from {table.mcs[0]} to {table.mcs[-1]}: "
            "set link.table"
        )
    if frames < _LEAST_ROWS:
        raise FedlarkError(
            f"the logs hold {frames:.0f} frames with an MCS and an outcome; {_LEAST_ROWS} are needed"
        )
    if not 0 < errors < frames:
        raise FedlarkError(
            f"{'every' if errors else 'no'} frame of the logs failed, so they show no MCS's limit"
        )
    if errors > _MOST_FAILED * frames:
        raise FedlarkError(
            f"{errors / frames:.0%} of the logs' frames failed, too many to learn from. If the label is 1 "
            "for a success, set data.error_value=0"
        )


class _Forms:
    """The moments of every column in both its forms."""

    def __init__(self, names: Sequence[str], sums: Sums) -> None:
        self._names, self._within = [*names, *names], sums.within
        self._fleet_rows, failed = sums.by_mcs[:, :-1].sum(1)
        self._rows = rows = sums.totals[0].clip(1)
        self._means, threshold, error, square, with_threshold, with_error = sums.totals[1:] / rows
        self._variances = (square - self._means**2).clip(_TINY)
        self._squares = np.diag(sums.within)[:AT_THRESHOLD].clip(_TINY)
        negatives, clock_rows, left_by_mcs = sums.signs
        self._is_ratio = np.arange(len(rows)) >= len(names)
        self._is_named = np.array([bool(_REPORT_NAME.search(name)) for name in self._names], bool)
        moves = self._variances > 1e-9 * square + _TINY
        self._is_usable = moves & (clock_rows < rows / 2) & ~(self._is_ratio & (negatives > 0))
        self._follows_mcs: Bools = left_by_mcs < 1e-6 * self._squares

        # The SINR is the threshold that was tried, less so many dB for each error: one step of a probit fit.
        normal = NormalDist()
        density = normal.pdf(normal.inv_cdf(failed / self._fleet_rows))
        self._threshold_variance = sums.within[AT_THRESHOLD, AT_THRESHOLD] / self._fleet_rows
        explained = sums.within[:AT_THRESHOLD, AT_THRESHOLD] ** 2 / self._squares / rows
        db_per_error = np.sqrt((self._threshold_variance - explained).clip(0) + 1) / density
        covariances = (
            with_threshold - self._means * threshold - db_per_error * (with_error - self._means * error)
        )
        self.slopes = covariances / self._variances
        own = sums.within[:AT_THRESHOLD, AT_THRESHOLD] - db_per_error * sums.within[:AT_THRESHOLD, AT_ERROR]
        self._explained_db = np.abs(own) / np.sqrt(self._squares * rows)

    def column(self, form: int) -> Column:
        return Column(
            name=self._names[form],
            is_ratio=self._is_ratio[form],
            is_optional=self._rows[form] < self._fleet_rows - 0.5,
            mean=self._means[form],
            spread=np.sqrt(self._variances[form]),
            swing=np.sqrt(self._squares[form] / self._rows[form]),
        )

    def report(self) -> int | None:
        """A column that is named like a report comes first, and one that only mirrors the MCS comes last."""
        explains = self._explained_db > _LEAST_SHARE * np.sqrt(self._threshold_variance + 1)
        merit = self._explained_db * self._rows * np.where(self._is_ratio, _RATIO_HANDICAP, 1)
        for kind in (self._is_named & (self.slopes > 0), explains & ~self._follows_mcs, explains):
            if (eligible := kind & self._is_usable).any():
                return int(np.where(eligible, merit, -1).argmax())
        return None

    def others(self, report: int | None) -> list[int]:
        """Forward selection: each time, the column that explains most of the errors that are left."""
        left, is_free, chosen = self._within.copy(), self._is_usable & ~self._follows_mcs, list[int]()

        def take(variable: int) -> None:
            left[:] -= np.outer(left[variable], left[variable]) / max(left[variable, variable], _TINY)
            if variable != AT_THRESHOLD:
                is_free[[name == self._names[variable] for name in self._names]] = False

        for variable in (AT_THRESHOLD,) if report is None else (AT_THRESHOLD, report):
            take(variable)
        while is_free.any() and len(chosen) < _MOST_OTHERS:
            squares = np.maximum(np.diag(left)[:AT_THRESHOLD], 1e-4 * self._squares)
            share = left[:AT_THRESHOLD, AT_ERROR] ** 2 / squares / max(left[AT_ERROR, AT_ERROR], _TINY)
            if (evidence := np.where(is_free, share * self._fleet_rows, 0)).max() < _LEAST_EVIDENCE:
                break
            chosen.append(int(evidence.argmax()))
            take(chosen[-1])
        return chosen
