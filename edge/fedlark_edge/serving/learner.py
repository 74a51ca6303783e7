"""What a predictor has learned from outcomes, and the file in which that outlasts a restart."""

import hashlib
import logging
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
from fedlark_core.learning.encoding import Encoding
from fedlark_core.learning.trained_model import TrainedModel
from fedlark_core.rows import Rows
from fedlark_core.tensors import load_tensors, save_tensors
from fedlark_edge.serving.adapter import BLOCK_ROWS, Adapter
from fedlark_edge.serving.network import forward_pass

log = logging.getLogger(__name__)
FORMAT = 1
RECENT_ROWS = 512
"""The outcomes that are kept: to judge a new model by, and to teach it."""
WARMING_ROWS = 1024
_MOST_SCORING_STEPS = 256
_SAVE_AFTER_S = 1.0


class _Description(BaseModel):
    format: int = FORMAT
    model_digest: str
    observed_at_s: float
    columns: tuple[str, ...]
    classes: tuple[str, ...]
    categories: dict[str, tuple[str, ...]]
    units: dict[str, str]


class Outcomes(NamedTuple):
    rows: Rows
    observed_at_s: float
    """The newest one's Unix time."""


def memory_file(state_file: Path) -> Path:
    return state_file.with_name("outcomes.safetensors")


def new_adapter(encoding: Encoding) -> Adapter:
    return Adapter(
        _plain(encoding, np.zeros((0, encoding.inputs), np.float32)).shape[1], len(encoding.classes)
    )


def teach(
    adapter: Adapter, encoding: Encoding, x: Float32s, outputs: Float32s, y: Any, block_rows: int = BLOCK_ROWS
) -> tuple[Floats, Floats]:
    targets = y[:, None] == np.arange(len(encoding.classes))
    return adapter.learn(_plain(encoding, x), outputs, targets, block_rows)


def warmed_adapter(model: TrainedModel, x: Float32s, y: Any) -> Adapter:
    """One that has been through the newest of these rows."""
    adapter, x = new_adapter(model.encoding), x[-WARMING_ROWS:]
    if len(x):
        teach(adapter, model.encoding, x, model.outputs(x), y[-WARMING_ROWS:])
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


def _plain(encoding: Encoding, x: Float32s) -> Float32s:
    """Less the ramps, which are too many for a few hundred outcomes."""
    first, ramps = len(encoding.numeric), len(encoding.formula.ramp_column)
    return np.concatenate([x[:, :first], x[:, first + ramps :]], axis=1) if ramps else x


def read_outcomes(path: Path) -> Outcomes | None:
    return _read(path)[0] if path.exists() else None


def _read(path: Path) -> tuple[Outcomes, str, dict[str, Any]]:
    try:
        tensors = load_tensors(path.read_bytes())
        said = _Description.model_validate_json(tensors.pop("description").tobytes())
        values, labels = tensors.pop("values"), tensors.pop("labels")
    except (OSError, FedlarkError, KeyError, ValueError) as error:
        raise FedlarkError(
            f"cannot read {path} as a predictor's memory: move it away to start afresh"
        ) from error
    if said.format > FORMAT:
        raise FedlarkError(f"{path} is from a newer fedlark: upgrade this one")
    rows = Rows(values, said.columns, labels, said.classes, said.categories, units=said.units)
    return Outcomes(rows, said.observed_at_s), said.model_digest, tensors


class Learner:
    """Safe on any thread. With a `path`, an outcome is on disk a second later, or when the program ends."""

    def __init__(self, model: TrainedModel, path: Path | None = None, start: bytes = b"") -> None:
        self._model, self._encoding, self._path = model, model.encoding, path
        self._adapter, self._outputs = new_adapter(model.encoding), forward_pass(model)
        self._adapter.restore(load_tensors(start))
        self._values = np.zeros((0, len(model.encoding.columns)), np.float32)
        self._labels = np.zeros(0, np.int64)
        self._observed_at_s = 0.0
        self._lock, self._saving = threading.Lock(), threading.Lock()
        self._timer: threading.Timer | None = None
        if path and path.exists():
            self._recall(*_read(path))

    @property
    def has_learned(self) -> bool:
        return bool(len(self._labels))

    def answer(self, x: Float32s, outputs: Float32s) -> Floats:
        with self._lock:
            return self._adapter.answer(_plain(self._encoding, x), outputs)

    def observe(self, table: Float32s, labels: Any) -> Floats:
        """Returns what it answered for each row just before its outcome."""
        with self._lock:
            answers = self._learn(table, labels)
            self._observed_at_s = time.time()
            if self._path and not self._timer:
                self._timer = threading.Timer(_SAVE_AFTER_S, self._save_or_warn)
                self._timer.daemon = False  # So that a program which ends waits for it.
                self._timer.start()
        return answers

    def save(self) -> None:
        with self._saving:
            with self._lock:
                if not (self._path and self._timer):
                    return
                self._timer.cancel()
                self._timer, blob = None, self._serialized()
            write_whole(self._path, [blob])

    def _save_or_warn(self) -> None:
        try:
            self.save()
        except FedlarkError as error:  # A full disk must not stop the radio.
            log.warning("What a predictor has learned is not saved: %s", error)

    def _learn(self, table: Float32s, labels: Any) -> Floats:
        x = self._encoding.encode(table)
        if not np.isfinite(outputs := self._outputs(x)).all():
            raise FedlarkError("the model's outputs for these rows are not finite")
        self._values = np.concatenate([self._values, table[-RECENT_ROWS:]])[-RECENT_ROWS:]
        self._labels = np.concatenate([self._labels, labels[-RECENT_ROWS:]])[-RECENT_ROWS:]
        return teach(self._adapter, self._encoding, x, outputs, labels)[0]

    def _recall(self, outcomes: Outcomes, digest: str, state: dict[str, Any]) -> None:
        """Another model's weights mean nothing to this one, which goes through the outcomes for itself."""
        rows, self._observed_at_s = outcomes
        if digest == self._digest:
            self._adapter.restore(state)
            self._values, self._labels = self._encoding.table(rows), rows.labels
        elif (known := self._encoding.labels(rows) >= 0).any():
            with suppress(FedlarkError):  # It reads other columns.
                self._learn(self._encoding.table(rows[known]), self._encoding.labels(rows[known]))

    @cached_property
    def _digest(self) -> str:
        return hashlib.sha256(self._model.to_bytes()).hexdigest()

    def _serialized(self) -> bytes:
        encoding, values = self._encoding, self._values.copy()
        codes = values[:, len(encoding.numeric) :]
        codes[codes < 0] = np.nan
        said = _Description(
            model_digest=self._digest,
            observed_at_s=self._observed_at_s,
            columns=encoding.columns,
            classes=encoding.classes,
            categories=encoding.categories,
            units=encoding.units,
        )
        description = np.frombuffer(said.model_dump_json().encode(), np.uint8)
        return save_tensors(
            {**self._adapter.state, "description": description, "values": values, "labels": self._labels}
        )
