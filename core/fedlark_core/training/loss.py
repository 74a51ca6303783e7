"""The training loss, as its gradient in the logits, and the scores used to judge a model.

    loss     = alpha CE + (1 - alpha) T^2 KL(teacher_T || student_T)
    gradient = [alpha p + (1 - alpha) T p_T] - [alpha onehot + (1 - alpha) T teacher_T]

p is the student's softmax, and the subscript means at temperature T. The second bracket, the target, does
not change in training. Plain cross-entropy is alpha = 1.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fedlark_core.arrays import Float32s, Ints


@dataclass(frozen=True)
class Loss:
    alpha: float = 1.0
    temperature: float = 1.0

    def targets(self, y: Ints, teacher_logits: Float32s | None, classes: int) -> Float32s:
        """(classes, rows)."""
        labels: Float32s = (y == np.arange(classes)[:, None]).astype(np.float32)
        if teacher_logits is None:
            return labels
        soft = torch.from_numpy(np.ascontiguousarray(teacher_logits.T / self.temperature, np.float32))
        return np.asarray(self.alpha * labels + (1 - self.alpha) * self.temperature * soft.softmax(0).numpy())

    def gradient(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Each row's own gradient; the tensors end in (classes, rows)."""
        outputs = logits.softmax(-2)
        if self.alpha < 1:
            soft = (logits / self.temperature).softmax(-2)
            outputs = outputs * self.alpha + soft * ((1 - self.alpha) * self.temperature)
        return outputs - targets


def row_losses(logits: Float32s, y: Ints) -> Float32s:
    """The cross-entropy of each row of (rows, classes) logits."""
    by_class = torch.from_numpy(np.ascontiguousarray(logits.T))
    losses: Float32s = -by_class.log_softmax(0).numpy()[y, np.arange(len(y))]
    return losses
