"""The objective seam: the loss and the metrics for one kind of target. Importing it needs no torch."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedlark_core.arrays import Float32s, Floats
from fedlark_core.errors import FedlarkError

if TYPE_CHECKING:
    from torch import Tensor

Targets = NDArray[Any]
"""What the rows should give, with the rows along the first axis."""
_LEAST_PROBABILITY = 1e-7
DIVERGED = "the model has diverged (its outputs are not finite): lower the learning rate"


class Fit(NamedTuple):
    """How well one model fits some rows."""

    loss: float
    accuracy: float
    """0 for regression."""


@dataclass(frozen=True)
class Objective(ABC):
    """Nodes whose objectives are equal can train as one stack. `outputs` are (rows, model outputs)."""

    may_use_autograd: ClassVar[bool] = True
    """If `gradient` never does, dense models train in torch's inference mode, whose calls cost less."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.may_use_autograd = vars(cls).get("may_use_autograd", True)  # Its parent cannot speak for it.

    @abstractmethod
    def targets(self, y: Targets, outputs: int) -> Float32s:
        """(outputs, rows): what `gradient` is given for these rows."""

    @abstractmethod
    def gradient(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        """Of each row's loss in its own outputs. Here both tensors end in (outputs, rows)."""

    @abstractmethod
    def row_losses(self, outputs: Float32s, y: Targets) -> Float32s: ...

    @abstractmethod
    def fit(self, outputs: Float32s, y: Targets) -> Fit:
        """What training is steered by."""

    @abstractmethod
    def metrics(self, outputs: Float32s, y: Targets) -> dict[str, float]:
        """What a score reports, by the names of its fields."""


@dataclass(frozen=True)
class CrossEntropy(Objective):
    """For class numbers. In `metrics`, -1 is a class that the model does not know."""

    may_use_autograd = False

    def targets(self, y: Targets, outputs: int) -> Float32s:
        if len(y) and not 0 <= y.min() <= y.max() < outputs:
            raise FedlarkError(f"a training label is not one of the model's {outputs} classes")
        return np.asarray(y == np.arange(outputs)[:, None], np.float32)

    def gradient(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        return outputs.softmax(-2) - targets

    def row_losses(self, outputs: Float32s, y: Targets) -> Float32s:
        import torch

        by_class = torch.from_numpy(np.ascontiguousarray(outputs.T))
        losses: Float32s = -by_class.log_softmax(0).numpy()[y, np.arange(len(y))]
        return losses

    def fit(self, outputs: Float32s, y: Targets) -> Fit:
        """The loss is not clipped, or a wildly overconfident model could pass for a good one."""
        return Fit(float(self.row_losses(outputs, y).mean()), float((outputs.argmax(1) == y).mean()))

    def metrics(self, outputs: Float32s, y: Targets) -> dict[str, float]:
        return class_metrics(outputs, y, [len(y)])[0]


CLASSIFICATION = CrossEntropy()


def class_metrics(outputs: Float32s, y: Targets, lengths: list[int]) -> list[dict[str, float]]:
    """Of each run of rows, with these lengths."""
    probabilities, width = softmax(outputs), outputs.shape[1] + 1
    correct = probabilities.argmax(axis=1) == y
    of_truth = np.where(y >= 0, probabilities[np.arange(len(y)), y], 0)
    runs = np.repeat(np.arange(len(lengths)), lengths)
    present, hits = (
        np.bincount(runs * width + y + 1, weights, len(lengths) * width).reshape(-1, width)
        for weights in (None, correct)
    )
    losses = np.bincount(runs, -np.log(np.maximum(of_truth, _LEAST_PROBABILITY)), len(lengths))
    columns = (
        hits.sum(axis=1) / lengths,
        (hits / np.maximum(present, 1)).sum(axis=1) / np.count_nonzero(present, axis=1),
        losses / lengths,
    )
    return [
        {"accuracy": accuracy, "balanced_accuracy": balanced, "log_loss": loss}
        for accuracy, balanced, loss in np.transpose(columns).tolist()
    ]


def softmax(logits: Float32s) -> Floats:
    if not np.isfinite(logits).all():
        raise FedlarkError(DIVERGED)
    shifted: Floats = np.exp(logits - logits.max(axis=1, keepdims=True), dtype=np.float64)
    shifted /= shifted.sum(axis=1, keepdims=True)
    return shifted
