"""Learning from outcomes between runs, in fixed memory, around a model that stays as it is.

Two regressions read the inputs and running means of the latest outcomes. One corrects the model, and the
other ignores it. Their answers are averaged, unless one has lately been clearly the worse. Both take online
Newton steps (Hazan et al., Machine Learning 2007) that slowly forget.
"""

from typing import Any

import numpy as np

from fedlark_core.arrays import Float32s, Floats, Tensors
from fedlark_core.errors import FedlarkError

BLOCK_ROWS = 16
"""The weights move after this many outcomes; the running means follow each one."""
_RATES = np.array([0.5, 0.12, 0.03])
_FORGETTING = np.array([0.008, 0.002])
"""At each row, in the correction and in the node's own regression."""
_MOST_INPUTS = 32
"""More are folded into this many by a fixed random projection."""
_INPUT_LIMIT = 4
_OUTPUT_LIMIT = 12
_PRIORS = {
    "bias": (0.3, 3.0),
    "output": (0.02, 1e-9),
    "misses": (0.2, 1e-9),
    "outcomes": (1e-9, 4.0),
    "inputs": (0.02, 0.15),
}
"""The variance that each weight starts with, in the correction and in the node's own regression."""
_LEAST_CURVATURE = 0.02
_EVIDENCE = 0.25
"""What a row's squared miss counts for in weighing the two. Neighbouring rows are far from independent."""
_FIRST_DOUBT = 3.0
"""Log odds against the node's own regression before it has seen a row."""
_SPAN_ROWS = 16_384


class Adapter:
    """For a model's outputs: the logits of classes, or else values scaled to a deviation near 1.

    Its answers and targets are then probabilities by class, or such values.
    """

    def __init__(self, inputs: int, outputs: int, has_classes: bool = True) -> None:
        self._has_classes, self._is_binary = has_classes, has_classes and outputs == 2
        self._folding = None
        if inputs > _MOST_INPUTS:
            # RandomState's stream never changes, so stored weights stay valid.
            self._folding = np.random.RandomState(0).choice([-1, 1], (inputs, _MOST_INPUTS)) / np.sqrt(inputs)
        widths = 1, 1, len(_RATES), len(_RATES), min(inputs, _MOST_INPUTS)
        self._prior = 1 / np.repeat(np.array(list(_PRIORS.values())), widths, axis=0).T[:, None]
        self._prior_curvature = self._prior[..., None] * np.eye(sum(widths))
        shape = 2, outputs - self._is_binary, sum(widths)
        self.state: Tensors = {
            "weights": np.zeros(shape),
            "gradient": np.zeros(shape),
            "curvature": np.zeros((*shape, shape[-1])),
            "history": np.zeros((shape[1], 2, len(_RATES))),
            "doubt": np.array([_FIRST_DOUBT, 0]),  # In use, and gathered in the block so far.
            "pending": np.zeros(1, np.int64),
        }

    def restore(self, state: Tensors) -> None:
        for name, own in self.state.items() if state else ():
            if name not in state or state[name].shape != own.shape:
                raise FedlarkError("what was learned from outcomes does not fit the model")
            self.state[name] = state[name].copy()

    def answer(self, x: Float32s, outputs: Float32s) -> Floats:
        """For rows whose outcomes are not known. All of them get the same history."""
        z = self._scores(outputs)
        history = np.broadcast_to(self.state["history"][:, None], (*z.shape, 2, len(_RATES)))
        return self._by_row(self._mixed(self._each(self._features(x, z, history), z)))

    def learn(
        self, x: Float32s, outputs: Float32s, targets: Any, block_rows: int = BLOCK_ROWS
    ) -> tuple[Floats, Floats]:
        """For rows in time order: what it, and the node's own regression, answered before each target."""
        spans = [slice(start, start + _SPAN_ROWS) for start in range(0, max(len(x), 1), _SPAN_ROWS)]
        parts = [self._learn(x[span], outputs[span], targets[span], block_rows) for span in spans]
        mixed, own = np.concatenate(parts, axis=-1)
        return self._by_row(mixed), self._by_row(own)

    def _learn(self, x: Float32s, outputs: Float32s, targets: Any, block_rows: int) -> Floats:
        state, z = self.state, self._scores(outputs)
        wanted = np.asarray(targets, np.float64).T[self._is_binary :]
        neutral = self._expected(np.zeros((len(z), 1)))
        signals = np.clip(np.stack([wanted - self._expected(z), wanted - neutral], axis=-1), -6, 6)
        features = self._features(x, z, self._history(signals))
        answers, start = np.empty((2, *z.shape)), 0
        while start < len(x):
            block = slice(start, min(start + max(block_rows - state["pending"][0], 1), len(x)))
            own, each = features[:, block], self._each(features[:, block], z[:, block])
            answers[0, :, block], answers[1, :, block] = self._mixed(each), each[1]
            misses = wanted[:, block] - each
            state["gradient"] += (np.clip(misses, -3, 3)[:, :, None] @ own)[:, :, 0]
            state["curvature"] += (own.mT * self._curvature(each)[:, :, None]) @ own
            squares = np.log1p(np.square(misses)).sum(axis=(1, 2))
            state["doubt"][1] += _EVIDENCE * (squares[1] - squares[0])
            state["pending"] += block.stop - start
            if state["pending"][0] >= block_rows:
                self._step()
            start = block.stop
        return answers

    def _step(self) -> None:
        """What is forgotten of the rows goes back to the prior."""
        state = self.state
        kept = np.maximum((1 - _FORGETTING) ** state["pending"], 0.5)[:, None, None]
        pull = state["gradient"] - (1 - kept) * self._prior * state["weights"]
        state["weights"] += np.linalg.solve(state["curvature"] + self._prior_curvature, pull[..., None])[
            ..., 0
        ]
        state["curvature"] *= kept[..., None]
        state["doubt"][:] = kept.mean() * state["doubt"][0] + state["doubt"][1], 0
        state["gradient"][:], state["pending"][:] = 0, 0

    def _history(self, signals: Floats) -> Floats:
        """(outputs, rows, 2, rates): the running means before each row, summed over ever longer stretches."""
        means = np.concatenate([self.state["history"][:, None], signals[..., None] * _RATES], axis=1)
        stretch = 1
        while stretch < min(means.shape[1], 1024):
            means[:, stretch:] += (1 - _RATES) ** stretch * means[:, :-stretch]
            stretch *= 2
        self.state["history"] = means[:, -1].copy()
        return np.asarray(means[:, :-1])

    def _scores(self, outputs: Float32s) -> Floats:
        """(outputs, rows). Two classes need only one."""
        z = outputs.T.astype(np.float64)
        return z[1:] - z[:1] if self._is_binary else z - z.mean(axis=0) if self._has_classes else z

    def _features(self, x: Float32s, z: Floats, history: Floats) -> Floats:
        inputs = np.clip(x, -_INPUT_LIMIT, _INPUT_LIMIT)
        inputs = inputs if self._folding is None else inputs @ self._folding
        features = np.empty((*z.shape, self._prior.shape[-1]))
        features[..., 0], features[..., 1] = 1, np.clip(z, -_OUTPUT_LIMIT, _OUTPUT_LIMIT)
        features[..., 2 : 2 + 2 * len(_RATES)] = history.reshape(*z.shape, 2 * len(_RATES))
        features[..., 2 + 2 * len(_RATES) :] = inputs
        return features

    def _each(self, features: Floats, z: Floats) -> Floats:
        """(2, outputs, rows): the answers of the corrected model, and of the node's own regression."""
        scores = (features @ self.state["weights"][..., None])[..., 0]
        scores[0] += z
        return self._expected(scores)

    def _expected(self, scores: Floats) -> Floats:
        if not self._has_classes:
            return scores
        if self._is_binary:
            return 0.5 + 0.5 * np.tanh(scores / 2)
        powers = np.exp(scores - scores.max(axis=-2, keepdims=True))
        return np.asarray(powers / powers.sum(axis=-2, keepdims=True))

    def _curvature(self, answers: Floats) -> Floats:
        if not self._has_classes:
            return np.ones_like(answers)
        # Classes step apart from each other, which could overshoot twofold.
        return np.maximum(answers * (1 - answers), _LEAST_CURVATURE) * (2 - self._is_binary)

    def _mixed(self, each: Floats) -> Floats:
        own_share = 0.5 - 0.5 * np.tanh(self.state["doubt"][0] / 2)
        return np.asarray(each[0] + own_share * (each[1] - each[0]))

    def _by_row(self, answers: Floats) -> Floats:
        return np.concatenate([1 - answers, answers]).T if self._is_binary else answers.T
