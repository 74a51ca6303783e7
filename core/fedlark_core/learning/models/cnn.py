"""A small convolutional network for square grey images, such as MNIST's."""

import math

from torch import nn

from fedlark_core.errors import FedlarkError


def cnn(inputs: int, classes: int) -> nn.Module:
    """Two 5x5 convolutions of stride 2 and two dense layers; a row holds an image's pixels line by line."""
    side = math.isqrt(inputs)
    if side * side != inputs:
        raise FedlarkError(
            f"the cnn model needs square images, such as 784 columns; these rows have {inputs}"
        )
    return nn.Sequential(
        nn.Unflatten(1, (1, side, side)),
        nn.Conv2d(1, 8, 5, stride=2, padding=2),
        nn.ReLU(),
        nn.Conv2d(8, 16, 5, stride=2, padding=2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(16 * math.ceil(side / 4) ** 2, 32),
        nn.ReLU(),
        nn.Linear(32, classes),
    )
