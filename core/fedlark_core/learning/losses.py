"""The objective for quantities, and users' own objectives by name. Importing it needs no torch."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import TYPE_CHECKING

import numpy as np

from fedlark_core.arrays import Float32s
from fedlark_core.errors import FedlarkError
from fedlark_core.learning.objectives import CLASSIFICATION, DIVERGED, Fit, Objective, Targets

if TYPE_CHECKING:
    from torch import Tensor

Loss = Callable[["Tensor", "Tensor"], "Tensor"]
ENTRY_POINT_GROUP = "fedlark.objectives"
_METRICS = ("accuracy", "balanced_accuracy", "log_loss", "rmse", "mae")

_registered: dict[str, Loss | Objective] = {}


def errors(predicted: Targets, true: Targets) -> dict[str, float]:
    """Over all rows and targets, in the targets' unit."""
    misses = np.abs(np.subtract(predicted, true, dtype=np.float64))
    if not np.isfinite(misses).all():
        raise FedlarkError(DIVERGED)
    return {"rmse": float(np.sqrt(np.mean(misses**2))), "mae": float(misses.mean())}


@dataclass(frozen=True)
class SquaredError(Objective):
    """Half the squared error, as a mean over the targets. Beyond `limit` it grows linearly (Huber, 1964)."""

    limit: float = math.inf
    may_use_autograd = False

    def targets(self, y: Targets, outputs: int) -> Float32s:
        return np.asarray(y.reshape(len(y), outputs).T, np.float32)

    def gradient(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        return (outputs - targets).clamp_(-self.limit, self.limit).div_(outputs.shape[-2])

    def row_losses(self, outputs: Float32s, y: Targets) -> Float32s:
        with np.errstate(over="ignore", invalid="ignore"):
            misses = np.abs(outputs - y.reshape(outputs.shape))
            within = np.minimum(misses, self.limit)
            return np.asarray((within * (misses - within / 2)).mean(axis=1), np.float32)

    def fit(self, outputs: Float32s, y: Targets) -> Fit:
        return Fit(float(self.row_losses(outputs, y).mean()), 0.0)

    def metrics(self, outputs: Float32s, y: Targets) -> dict[str, float]:
        return errors(outputs, y)


@dataclass(frozen=True)
class OwnLoss(Objective):
    """A user's function. It is shown one row at a time, so it can mix neither rows nor nodes."""

    name: str
    loss: Loss
    target_shape: tuple[int, ...] | None
    """None for classes."""

    def targets(self, y: Targets, outputs: int) -> Float32s:
        return np.asarray(y.reshape(len(y), 1 if self.target_shape is None else outputs).T, np.float32)

    def gradient(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        import torch

        by_row = outputs.mT
        rows = by_row.reshape(-1, by_row.shape[-1]), targets.mT.reshape(-1, targets.shape[-2])
        return self._of_each(torch.func.grad(self._of_row), *rows).reshape(by_row.shape).mT

    def row_losses(self, outputs: Float32s, y: Targets) -> Float32s:
        import torch

        if not len(y):
            return np.empty(0, np.float32)
        rows = (torch.tensor(each, dtype=torch.float32) for each in (outputs, y.reshape(len(y), -1)))
        return np.asarray(self._of_each(self._of_row, *rows).detach(), np.float32)

    def fit(self, outputs: Float32s, y: Targets) -> Fit:
        accuracy = 0.0 if self.target_shape else float((outputs.argmax(axis=1) == y).mean())
        return Fit(float(self.row_losses(outputs, y).mean()), accuracy)

    def metrics(self, outputs: Float32s, y: Targets) -> dict[str, float]:
        if self.target_shape:
            usual, losses = errors(outputs, y), self.row_losses(outputs, y)
        else:
            usual, losses = CLASSIFICATION.metrics(outputs, y), self.row_losses(outputs[y >= 0], y[y >= 0])
        if not np.isfinite(losses).all():
            raise FedlarkError(f"objective {self.name!r} is not finite on some rows: does it divide by zero?")
        return usual | ({self.name: float(losses.mean(dtype=np.float64))} if len(losses) else {})

    def _of_row(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        if self.target_shape is None:
            return self.loss(outputs[None], targets.long()).mean()
        return self.loss(
            outputs.reshape(1, *self.target_shape), targets.reshape(1, *self.target_shape)
        ).mean()

    def _of_each(self, function: Loss, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        import torch

        from fedlark_core.learning.models.trials import cause_of

        try:
            found: Tensor = torch.vmap(function)(outputs, targets)
        except Exception as error:
            raise FedlarkError(f"objective {self.name!r} fails: {cause_of(error)}") from error
        return found


def register_objective(name: str, loss: Loss | Objective) -> None:
    """Make `name` usable as a run's `objective`, and a metric of its results.

    `loss(outputs, targets)` takes torch tensors with the rows first, and gives each row's loss or their
    mean. Targets are class numbers, or else have the outputs' shape.
    """
    if name in _METRICS or not re.fullmatch(r"[a-z][a-z0-9_-]{0,39}", name):
        raise FedlarkError(
            f"{name!r} is no name for an objective: use up to 40 lower-case letters, digits, - and _, "
            f"and none of {', '.join(_METRICS)}"
        )
    _registered[name] = loss


def own_objective(name: str, target_shape: tuple[int, ...] | None) -> Objective:
    """The one registered under `name`, in this process or by an installed package's entry point."""
    if name not in _registered:
        installed = entry_points(group=ENTRY_POINT_GROUP)
        if name not in installed.names:
            known = ", ".join(sorted({*_registered, *installed.names})) or "none"
            raise FedlarkError(f"unknown objective {name!r}; those here are {known}: is a --plugin missing?")
        register_objective(name, installed[name].load())
    loss = _registered[name]
    return loss if isinstance(loss, Objective) else OwnLoss(name, loss, target_shape)
