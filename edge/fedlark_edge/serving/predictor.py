"""Predictions for new rows, which are read exactly as the training rows were."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, overload

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedlark_core import gaps
from fedlark_core.arrays import Float32s, Floats, Ints
from fedlark_core.config.data import DataConfig, category_name, fold
from fedlark_core.errors import FedlarkError
from fedlark_core.learning.objectives import DIVERGED, softmax
from fedlark_core.learning.trained_model import TrainedModel
from fedlark_core.rows import BINARY_CLASSES, Rows
from fedlark_core.units import FRACTION, UNITS, factor
from fedlark_edge.data import cells, files, reports, tables
from fedlark_edge.data.frame import Frame
from fedlark_edge.serving import examples
from fedlark_edge.serving.learner import Learner
from fedlark_edge.serving.network import forward_pass

Row = Mapping[str, Any]
Table = pd.DataFrame | Frame | Path | str | list[Row] | NDArray[Any]
_BLOCK_ROWS, _BLOCK_FLOATS = 2048, 2**22
_FEW_ROWS = 128


def _unit_in_name(column: str) -> str | None:
    """As in `bandwidth_mhz` or `RSRP (dBm)`."""
    unit = re.split(r"[_ (\[]", column.rstrip(")]"))[1:][-1:]
    return unit[0] if unit and unit[0] in UNITS else None


class Predictor:
    """A trained model with its preprocessing. A row is a dict by column; a table is a DataFrame or a file.

    Case, column order and extra columns do not matter. None or NaN is a missing cell. A number is in the
    model's unit, unless it names another: `5000 kHz`.

    A model with a `history` answers for each row that has that many up to it, so the latest `history` rows
    give one answer. A model of arrays takes one, a batch of them, or an NPZ file.
    """

    def __init__(self, model: TrainedModel) -> None:
        if model.blueprint.controller:
            raise FedlarkError("this model chooses an MCS: use fedlark.LinkController, or /link/choose")
        if not np.isfinite(model.weights).all():
            raise FedlarkError("the model's weights are not all finite")
        self.model = model
        self._encoding = encoding = model.blueprint.encoding
        self._logits = forward_pass(model)
        self._codes = {
            column: {name: code for code, name in enumerate(names) if name not in gaps.TEXTS}
            for column, names in encoding.categories.items()
        }
        self.columns: tuple[str, ...] = encoding.columns
        self.classes: tuple[str, ...] = encoding.classes
        self.targets: tuple[str, ...] = encoding.form.targets
        """What a regression predicts. It has no `classes`."""
        self.history = encoding.history
        self.predicts_errors = sorted(self.classes) == list(BINARY_CLASSES)
        """False if the label had other classes than error and success."""
        self.learner: Learner | None = None

    def probabilities(self, rows: Row | Table) -> Floats:
        """Of each of `classes`: shape (classes,) for a row, and (rows, classes) for a table."""
        if self.targets:
            raise FedlarkError(
                f"the model predicts {', '.join(self.targets)}, and has no classes: use predict"
            )
        return self._answers(rows)

    def observe(self, rows: Row | Table, outcomes: Any) -> Floats:
        """Learns from a row's outcome, or from one for each row of a table, oldest first.

        An outcome is a class, such as 1 or True for an error, or a regression's value. Returns what it
        answered just before each outcome: (examples, classes or targets).
        """
        return self.learn(self.labelled(self.examples(rows), outcomes))

    def learn(self, labelled: Rows) -> Floats:
        self.learner = self.learner or Learner(self.model)
        answers = self.learner.observe(labelled)
        return self._encoding.predictions(answers.astype(np.float32), labelled) if self.targets else answers

    def save(self) -> None:
        """Writes what it has learned to its `memory` now, which otherwise happens within a second."""
        if self.learner:
            self.learner.save()

    def examples(self, rows: Row | Table) -> Rows:
        """Those that `predict` answers for."""
        form = self._encoding.form
        given = rows.to_dict() if isinstance(rows, pd.Series) else rows
        if form.array and isinstance(given, Mapping | list | np.ndarray):
            return self._frame_examples(examples.array_frame(given, form.array)[0])
        if isinstance(given, Mapping):
            return self._windowed(self._dict_rows([given]), "one row")
        if isinstance(given, list) and form.window and self._are_few_plain_rows(given):
            order = examples.order_of_dicts(given, self.columns, form.window)
            return self._windowed(self._dict_rows(given)[order], "the table")
        return self._frame_examples(self.read(given))

    def _are_few_plain_rows(self, rows: list[Row]) -> bool:
        """Such are read quickest one by one. A number in text needs its column, for the unit and the mark."""
        columns, numeric = set(self.columns), self._encoding.numeric
        return 0 < len(rows) <= _FEW_ROWS and all(
            isinstance(row, Mapping)
            and columns <= row.keys()
            and not any(isinstance(row[column], str) for column in numeric)
            for row in rows
        )

    def _frame_examples(self, frame: Frame) -> Rows:
        return self._windowed(self._frame_rows(frame), frame.source)

    def _dict_rows(self, rows: list[Row]) -> Rows:
        table, labels = np.concatenate([self._row_table(row) for row in rows]), np.zeros(len(rows), np.int64)
        return Rows(table, self.columns, labels, (), self._encoding.categories, form=self._encoding.form)

    def _windowed(self, rows: Rows, source: str) -> Rows:
        window = self._encoding.form.window
        return examples.as_windows(rows, window, source) if window else rows

    def labelled(self, rows: Rows, outcomes: Any) -> Rows:
        labels = self._values(outcomes) if self.targets else self._labels(outcomes)
        if len(labels) != len(rows):
            raise FedlarkError(f"there are {len(rows):,} usable rows, but {len(labels):,} outcomes")
        return replace(rows, labels=labels, classes=self.classes)

    def _labels(self, outcomes: Any) -> Ints:
        given = list(outcomes) if np.iterable(outcomes) and not isinstance(outcomes, str) else [outcomes]
        known = {name: label for label, name in enumerate(self.classes)}
        labels = [known.get(category_name(cells.plain(outcome)), -1) for outcome in given]
        if -1 in labels:
            wanted = "1 for an error, or 0" if self.predicts_errors else f"one of {list(self.classes[:10])}"
            raise FedlarkError(f"an outcome is {wanted}, not {given[labels.index(-1)]!r}")
        return np.array(labels, np.int64)

    def _values(self, outcomes: Any) -> Float32s:
        with suppress(TypeError, ValueError), np.errstate(over="ignore"):
            given = np.array(outcomes, np.complex64 if np.iscomplexobj(outcomes) else np.float32, ndmin=1)
            values = given.ravel().view(np.float32).reshape(-1, self._encoding.outputs)
            if np.isfinite(values).all():
                return values
        raise FedlarkError(f"an outcome is a finite number for each of: {', '.join(self.targets)}")

    def inputs(self, row: Row) -> Float32s:
        return self._encoding.encode(self._row_table(row))

    def of_inputs(self, x: Float32s) -> Floats:
        """The probabilities for encoded rows."""
        if self.learner and self.learner.has_learned:
            return self.learner.answer(x, self._logits(x))
        return softmax(self._logits(x))

    @overload
    def predict(self, rows: Row) -> Any: ...
    @overload
    def predict(self, rows: Table) -> Floats: ...
    def predict(self, rows: Row | Table) -> Any:
        """For a row, or for each row of a table: the probability of an error, or a regression's value.

        Several targets add an axis, and an array its own.
        """
        if not self.targets:
            error = self._error_class()
            found = self._answers(rows)
            return float(found[error]) if found.ndim == 1 else found[:, error]
        found, form = self._answers(rows), self._encoding.form
        shape = form.target_shape if form.target_array or len(self.targets) > 1 else ()
        found = found.reshape((*found.shape[:-1], *shape))
        if form.target_array and form.target_array.is_complex:
            return found[..., 0] + 1j * found[..., 1]
        return found if found.ndim else float(found)

    def latest(self, rows: Row | Table) -> Rows:
        """The newest of their examples."""
        if not len(found := self.examples(rows)):
            raise FedlarkError("there are no rows")
        return found[-1:]

    def _answers(self, rows: Row | Table) -> Floats:
        """Along the last axis, the classes' probabilities or the targets."""
        form = self._encoding.form
        if isinstance(rows, pd.Series):
            rows = rows.to_dict()
        if form.array and isinstance(rows, Mapping | list | np.ndarray):
            frame, is_one = examples.array_frame(rows, form.array)
            return np.asarray(self.frame_answers(frame)[0 if is_one else slice(None)])
        if not isinstance(rows, Mapping):
            return self.of_examples(self.examples(rows))
        if form.window is None and not self.targets:
            return np.asarray(self.of_inputs(self.inputs(rows))[0])
        return np.asarray(self.of_examples(self.examples(rows))[0])

    def next_row(self, log: Table) -> dict[str, float]:
        """For a model of raw srsRAN logs: the row to `predict` for the report after this log's last."""
        frame = self._frame(log, None)
        if not (link := reports.link_for(frame, self.columns)):
            raise FedlarkError(f"{frame.source} is not a raw srsRAN log of the kind that the model knows")
        row = reports.next_row(frame, link)
        return {column: float(row[column][0]) for column in self.columns}

    def frame_answers(self, frame: Frame) -> Floats:
        """(examples, classes or targets), for a frame that `read` gave."""
        return self.of_examples(self._frame_examples(frame))

    def _frame_rows(self, frame: Frame) -> Rows:
        form = self._encoding.form
        if form.array:
            return examples.array_rows(frame, form, form.array)
        columns = tuple(name for name in self.columns if name in frame or name not in self._encoding.optional)
        for column in columns:
            frame.require(column, "feature")
        values, categories = tables.feature_values(frame, columns, list(self._codes))
        for column, unit in frame.units.items():
            if column in columns and column not in self._codes and (size := self._factor(column, unit)) != 1:
                if column in frame.partly_bare:
                    raise FedlarkError(
                        f"{frame.source}: some cells of column {column!r} are in {unit}, which is "
                        "not the model's unit, and others have none: write it in all"
                    )
                values[:, columns.index(column)] *= np.float64(size)
        return Rows(values, columns, np.zeros(len(frame), np.int64), (), categories, form=form)

    def of_examples(self, rows: Rows) -> Floats:
        """(examples, classes or targets)."""
        encoding, window = self._encoding, self._encoding.form.window
        step = max(min(_BLOCK_ROWS, _BLOCK_FLOATS // encoding.example.floats), 1)
        starts, whole = range(0, max(len(rows), 1), step), encoding.features(rows) if window else None
        blocks = (
            encoding.features(rows[at : at + step]) if whole is None else whole[at : at + step]
            for at in starts
        )
        if not self.targets:
            return np.concatenate([self.of_inputs(block) for block in blocks])
        outputs = np.concatenate([self._adapted(block) for block in blocks])
        if not np.isfinite(outputs).all():
            raise FedlarkError(DIVERGED)
        return encoding.predictions(outputs, rows)

    def _adapted(self, x: Float32s) -> Float32s:
        if self.learner and self.learner.has_learned:
            return self.learner.answer(x, self._logits(x)).astype(np.float32)
        return self._logits(x)

    def _error_class(self) -> int:
        if not self.predicts_errors:
            raise FedlarkError(
                f"the model's classes are {', '.join(map(repr, self.classes[:10]))}: ask for probabilities, "
                "or train with data.error_value naming the one that is an error"
            )
        return self.classes.index(BINARY_CLASSES[1])

    def read(self, table: Table, decimal: Literal[".", ","] | None = None) -> Frame:
        """A table as training would read it: of a raw srsRAN log, a row for each busy report."""
        frame = self._frame(table, decimal)
        link = reports.link_for(frame, self.columns)
        if link:
            return reports.rows_to_predict(frame, link)
        window = self._encoding.form.window
        return frame.take(examples.time_order(frame, window)) if window else frame

    def _frame(self, table: Table, decimal: Literal[".", ","] | None) -> Frame:
        if isinstance(table, Frame):
            return table
        if isinstance(table, list) and all(isinstance(row, Mapping) for row in table):
            table = pd.DataFrame(table)
        if isinstance(table, pd.DataFrame):
            return cells.tidy(table, "the table", decimal, self._codes)
        if isinstance(table, str | Path):
            return files.read_frame(Path(table), DataConfig(decimal=decimal), self._codes)
        raise FedlarkError(f"rows are a dict, a DataFrame or a file, not a {type(table).__name__}")

    def _row_table(self, row: Row) -> Float32s:
        try:
            found = [row[column] for column in self.columns]
        except KeyError:
            row = dict.fromkeys(self._encoding.optional) | {fold(str(key)): cell for key, cell in row.items()}
            if absent := [column for column in self.columns if column not in row]:
                raise FedlarkError(
                    f"the row lacks the column {absent[0]!r}: give None if it is missing"
                ) from None
            found = [row[column] for column in self.columns]
        return np.array([list(map(self._cell, self.columns, found))], dtype=np.float32)

    def _cell(self, column: str, cell: Any) -> float:
        if column in self._codes:
            return self._codes[column].get(category_name(cells.plain(cell)), -1) if cell is not None else -1
        number, unit = (cell, "") if isinstance(cell, float | int) else cells.number(cell, column)
        if gaps.is_gap(number, column):
            return math.nan
        return number * self._factor(column, unit) if unit else number

    def _factor(self, column: str, unit: str) -> float:
        """From `unit` to the one that the training cells or the column's name state."""
        wanted = self._encoding.units.get(column) or _unit_in_name(column)
        if unit == FRACTION and not (self._encoding.units or self._encoding.ranges):
            return 1  # A model that records neither may have been trained on such cells, whatever the name.
        if wanted is None and unit != FRACTION:
            raise FedlarkError(
                f"the column {column!r} is in {unit}, but the model knows no unit for it: give bare numbers, "
                "on the scale of the training rows"
            )
        if (size := factor(unit, wanted or unit)) is None:
            raise FedlarkError(f"the column {column!r} is in {unit}, and the model needs {wanted}")
        return size
