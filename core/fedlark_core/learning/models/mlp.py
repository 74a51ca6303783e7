"""The student and the softmax model: dense layers with SELU or ReLU between them."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from torch import Tensor, nn

from fedlark_core.arrays import Float32s

SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805
LOG2_E = math.log2(math.e)


@dataclass(frozen=True)
class Mlp:
    """Layer widths from inputs to outputs, and the alpha dropout rate before the last layer."""

    widths: tuple[int, ...]
    dropout: float = 0.0
    is_relu: bool = False

    @property
    def size(self) -> int:
        return sum((inputs + 1) * outputs for inputs, outputs in pairwise(self.widths))

    def module(self) -> nn.Module:
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise(self.widths[:-1]):
            layers += [nn.Linear(inputs, outputs), nn.ReLU() if self.is_relu else nn.SELU()]
        if self.dropout:
            layers.append(nn.AlphaDropout(self.dropout))
        return nn.Sequential(*layers, nn.Linear(self.widths[-2], self.widths[-1]))

    def initial(self, seed: int) -> Float32s:
        """`nn.Linear`'s own initial distribution, without the cost of building the module."""
        generator = np.random.default_rng(seed)
        layers = [
            generator.uniform(-1, 1, (inputs + 1) * outputs) / math.sqrt(inputs)
            for inputs, outputs in pairwise(self.widths)
        ]
        return np.concatenate(layers, dtype=np.float32)

    def logits(self, weights: Tensor, x: Tensor) -> Tensor:
        """What `module` computes in evaluation mode; SELU through `exp2` is twice as fast as torch's own.

        Both arguments may have a first axis for models.
        """
        sizes = [size for inputs, outputs in pairwise(self.widths) for size in (inputs * outputs, outputs)]
        pieces = weights.split_with_sizes(sizes, -1)
        for depth, (matrix, bias) in enumerate(zip(pieces[::2], pieces[1::2], strict=True)):
            if depth and self.is_relu:
                x = x.relu_()
            elif depth:
                below = x.clamp_max(0).mul_(LOG2_E).exp2_().sub_(1)
                x = x.relu_().add_(below, alpha=SELU_ALPHA).mul_(SELU_SCALE)
            if weights.ndim == 1:
                x = nn.functional.linear(x, matrix.view(len(bias), -1), bias)
            else:
                x = bias[:, None].baddbmm(x, matrix.view(*bias.shape, -1).mT)
        return x
