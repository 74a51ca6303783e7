"""A small convolutional network for images, such as MNIST's."""

import math

from torch import nn

from fedlark_core.errors import FedlarkError


def cnn(inputs: int | tuple[int, ...], outputs: int) -> nn.Module:
    """Two 5x5 convolutions of stride 2 and two dense layers, on flat rows that hold `inputs` line by line.

    The last two axes of a shape are the image's, and any before them its channels.
    """
    if isinstance(inputs, int):
        side = math.isqrt(inputs)
        if side * side != inputs:
            raise FedlarkError(
                f"the cnn model needs square images, such as 784 columns; these rows have {inputs}"
            )
        inputs = side, side
    channels, (height, width) = math.prod(inputs[:-2]), inputs[-2:]
    return nn.Sequential(
        nn.Unflatten(1, (channels, height, width)),
        nn.Conv2d(channels, 8, 5, stride=2, padding=2),
        nn.ReLU(),
        nn.Conv2d(8, 16, 5, stride=2, padding=2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(16 * math.ceil(height / 4) * math.ceil(width / 4), 32),
        nn.ReLU(),
        nn.Linear(32, outputs),
    )
