"""How a link model is trained: its shape and its objective."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fedlark_core.arrays import Float32s
from fedlark_core.config.model import ModelSpec
from fedlark_core.learning.encoding import Encoding, Scale
from fedlark_core.learning.objectives import CLASSIFICATION, Fit, Objective, Targets
from fedlark_core.learning.trained_model import Blueprint
from fedlark_edge.link import mixture
from fedlark_edge.link.examples import HORIZONS
from fedlark_edge.link.history import input_count
from fedlark_edge.link.spec import LinkSpec

if TYPE_CHECKING:
    from torch import Tensor

OUTPUTS = mixture.OUTPUTS + len(HORIZONS)
_FORECAST_WEIGHT = 0.5
_LEAST_CHANCE = 1e-6


def blueprint(spec: LinkSpec) -> Blueprint:
    """A dense network. Its encoding only counts the inputs and outputs, since `history` makes the inputs."""
    encoding = Encoding(
        scaling="standard",
        numeric={str(place): Scale(0, 1) for place in range(input_count(spec))},
        classes=tuple(map(str, range(OUTPUTS))),
    )
    network = ModelSpec(name="student", hidden=spec.hidden, dropout=0)
    return Blueprint(spec=network, encoding=encoding, controller=spec.model_dump(mode="json"))


@dataclass(frozen=True)
class LinkObjective(Objective):
    """For the `y` of `examples.derive`: log loss on the outcome, and log-cosh on the reports to come.

    Its losses and metrics are of the outcome alone.
    """

    may_use_autograd = False

    def targets(self, y: Targets, outputs: int) -> Float32s:
        targets = np.zeros((outputs, len(y)), np.float32)
        targets[:2], targets[mixture.OUTPUTS :] = y.T[:2], y.T[2:]
        return targets

    def gradient(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        import torch

        misses = (outputs - targets)[..., mixture.OUTPUTS :, :]
        return torch.cat([mixture.gradient(torch, outputs, targets), _FORECAST_WEIGHT * misses.tanh()], -2)

    def row_losses(self, outputs: Float32s, y: Targets) -> Float32s:
        logits, errors = _as_classes(outputs, y)
        return np.asarray(-logits[np.arange(len(y)), errors])

    def fit(self, outputs: Float32s, y: Targets) -> Fit:
        return CLASSIFICATION.fit(*_as_classes(outputs, y))

    def metrics(self, outputs: Float32s, y: Targets) -> dict[str, float]:
        return CLASSIFICATION.metrics(*_as_classes(outputs, y))


def _as_classes(outputs: Float32s, y: Targets) -> tuple[Float32s, Targets]:
    """The log chances of success and of error, and which it was."""
    chance = mixture.chances(outputs.T, y[None, :, 0])[0].clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
    return np.log(np.column_stack([1 - chance, chance]), dtype=np.float32), (y[:, 1] > 0).astype(np.int64)
