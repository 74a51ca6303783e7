"""From the scales of columns to an encoding, whether one node measured them or the survey did."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

import numpy as np

from fedlark_core.config.run import RunConfig
from fedlark_core.config.section import Section
from fedlark_core.forms import Form
from fedlark_core.learning.encoding import (
    Encoding,
    Scale,
    Scaling,
    as_text,
    bounded_encoding,
    fit_scale,
    name_counts,
)
from fedlark_core.learning.models.registry import BUILT_IN
from fedlark_core.rows import Rows


class Wishes(Section):
    """What a run's settings ask of any encoding."""

    scaling: Scaling
    objective: str | None = None
    features: tuple[str, ...] = ()
    as_written: bool = False
    """For a model that may count on the place of each input: it gets the columns in order, and no extras."""

    @classmethod
    def of(cls, config: RunConfig) -> Self:
        sections = [each for each in (config.model_extra or {}).values() if isinstance(each, dict)]
        specs = [each["model"] for each in sections if isinstance(each.get("model"), dict)]
        names = {config.model.name, *(spec["name"] for spec in specs if "name" in spec)}
        return cls(
            scaling=config.scaling,
            objective=config.objective,
            features=config.data.features or (),
            as_written=config.scaling == "none" or not names <= set(BUILT_IN) - {"cnn"},
        )

    def ordered(self, columns: Collection[str], written: Sequence[str]) -> tuple[str, ...]:
        """Other models get them by name, so that the order of a file's columns changes nothing."""
        first = self.features or (written if self.as_written else ())
        return tuple(dict.fromkeys([*(name for name in first if name in columns), *sorted(columns)]))

    def scaling_of(self, column: str, form: Form) -> Scaling:
        """Arrays and targets are scaled linearly, which keeps their geometry and their errors' meaning."""
        return "standard" if form.array or column in form.target_columns else self.scaling

    def encoding(
        self, form: Form, scales: Mapping[str, Scale], flagged: Collection[str], **rest: Any
    ) -> Encoding:
        """`scales` are of the numeric columns in order, and of `form.target_columns`."""
        numeric = {name: scale for name, scale in scales.items() if name not in form.target_columns}
        targets = [scales[name] for name in form.target_columns]
        if form.forecasts:  # A window that holds no value of a target starts from the usual one.
            pairs = zip(form.targets, targets, strict=True)
            targets = [Scale(numeric[name].centre, _about_zero(change).width) for name, change in pairs]
        if form.target_array and form.target_array.is_complex:
            targets = list(map(_about_zero, targets))
        if form.array and form.array.is_complex:
            numeric = {name: _about_zero(scale) for name, scale in numeric.items()}
        if self.scaling == "none":
            numeric = dict.fromkeys(numeric, Scale(0, 1))
        has_extras = not (self.as_written or form.array)
        return Encoding(
            scaling="standard" if form.array and self.scaling != "none" else self.scaling,
            numeric=numeric,
            flagged=tuple(name for name in numeric if has_extras and name in flagged),
            form=form,
            targets=tuple(targets),
            changes=has_extras and form.forecasts and form.window is not None and form.window.history > 1,
            objective=self.objective,
            **rest,
        )

    def of_images(self, encoding: Encoding) -> Encoding:
        numeric = dict.fromkeys(encoding.numeric, Scale(0, 1)) if self.scaling == "none" else encoding.numeric
        return Encoding(**{**dict(encoding), "numeric": numeric, "objective": self.objective})


def _about_zero(scale: Scale) -> Scale:
    return Scale(0.0, math.hypot(scale.centre, scale.width))


def fit_encoding(
    rows: Rows,
    scaling: Scaling | Wishes,
    classes: Sequence[str] | None = None,
    declared: Mapping[str, tuple[str, ...]] | None = None,
) -> Encoding:
    """An encoding read off one node's rows, so not private: for a model that stays on the node."""
    wishes = scaling if isinstance(scaling, Wishes) else Wishes(scaling=scaling, as_written=scaling == "none")
    classes, declared, form = tuple(classes or rows.classes), declared or {}, rows.form
    if rows.bounds:
        return wishes.of_images(bounded_encoding(rows.columns, rows.bounds, classes))
    scales, flagged, categories, ranges = {}, [], {}, {}
    columns = rows.columns if form.array else wishes.ordered(rows.columns, rows.written)
    for name in (*columns, *form.target_columns):
        cells = rows.cells(name)
        if name in rows.categories or name in declared:
            found = tuple(sorted(name_counts(*as_text(cells, rows.categories.get(name)))))
            categories[name] = declared.get(name, found)
            continue
        values, counts = np.unique(cells[np.isfinite(cells)], return_counts=True)
        scales[name] = fit_scale(
            values.astype(np.float64), counts.astype(np.float64), wishes.scaling_of(name, form)
        )
        if len(values) and name not in form.target_columns:
            ranges[name] = float(values[0]), float(values[-1])
        if np.isnan(cells).any():
            flagged.append(name)
    return wishes.encoding(
        form, scales, flagged, categories=categories, classes=classes, units=dict(rows.units), ranges=ranges
    )
