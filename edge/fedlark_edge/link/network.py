"""The link model's dense network in numpy, on flat weights that may change under it."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from fedlark_core.arrays import Float32s
from fedlark_core.errors import FedlarkError
from fedlark_edge.link.history import input_count
from fedlark_edge.link.spec import LinkSpec
from fedlark_edge.link.training import OUTPUTS

# SELU's constants. numpy is quickest on one row when the other operand is an array of the same type.
_ZERO, _SCALE, _DEPTH = (np.array(value, np.float32) for value in (0, 1.0507009873554805, 1.7580993408473766))


def _layers(flat: Float32s, widths: Sequence[int]) -> Iterator[tuple[Float32s, Float32s]]:
    """Views of each matrix, as (inputs, outputs), and its bias."""
    for inputs, outputs in pairwise(widths):
        matrix, bias, flat = np.split(flat, [inputs * outputs, (inputs + 1) * outputs])
        yield matrix.reshape(outputs, inputs).T, bias


class Network:
    def __init__(self, spec: LinkSpec, weights: Float32s) -> None:
        self.widths = widths = (input_count(spec), *spec.hidden, OUTPUTS)
        size = sum((inputs + 1) * outputs for inputs, outputs in pairwise(widths))
        if np.shape(weights) != (size,):
            raise FedlarkError(f"the link model should have {size} weights, but has {np.size(weights)}")
        self.weights = np.array(weights, np.float32)
        if not np.isfinite(self.weights).all():
            raise FedlarkError("the link model's weights are not all finite")
        self._gradient = np.zeros_like(self.weights)
        self._layers = list(_layers(self.weights, widths))
        self._gradients = list(_layers(self._gradient, widths))

    def forward(self, x: Float32s) -> list[Float32s]:
        """For one row or (rows, inputs): what each layer reads, and last the outputs."""
        values = [x]
        for matrix, bias in self._layers[:-1]:
            sums = x.dot(matrix)
            sums += bias
            x = np.expm1(np.minimum(sums, _ZERO))
            x *= _DEPTH
            sums *= _SCALE
            x += np.maximum(sums, _ZERO)
            values.append(x)
        matrix, bias = self._layers[-1]
        values.append(x.dot(matrix) + bias)
        return values

    def backward(self, values: Sequence[Float32s], in_outputs: Float32s) -> Float32s:
        """The gradient in the weights, summed over the rows of `forward`. The next call overwrites it."""
        error = in_outputs
        for depth in reversed(range(len(self._layers))):
            below, (of_matrix, of_bias) = values[depth], self._gradients[depth]
            np.dot(error.T, below, out=of_matrix.T)
            error.sum(0, out=of_bias)
            if depth:
                error = error.dot(self._layers[depth][0].T) * np.where(below > _ZERO, _SCALE, below + _DEPTH)
        return self._gradient
