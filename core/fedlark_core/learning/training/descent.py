"""The update rules, on flat tensors: the same arithmetic as torch's SGD and Adam."""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor

from fedlark_core.config.model import Recipe

_ADAM_BETA2 = 0.999
_ADAM_EPSILON = 1e-8


@dataclass
class Descent:
    """`tensors` holds all that is kept for each weight, in the weights' order.

    Those are the moments `first` and `second`, and `offset`, a constant part of every gradient.
    """

    recipe: Recipe
    steps: int = 0
    tensors: dict[str, Tensor] = field(default_factory=dict)

    def step(self, weights: Tensor, gradient: Tensor) -> None:
        """Update `weights` in place; `gradient` is used up."""
        recipe = self.recipe
        self.steps += 1
        if "offset" in self.tensors:
            gradient.add_(self.tensors["offset"])
        if pull := recipe.weight_decay + recipe.proximal:
            gradient.add_(weights, alpha=pull)
        if recipe.optimizer == "adam":
            self._adam(weights, gradient)
            return
        if recipe.momentum:
            velocity = self._moment("first", weights)
            gradient = torch.add(gradient, velocity, alpha=recipe.momentum, out=velocity)
        weights.add_(gradient, alpha=-recipe.learning_rate)

    def _adam(self, weights: Tensor, gradient: Tensor) -> None:
        first = self._moment("first", weights).lerp_(gradient, 1 - self.recipe.momentum)
        second = self._moment("second", weights).lerp_(gradient.mul_(gradient), 1 - _ADAM_BETA2)
        second_bias = math.sqrt(1 - _ADAM_BETA2**self.steps)
        rate = self.recipe.learning_rate * second_bias / (1 - self.recipe.momentum**self.steps)
        weights.addcdiv_(
            first, torch.sqrt(second, out=gradient).add_(_ADAM_EPSILON * second_bias), value=-rate
        )

    def _moment(self, name: str, weights: Tensor) -> Tensor:
        if name not in self.tensors:
            self.tensors[name] = torch.zeros_like(weights)
        return self.tensors[name]
