"""How a served model is doing: its latency, its errors against its predictions, and its inputs' drift."""

import threading
from bisect import bisect_left

import numpy as np

from fedlark_core.arrays import Float32s, Floats, Tensors
from fedlark_core.learning.encoding import Encoding
from fedlark_core.wire.serving import Live
from fedlark_edge.serving.learner import plain_inputs

LATENCY_BOUNDS_S = (5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 1e-2, 0.1)
_WINDOW = 200
_LEAST_DRIFT_ROWS = 30
_LEAST_DEVIATION = 0.25
"""Of the scaled input. It keeps a column that seldom moves from raising alarms."""
_INPUT_LIMIT = 10


def usual_inputs(encoding: Encoding, x: Float32s) -> Tensors:
    """The mean and deviation of each numeric column's input, over the rows that were last fitted."""
    scaled = _scaled(encoding, x)
    return {"usual": np.stack([scaled.mean(axis=0), scaled.std(axis=0)])} if len(x) else {}


def _scaled(encoding: Encoding, x: Float32s) -> Float32s:
    return np.clip(plain_inputs(encoding, x)[:, : len(_columns(encoding))], -_INPUT_LIMIT, _INPUT_LIMIT)


def _columns(encoding: Encoding) -> list[str]:
    return [] if encoding.form.array else list(encoding.numeric)


class Watch:
    """Each mean is plain over its first values, and then favours the latest. Safe on any thread."""

    def __init__(self, encoding: Encoding, start: Tensors) -> None:
        """With no usual inputs in `start`, they are the fleet's, which the encoding scales to 0 ± 1."""
        self._encoding, self._lock, columns = encoding, threading.Lock(), len(_columns(encoding))
        self._usual = start.get("usual", np.stack([np.zeros(columns), np.ones(columns)]))
        self._means: dict[str, tuple[int, Floats]] = {}
        self.latency_counts, self.latency_sum_s = [0] * (len(LATENCY_BOUNDS_S) + 1), 0.0

    def predicted(self, x: Float32s, latency_s: float) -> None:
        with self._lock:
            self.latency_counts[bisect_left(LATENCY_BOUNDS_S, latency_s)] += 1
            self.latency_sum_s += latency_s
            self._add("latency", latency_s)
            self._add("inputs", _scaled(self._encoding, x)[-1])

    def observed(self, x: Float32s, **figures: float) -> None:
        """`figures` are of one outcome, by the fields of `Live`."""
        with self._lock:
            self._add("outcomes", 0.0)
            self._add("inputs", _scaled(self._encoding, x)[-1])
            for name, value in figures.items():
                self._add(name, value)

    def live(self) -> Live:
        with self._lock:
            means = dict(self._means)
        (predictions, latency_s), outcomes = means.pop("latency", (0, None)), means.pop("outcomes", (0,))[0]
        rows, inputs = means.pop("inputs", (0, np.zeros(0)))
        figures: dict[str, object] = {name: float(mean) for name, (_, mean) in means.items()}
        if rows >= _LEAST_DRIFT_ROWS and len(inputs):
            shifts = np.abs(inputs - self._usual[0]) / np.maximum(self._usual[1], _LEAST_DEVIATION)
            column = _columns(self._encoding)[shifts.argmax()]
            figures |= {"drift": float(shifts.max()), "drift_column": column[:200]}
        return Live.model_validate(
            {"predictions": predictions, "outcomes": outcomes, "latency_s": latency_s, **figures}
        )

    def _add(self, name: str, value: float | Float32s) -> None:
        count, mean = self._means.get(name) or (0, np.zeros(()))
        self._means[name] = count + 1, mean + (value - mean) / min(count + 1, _WINDOW)
