"""When to stop training, and which weights to keep."""

import math
from dataclasses import dataclass

from fedlark_core.arrays import Float32s
from fedlark_core.learning.objectives import Fit


@dataclass
class EarlyStopping:
    """Keeps the weights of the lowest validation loss; an epoch is stale if neither score improves."""

    patience: int | None
    best: Float32s | None = None
    loss: float = math.inf
    accuracy: float = -math.inf
    stale_epochs: int = 0

    def observe(self, weights: Float32s, fit: Fit) -> None:
        loss, accuracy = fit
        self.stale_epochs = 0 if loss < self.loss or accuracy > self.accuracy else self.stale_epochs + 1
        self.accuracy = max(self.accuracy, accuracy)
        if loss < self.loss:
            self.best, self.loss = weights, loss

    @property
    def exhausted(self) -> bool:
        return self.patience is not None and self.stale_epochs >= self.patience
