"""The student's loss, as its gradient in the logits.

    loss     = alpha CE + (1 - alpha) T^2 KL(teacher_T || student_T)
    gradient = [alpha p + (1 - alpha) T p_T] - [alpha onehot + (1 - alpha) T teacher_T]

p is the student's softmax, and the subscript means at temperature T. The second bracket, the target, does
not change in training.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fedlark_methods.api import CrossEntropy, Float32s, Ints

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Distillation(CrossEntropy):
    """Trains on the targets that `taught` gives, and validates on class numbers."""

    alpha: float
    temperature: float
    may_use_autograd = False

    def taught(self, y: Ints, teacher_logits: Float32s) -> Float32s:
        import torch

        soft = torch.from_numpy(
            np.ascontiguousarray(teacher_logits.T / self.temperature, np.float32)
        ).softmax(0)
        labels = super().targets(y, len(soft))
        return np.ascontiguousarray(
            (self.alpha * labels + (1 - self.alpha) * self.temperature * soft.numpy()).T
        )

    def targets(self, y: Any, outputs: int) -> Float32s:
        return np.asarray(y.T)

    def gradient(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        soft = (outputs / self.temperature).softmax(-2)
        return outputs.softmax(-2) * self.alpha + soft * ((1 - self.alpha) * self.temperature) - targets
