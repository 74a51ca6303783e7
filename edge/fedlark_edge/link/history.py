"""From a link's rows and outcomes to the model's inputs. Logs and live links both go through this."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from fedlark_edge.link.outcomes import Outcomes
from fedlark_edge.link.reports import Reports
from fedlark_edge.link.spec import Column, LinkSpec
from fedlark_edge.link.tracker import Tracker

_KNOWN_SPREADS, _KNOWN_MARGIN_DB = 3, 5.0  # how far from its mean a report is still familiar
_OTHER_KNOWN_SPREADS = 6
_FARTHEST_DB = 200.0
_TREND_WEIGHT = 0.03


class Moment(NamedTuple):
    """What was known of a frame before it was sent."""

    frame: int
    inputs: list[float]
    report_db: float
    slow_db: float
    anchor_db: float
    """The report plus its bias. The model says how the SINR lies around it."""
    olla_anchor_db: float
    is_familiar: bool
    """Every column is within the range of the logs."""


@dataclass(slots=True)
class Other:
    """A further column: its last value, in the fleet's spreads, and its recent mean."""

    value: float = 0.0
    mean: float = 0.0
    count: int = 0

    def advance(self, column: Column, cell: float) -> tuple[float, float, float]:
        if is_there := not math.isnan(cell):
            value = (column.read(cell) - column.mean) / column.spread
            self.value = max(min(value, _OTHER_KNOWN_SPREADS), -_OTHER_KNOWN_SPREADS)
            self.count += 1
        self.mean += max(_TREND_WEIGHT, 1 / (self.count or 1)) * (self.value - self.mean)
        change = (self.value - self.mean) * column.spread / column.swing
        return self.value, max(min(change, 5), -5), 0.0 if is_there else 1.0


@dataclass(slots=True)
class History:
    others: list[Other]
    tracker: Tracker
    report_db: float | None = None
    frames: int = 0
    reports: Reports = field(default_factory=Reports)
    outcomes: Outcomes = field(default_factory=Outcomes)

    @classmethod
    def of(cls, spec: LinkSpec) -> Self:
        tracker = Tracker(spec.spread_db, spec.bias_db, spec.bias_variance, olla_bias_db=spec.bias_db)
        return cls([Other() for _ in spec.others], tracker)

    def advance(self, spec: LinkSpec, cells: Sequence[float]) -> Moment:
        """For the next frame, whose cells are those of `spec.columns`. A missing one keeps its last value."""
        self.frames += 1
        reach_db = 0.0
        if report := spec.report:
            reach_db = _KNOWN_SPREADS * report.spread * abs(spec.db_per_unit) + _KNOWN_MARGIN_DB
            if not math.isnan(cells[0]):
                if self.report_db is None:  # Until now, the usual value stood in.
                    self.reports = Reports()
                self.report_db = spec.report_db(cells[0])
            cells = cells[1:]
        distance_db = 0.0 if self.report_db is None else self.report_db - spec.usual_db
        report_db = tame_db = spec.usual_db + distance_db
        tracker, is_familiar = self.tracker, abs(distance_db) <= reach_db
        if not is_familiar:  # One wild report would stay in the means for long.
            report_db = spec.usual_db + max(min(distance_db, _FARTHEST_DB), -_FARTHEST_DB)
            tame_db = spec.usual_db + math.copysign(reach_db, distance_db)
        anchor_db = tame_db + tracker.bias_db
        inputs = [
            (anchor_db - spec.usual_db) / 8,
            math.sqrt(tracker.bias_variance) / 2,
            *self.reports.advance(tame_db),
            *self.outcomes.advance(anchor_db, tame_db, self.reports.slow_db),
        ]
        for other, column, cell in zip(self.others, spec.others, cells, strict=True):
            inputs += other.advance(column, cell)
            is_familiar &= abs(other.value) < _OTHER_KNOWN_SPREADS
        slow_db, anchor_db = self.reports.slow_db, report_db + tracker.bias_db
        olla_anchor_db = report_db + tracker.olla_bias_db
        return Moment(self.frames, inputs, report_db, slow_db, anchor_db, olla_anchor_db, is_familiar)

    def observe(
        self, spec: LinkSpec, moment: Moment, threshold_db: float, error: bool, foreseen: float | None = None
    ) -> None:
        """An outcome counts for less, the later it is than those of the logs."""
        lateness = max(self.frames + 1 - moment.frame - spec.feedback_delay, 0)
        outcomes, margin_db = self.outcomes, self.tracker.bias_db - threshold_db
        outcomes.brief.observe(moment.report_db + margin_db, error, lateness)
        outcomes.lasting.observe(moment.report_db + margin_db, error, lateness)
        outcomes.level.observe(moment.slow_db + margin_db, error, lateness)
        outcomes.short_bursts.observe(moment.report_db + margin_db, error, lateness)
        outcomes.long_bursts.observe((moment.report_db + moment.slow_db) / 2 + margin_db, error, lateness)
        outcomes.add_surprise(
            self.tracker.observe(threshold_db - moment.report_db, error, foreseen), lateness
        )
        outcomes.add_frame(moment.frame, error, threshold_db)
        if error:
            outcomes.add_failure(threshold_db, self.reports.latest_db[0], lateness)


def input_count(spec: LinkSpec) -> int:
    return len(History.of(spec).advance(spec, [math.nan] * len(spec.columns)).inputs)
