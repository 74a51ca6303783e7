"""What a predictor has learned from outcomes, and the file in which that outlasts a restart."""

import hashlib
import logging
import math
import threading
import time
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel

from fedlark_core.arrays import Float32s, Floats
from fedlark_core.errors import FedlarkError
from fedlark_core.files import write_whole
from fedlark_core.forms import Form
from fedlark_core.learning.encoding import Encoding
from fedlark_core.learning.trained_model import TrainedModel
from fedlark_core.rows import Rows
from fedlark_core.tensors import load_tensors, save_tensors
from fedlark_edge.serving.adapter import BLOCK_ROWS, Adapter
from fedlark_edge.serving.network import forward_pass
from fedlark_edge.serving.recent import newest

log = logging.getLogger(__name__)
FORMAT = 1
RECENT_ROWS = 512
"""The outcomes that are kept: to judge a new model by, and to teach it."""
WARMING_ROWS = 1024
MAX_OUTPUTS = 64
_RECENT_CELLS, _MOST_ARRAY_INPUTS = 2**18, 1024
_MOST_SCORING_STEPS = 256
_WINDOWS_AT_ONCE = 512
_SAVE_AFTER_S = 1.0


class _Description(BaseModel):
    format: int = FORMAT
    model_digest: str
    observed_at_s: float
    columns: tuple[str, ...]
    classes: tuple[str, ...]
    categories: dict[str, tuple[str, ...]]
    units: dict[str, str]
    form: Form


class Outcomes(NamedTuple):
    rows: Rows
    observed_at_s: float
    """The newest one's Unix time."""


def memory_file(state_file: Path) -> Path:
    return state_file.with_name("outcomes.safetensors")


def can_learn(encoding: Encoding) -> bool:
    return encoding.outputs <= MAX_OUTPUTS


def scores_online(encoding: Encoding) -> bool:
    """Past a horizon of one row, an outcome is not yet known when the next example comes."""
    window = encoding.form.window
    return bool(encoding.classes) and can_learn(encoding) and not (window and window.horizon > 1)


def new_adapter(encoding: Encoding) -> Adapter:
    if not can_learn(encoding):
        raise FedlarkError(f"a model with more than {MAX_OUTPUTS} outputs does not learn from outcomes")
    none = np.zeros((0, *encoding.example.shape), encoding.example.dtype)
    return Adapter(plain_inputs(encoding, none).shape[1], encoding.outputs, bool(encoding.classes))


def teach(
    adapter: Adapter, encoding: Encoding, x: Float32s, outputs: Float32s, y: Any, block_rows: int = BLOCK_ROWS
) -> tuple[Floats, Floats]:
    targets = y[:, None] == np.arange(len(encoding.classes)) if encoding.classes else y
    return adapter.learn(plain_inputs(encoding, x), outputs, targets, block_rows)


def of_known_class(encoding: Encoding, rows: Rows) -> Rows:
    return rows[encoding.labels(rows) >= 0] if encoding.classes else rows


def warmed_adapter(model: TrainedModel, rows: Rows) -> Adapter:
    """One that has been through these rows."""
    encoding = model.encoding
    adapter, rows = new_adapter(encoding), of_known_class(encoding, rows)
    if len(rows):
        x = encoding.features(rows)
        teach(adapter, encoding, x, model.outputs(x), encoding.labels(rows))
    return adapter


def online_metrics(
    adapter: Adapter, encoding: Encoding, x: Float32s, outputs: Float32s, y: Any
) -> dict[str, float]:
    """Each row is predicted before its label is seen: by the adapted model, and by a regression alone."""
    adapted, own = teach(adapter, encoding, x, outputs, y, max(BLOCK_ROWS, len(y) // _MOST_SCORING_STEPS))
    return {
        "online_accuracy": float(np.mean(adapted.argmax(axis=1) == y)),
        "online_regression_accuracy": float(np.mean(own.argmax(axis=1) == y)),
    }


def plain_inputs(encoding: Encoding, x: Any) -> Float32s:
    """Of a window, its latest row; of an array, evenly spaced cells. Ramps would be too many to learn."""
    if array := encoding.form.array:
        cells = math.prod(array.real_shape)
        flat = np.ascontiguousarray(x).view(np.float32).reshape(len(x), cells)
        return flat[:, :: math.ceil(cells / _MOST_ARRAY_INPUTS)]
    if encoding.history > 1:
        blocks = range(0, max(len(x), 1), _WINDOWS_AT_ONCE)
        x = np.concatenate([x[at : at + _WINDOWS_AT_ONCE][:, -1].copy() for at in blocks])
    first, ramps = len(encoding.numeric), len(encoding.formula.ramp_column)
    return np.concatenate([x[:, :first], x[:, first + ramps :]], axis=1) if ramps else np.asarray(x)


def read_outcomes(path: Path) -> Outcomes | None:
    return _read(path)[0] if path.exists() else None


def _read(path: Path) -> tuple[Outcomes, str, dict[str, Any]]:
    try:
        tensors = load_tensors(path.read_bytes())
        said = _Description.model_validate_json(tensors.pop("description").tobytes())
        values, labels = tensors.pop("values"), tensors.pop("labels")
        ends = tensors.pop("ends", None)
    except (OSError, FedlarkError, KeyError, ValueError) as error:
        raise FedlarkError(
            f"cannot read {path} as a predictor's memory: move it away to start afresh"
        ) from error
    if said.format > FORMAT:
        raise FedlarkError(f"{path} is from a newer fedlark: upgrade this one")
    values = values.view(np.complex64) if said.form.array and said.form.array.is_complex else values
    rows = Rows(
        values,
        said.columns,
        labels,
        said.classes,
        said.categories,
        units=said.units,
        form=said.form,
        ends=ends,
    )
    return Outcomes(rows, said.observed_at_s), said.model_digest, tensors


class Learner:
    """Safe on any thread. With a `path`, an outcome is on disk a second later, or when the program ends."""

    def __init__(self, model: TrainedModel, path: Path | None = None, start: bytes = b"") -> None:
        self._model, self._encoding, self._path = model, model.encoding, path
        self._adapter, self._outputs = new_adapter(model.encoding), forward_pass(model)
        self._adapter.restore(load_tensors(start))
        self._recent: Rows | None = None
        self._observed_at_s = 0.0
        self._lock, self._saving = threading.Lock(), threading.Lock()
        self._timer: threading.Timer | None = None
        if path and path.exists():
            self._recall(*_read(path))

    @property
    def has_learned(self) -> bool:
        return self._recent is not None

    def answer(self, x: Float32s, outputs: Float32s) -> Floats:
        with self._lock:
            return self._adapter.answer(plain_inputs(self._encoding, x), outputs)

    def observe(self, rows: Rows) -> Floats:
        """Returns what it answered for each row just before its outcome."""
        with self._lock:
            answers = self._learn(rows)
            self._observed_at_s = time.time()
            if self._path and self._recent and not self._timer:
                self._timer = threading.Timer(_SAVE_AFTER_S, self._save_or_warn)
                self._timer.daemon = False  # So that a program which ends waits for it.
                self._timer.start()
        return answers

    def save(self) -> None:
        with self._saving:
            with self._lock:
                if not (self._path and self._timer and self._recent):
                    return
                self._timer.cancel()
                self._timer, blob = None, self._serialized(self._recent)
            write_whole(self._path, [blob])

    def _save_or_warn(self) -> None:
        try:
            self.save()
        except FedlarkError as error:  # A full disk must not stop the radio.
            log.warning("What a predictor has learned is not saved: %s", error)

    def _learn(self, rows: Rows) -> Floats:
        encoding = self._encoding
        x = encoding.features(rows)
        blocks = range(0, max(len(rows), 1), _WINDOWS_AT_ONCE)
        outputs = np.concatenate([self._outputs(x[at : at + _WINDOWS_AT_ONCE]) for at in blocks])
        if not np.isfinite(outputs).all():
            raise FedlarkError("the model's outputs for these rows are not finite")
        if len(rows):
            own = self._as_the_models(rows)
            self._recent = newest([self._recent, own] if self._recent else [own], RECENT_ROWS, _RECENT_CELLS)
        return teach(self._adapter, encoding, x, outputs, encoding.labels(rows))[0]

    def _as_the_models(self, rows: Rows) -> Rows:
        """With the model's own columns, units, categories and classes."""
        encoding = self._encoding
        values = rows.values if encoding.form.array else encoding.table(rows)
        if encoding.categories:
            codes = values[:, len(encoding.numeric) :]
            codes[codes < 0] = np.nan
        labels = encoding.labels(rows) if encoding.classes else rows.labels
        names = encoding.classes, encoding.categories
        return Rows(
            values, encoding.columns, labels, *names, units=encoding.units, form=rows.form, ends=rows.ends
        )

    def _recall(self, outcomes: Outcomes, digest: str, state: dict[str, Any]) -> None:
        """Another model's weights mean nothing to this one, which goes through the outcomes for itself."""
        rows, self._observed_at_s = outcomes
        if digest == self._digest:
            self._adapter.restore(state)
            self._recent = rows
        elif rows.form == self._encoding.form:
            with suppress(FedlarkError):  # It reads other columns.
                self._learn(of_known_class(self._encoding, rows))

    @cached_property
    def _digest(self) -> str:
        return hashlib.sha256(self._model.to_bytes()).hexdigest()

    def _serialized(self, rows: Rows) -> bytes:
        facts = {**vars(rows), "model_digest": self._digest, "observed_at_s": self._observed_at_s}
        description = np.frombuffer(_Description.model_validate(facts).model_dump_json().encode(), np.uint8)
        tensors: dict[str, Any] = {
            "description": description,
            "values": rows.values.view(np.float32),
            "labels": rows.labels,
        }
        return save_tensors(
            self._adapter.state | tensors | ({} if rows.ends is None else {"ends": rows.ends})
        )
