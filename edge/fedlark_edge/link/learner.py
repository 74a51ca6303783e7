"""Goes on training a link's network on its own newest frames, a little with each outcome."""

from collections.abc import Iterator

import numpy as np

from fedlark_core.arrays import Float32s, Tensors
from fedlark_edge.link import mixture
from fedlark_edge.link.network import Network

KEPT_FRAMES = 4096
_BATCH_ROWS = 64
_OUTCOMES_A_STEP = 16
_RATE, _WARM_UP_OUTCOMES = 1.5e-4, 1000
_PULL = 0.01  # to the fleet's weights
_GOLDEN = (5**0.5 - 1) / 2


class Learner:
    """Adam on a ring of frames. A step is cut into slices, one an outcome, so that no frame waits long."""

    def __init__(self, network: Network) -> None:
        self._network, self._start = network, network.weights.copy()
        self._frames = np.zeros((KEPT_FRAMES, network.widths[0] + 2), np.float32)
        self._first, self._second = np.zeros((2, len(self._start)), np.float32)
        self._count = np.zeros((), np.int64)
        self._slices: Iterator[None] = iter(())

    def observe(self, inputs: Float32s, demand_db: float, error: bool) -> None:
        count = int(self._count)
        frame = self._frames[count % KEPT_FRAMES]
        frame[:-2], frame[-2], frame[-1] = inputs, demand_db, 1 if error else -1
        self._count[()] = count = count + 1
        if count >= _BATCH_ROWS and count % _OUTCOMES_A_STEP == 0:
            self._slices = self._step(count)
        next(self._slices, None)

    def tensors(self) -> Tensors:
        """All that it has learned, by name. They are its own arrays, so writing to them restores it."""
        for _ in self._slices:
            pass
        return {
            "weights": self._network.weights,
            "frames": self._frames,
            "first": self._first,
            "second": self._second,
            "count": self._count,
        }

    def _step(self, count: int) -> Iterator[None]:
        # Multiples of the golden ratio spread evenly, and need no random state.
        steps = (count - _BATCH_ROWS) // _OUTCOMES_A_STEP + 1
        places = (np.arange(_BATCH_ROWS) + steps * _BATCH_ROWS) * _GOLDEN % 1 * min(count, KEPT_FRAMES)
        batch = self._frames[places.astype(np.int64)]
        values = self._network.forward(batch[:, :-2])
        yield
        in_outputs = np.zeros_like(values[-1])
        in_outputs[:, : mixture.OUTPUTS] = mixture.gradient(np, values[-1].T, batch.T[-2:]).T / _BATCH_ROWS
        yield
        gradient = self._network.backward(values, in_outputs)
        yield
        weights = self._network.weights
        gradient += _PULL * (weights - self._start)
        self._first += 0.1 * (gradient - self._first)
        self._second += max(0.01, 1 / steps) * (gradient * gradient - self._second)
        weights -= _RATE * min(1, count / _WARM_UP_OUTCOMES) * self._first / (np.sqrt(self._second) + 1e-4)
