"""How rows become a model's inputs. One encoding travels with each model, as JSON."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import not_
from typing import Any, Literal, NamedTuple, Self, cast

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat, model_validator

from fedlark_core.arrays import Float32s, Floats, Ints
from fedlark_core.config.data import MAX_CLASSES, MAX_COLUMNS
from fedlark_core.config.section import Section
from fedlark_core.errors import FedlarkError
from fedlark_core.forms import PLAIN, Form
from fedlark_core.learning.models.examples import ExampleType
from fedlark_core.learning.windows import CONTEXT_GAIN, MOST_CHANGE, Windows
from fedlark_core.rows import Rows

Scaling = Literal["robust", "standard", "none"]

LINEAR_LIMIT = 1e4
"""Linear scaling is clipped here, so that one wild cell cannot overflow a model."""
_LEAST_SPREAD = 0.25
"""Keeps a column that seldom moves from being magnified when it does."""


class Scale(NamedTuple):
    """input = (squash((cell - centre) / width) - shift) / spread."""

    centre: float
    width: PositiveFloat
    shift: float = 0.0
    spread: PositiveFloat = 1.0


class Ramp(NamedTuple):
    """input = clip((the column's scaled input - start) / length, 0, 1) - mean."""

    start: float
    length: PositiveFloat
    mean: float


@dataclass(frozen=True, eq=False)
class Formula:
    """An encoding as arrays over its table, whose columns are the numeric ones, then the text ones."""

    centre: Float32s
    width: Float32s
    shift: Float32s
    spread: Float32s
    flagged: Ints
    """The table columns that get an input for "missing"."""
    hot_column: Ints
    hot_code: Float32s
    """One-hot input i is `table[:, hot_column[i]] == hot_code[i]`: the landmarks, then the text."""
    ramp_column: Ints
    ramp_start: Float32s
    ramp_length: Float32s
    ramp_mean: Float32s


class Encoding(Section):
    """The inputs are the scaled numeric columns (0 if missing), ramps, missing flags, landmarks and text."""

    scaling: Scaling
    """The squash in `Scale` is asinh for `robust`, which tames heavy tails. `none` leaves targets be too."""
    numeric: dict[str, Scale] = Field(max_length=MAX_COLUMNS)
    flagged: tuple[str, ...] = ()
    ramps: dict[str, tuple[Ramp, ...]] = Field(default_factory=dict)
    """Stretches of a numeric column that each get an input, so that a small model can bend sharply."""
    landmarks: dict[str, tuple[float, ...]] = Field(default_factory=dict)
    """Exact values of a numeric column that each get a one-hot input. Only models of format 1 have any."""
    categories: dict[str, tuple[str, ...]] = Field(default_factory=dict, max_length=MAX_COLUMNS)
    """Any other value of a text column sets none of its inputs."""
    classes: tuple[str, ...] = Field(max_length=MAX_CLASSES)
    """Regression has none."""
    optional: tuple[str, ...] = ()
    """Columns that some nodes lack. Rows without one read as if its cells were missing."""
    units: dict[str, str] = Field(default_factory=dict)
    """The unit that a column's cells were written in. Cells in another are converted, or refused."""
    ranges: dict[str, tuple[float, float]] = Field(default_factory=dict)
    """About the lowest and highest training value of each numeric column."""
    form: Form = Field(default=PLAIN, exclude_if=PLAIN.__eq__)
    targets: tuple[Scale, ...] = Field(default=(), exclude_if=not_)
    """Of `form.target_columns`: target = centre + width x output. A forecast's centre is its latest value."""
    changes: bool = Field(default=False, exclude_if=not_)
    """Whether a window's rows end with the targets on a linear scale, then their changes."""
    objective: str | None = Field(default=None, max_length=40, exclude_if=not_)
    """The name of a user's own."""

    @model_validator(mode="after")
    def _flags_are_numeric(self) -> Self:
        if not {*self.flagged, *self.ramps, *self.landmarks} <= set(self.numeric):
            raise ValueError("a missing flag, ramp or landmark names a column that is not numeric")
        return self

    @model_validator(mode="after")
    def _fits_its_form(self) -> Self:
        form = self.form
        if bool(self.classes) == bool(form.targets) or len(self.targets) != len(form.target_columns):
            raise ValueError("it needs either classes, or a scale for each target")
        if form.forecasts and not set(form.targets) <= set(self.numeric):
            raise ValueError("a forecast's targets must be among its numeric columns")
        if form.array and self.columns != form.array.channels:
            raise ValueError("an array's columns must be its channels")
        return self

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.numeric, *self.categories)

    @property
    def inputs(self) -> int:
        """Of one row."""
        listed = (*self.ramps.values(), *self.landmarks.values(), *self.categories.values())
        return (
            len(self.numeric)
            + len(self.flagged)
            + sum(map(len, listed))
            + 2 * self.changes * len(self.targets)
        )

    @property
    def example(self) -> ExampleType:
        """As the model gets it."""
        if array := self.form.array:
            return ExampleType(array.shape, array.is_complex)
        return ExampleType((self.history, self.inputs) if self.history > 1 else (self.inputs,))

    @property
    def history(self) -> int:
        return self.form.window.history if self.form.window else 1

    @property
    def outputs(self) -> int:
        return len(self.classes) or math.prod(self.form.target_shape)

    @cached_property
    def target_scale(self) -> tuple[Float32s, Float32s]:
        """Each output's centre and width."""
        scales = [Scale(0, 1)] if self.scaling == "none" else self.targets
        centre, width = np.resize(np.array([scale[:2] for scale in scales], np.float32), (self.outputs, 2)).T
        return centre.copy(), width.copy()

    @cached_property
    def level_widths(self) -> Float32s:
        """About how far a forecast's targets range."""
        usual = np.array([self.numeric[name].width for name in self.form.targets], np.float32)
        return np.hypot(self.target_scale[1], usual)

    @property
    def is_relative(self) -> bool:
        """Whether the model gives a change from the latest value, and so starts near repeating that."""
        return self.form.forecasts and self.scaling != "none"

    @cached_property
    def formula(self) -> Formula:
        centre, width, shift, spread = np.array(list(self.numeric.values()), np.float32).reshape(-1, 4).T
        position = {name: i for i, name in enumerate(self.columns)}
        hot = [(position[name], value) for name, values in self.landmarks.items() for value in values]
        hot += [
            (position[name], code) for name, known in self.categories.items() for code in range(len(known))
        ]
        hot_column, hot_code = np.array(hot, np.float32).reshape(-1, 2).T
        flagged = np.array([position[name] for name in self.flagged], np.int64)
        ramps = [(position[name], *ramp) for name, own in self.ramps.items() for ramp in own]
        ramp_column, start, length, mean = np.array(ramps, np.float32).reshape(-1, 4).T.copy()
        hot_at, ramp_at = hot_column.astype(np.int64), ramp_column.astype(np.int64)
        return Formula(centre, width, shift, spread, flagged, hot_at, hot_code, ramp_at, start, length, mean)

    def features(self, rows: Rows) -> Float32s:
        """The examples. Windows are made only as they are indexed."""
        if rows.form != self.form:
            raise FedlarkError(f"the model is for other examples: {self.form}, where these are {rows.form}")
        if self.form.array:
            scaled = self.encode(rows.values.view(np.float32).reshape(-1, len(self.numeric)))
            return (
                scaled.reshape(len(rows), *self.form.array.real_shape)
                .view(rows.values.dtype)
                .reshape(rows.values.shape)
            )
        log = self.encode(self.table(rows))
        if rows.ends is None:
            return log
        if self.history == 1:
            return log[rows.ends]
        latest = np.empty((len(rows), 0), np.float32)
        if self.changes:
            centre, width = self.target_scale
            with np.errstate(over="ignore"):
                past = np.column_stack([rows.column(name) for name in self.form.targets])
                levels = np.clip((past - centre) / self.level_widths, -MOST_CHANGE, MOST_CHANGE)
                log = np.hstack([CONTEXT_GAIN * log, np.nan_to_num(levels), past / width])
                latest = rows.latest_targets() / width
        return cast(Float32s, Windows(log, rows.ends, self.history, latest))

    def labels(self, rows: Rows) -> NDArray[Any]:
        """Indices into this encoding's classes, with -1 for one that it does not know; or scaled targets."""
        if not self.targets:
            return _positions(rows.classes, self.classes).take(rows.labels)
        with np.errstate(over="ignore"):
            scaled = (rows.labels - self._centres(rows)) / self.target_scale[1]
        return np.asarray(np.clip(scaled, -self.limit, self.limit), np.float32)

    def predictions(self, outputs: Float32s, rows: Rows) -> Floats:
        """A regression model's outputs for these rows, in the label's unit."""
        return np.asarray(self._centres(rows) + outputs * self.target_scale[1].astype(np.float64))

    def _centres(self, rows: Rows) -> Float32s:
        if not self.is_relative:
            return self.target_scale[0]
        latest = rows.latest_targets()
        return np.where(np.isnan(latest), self.target_scale[0], latest)

    @property
    def limit(self) -> float:
        return LINEAR_LIMIT if self.scaling == "standard" else 1e30

    def table(self, rows: Rows) -> Float32s:
        """The cells of `columns`, in that order. Text is a code into this encoding's categories, or -1."""
        if rows.columns == self.columns and not (rows.categories or self.categories or rows.units):
            return rows.values
        present = {*rows.columns, *self.optional}
        if absent := [name for name in self.columns if name not in present]:
            raise FedlarkError(f"the rows lack the column {absent[0]!r}, which the model needs")
        table = np.column_stack([rows.column(name, self.units.get(name)) for name in self.columns])
        for i, name in enumerate(self.columns):
            if name in self.categories:
                codes, names = as_text(table[:, i], rows.categories.get(name))
                known = np.append(_positions(names, self.categories[name]), -1)
                table[:, i] = known[np.nan_to_num(codes, nan=-1).astype(np.int64)]
            elif name in rows.categories and not np.isnan(table[:, i]).all():
                raise FedlarkError(f"the model needs numbers in the column {name!r}, which holds text")
        return table

    def encode(self, table: Float32s) -> Float32s:
        """The inputs for an array laid out as `table` gives it."""
        formula = self.formula
        with np.errstate(over="ignore"):
            scaled = (table[:, : len(self.numeric)] - formula.centre) / formula.width
        np.minimum(np.maximum(scaled, -self.limit, out=scaled), self.limit, out=scaled)
        if self.scaling == "robust":
            np.arcsinh(scaled, out=scaled)
        scaled -= formula.shift
        scaled /= formula.spread
        scaled[np.isnan(scaled)] = 0
        if not (self.flagged or self.categories or self.ramps or self.landmarks):
            return np.ascontiguousarray(scaled, np.float32)
        ramps = (scaled.take(formula.ramp_column, axis=1) - formula.ramp_start) / formula.ramp_length
        parts = [
            scaled,
            np.minimum(np.maximum(ramps, 0, out=ramps), 1, out=ramps) - formula.ramp_mean,
            np.isnan(table[:, formula.flagged]),
            table.take(formula.hot_column, axis=1) == formula.hot_code,
        ]
        return np.concatenate(parts, axis=1, dtype=np.float32)


def as_text(cells: Float32s, names: Sequence[str] | None) -> tuple[Float32s, Sequence[str]]:
    """A column's codes and names. One that is text elsewhere has no names where all its cells are numbers."""
    if names is not None:
        return cells, names
    values, codes = np.unique(cells, return_inverse=True)
    spelled = [np.format_float_positional(value, trim="-") for value in values]
    return np.where(np.isnan(cells), np.nan, codes).astype(np.float32), spelled


def _positions(names: Sequence[str], known: Sequence[str]) -> Ints:
    position = {name: i for i, name in enumerate(known)}
    return np.array([position.get(name, -1) for name in names], np.int64)


def fit_scale(values: Floats, weights: Floats, scaling: Scaling) -> Scale:
    """The scale for weighted values: a column's distinct cells, or the points of a histogram."""
    if weights.sum() <= 0:
        return Scale(0.0, 1.0)
    values, weights = values[weights > 0], weights[weights > 0]
    if values.min() == values.max():
        return Scale(float(values[0]), max(abs(float(values[0])), 1.0))
    if scaling != "robust":
        return Scale(*_mean_and_deviation(values, weights))
    centre = float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))
    distance = np.abs(values - centre)
    moving = distance > 0
    usual = np.quantile(distance[moving], 0.8, weights=weights[moving], method="inverted_cdf")
    width = max(float(np.average(np.minimum(distance, usual), weights=weights)), 1e-30)
    shift, spread = _mean_and_deviation(np.arcsinh((values - centre) / width), weights)
    return Scale(centre, width, shift, max(spread, _LEAST_SPREAD))


def _mean_and_deviation(values: Floats, weights: Floats) -> tuple[float, float]:
    mean = float(np.average(values, weights=weights))
    return mean, max(float(np.sqrt(np.average((values - mean) ** 2, weights=weights))), 1e-30)


def commonest(counts: Mapping[str, float], limit: int) -> tuple[str, ...]:
    """Up to `limit` names with the highest counts, in name order."""
    return tuple(sorted(sorted(counts, key=lambda name: (-counts[name], name))[:limit]))


def name_counts(codes: Float32s | Ints, names: Sequence[str]) -> dict[str, float]:
    """How often each name occurs in a text column or the labels. Those that never do are left out."""
    counts = np.bincount(codes[~np.isnan(codes)].astype(np.int64), minlength=len(names))
    return {name: float(count) for name, count in zip(names, counts, strict=True) if count}


def bounded_encoding(columns: Sequence[str], bounds: tuple[float, float], classes: Sequence[str]) -> Encoding:
    """Maps a public range, such as that of pixels, to [0, 1]."""
    scale = Scale(bounds[0], bounds[1] - bounds[0])
    return Encoding(scaling="standard", numeric=dict.fromkeys(columns, scale), classes=tuple(classes))
