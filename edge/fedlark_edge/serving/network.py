"""A model's forward pass. The built-in dense models need only numpy, which keeps one prediction quick."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from fedlark_core.arrays import Float32s
from fedlark_core.errors import FedlarkError
from fedlark_core.learning.trained_model import TrainedModel

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def forward_pass(model: TrainedModel) -> Callable[[Float32s], Float32s]:
    """From encoded examples to outputs."""
    spec, encoding = model.blueprint.spec, model.encoding
    hidden = {"student": spec.hidden, "softmax": ()}.get(spec.name)
    if hidden is None:
        model.blueprint.architecture.check_weights(model.weights)
        return model.outputs
    example = encoding.example
    shapes = list(pairwise((example.floats, *hidden, encoding.outputs)))
    ends = np.cumsum([size for inputs, outputs in shapes for size in (inputs * outputs, outputs)])
    if model.weights.shape != (ends[-1],):
        raise FedlarkError(f"the model should have {ends[-1]} weights, but has {model.weights.size}")
    pieces = np.split(model.weights.astype(np.float32), ends[:-1])
    pairs = zip(pieces[::2], pieces[1::2], strict=True)
    layers = [(matrix.reshape(len(bias), -1).T.copy(), bias) for matrix, bias in pairs]
    # numpy is quickest on one row when operands have its shape or none.
    depth, scale = (0, 1) if spec.activation == "relu" else (_SELU_ALPHA, _SELU_SCALE)
    zero, alpha = np.array(0, np.float32), np.array(depth, np.float32)
    first_matrix, first_bias = layers[0][0], layers[0][1][None]
    later = [(matrix * np.float32(scale), bias[None]) for matrix, bias in layers[1:]]

    def logits(x: Any) -> Float32s:
        x = x.dot(first_matrix) + first_bias
        for matrix, bias in later:
            x = (np.maximum(x, zero) + alpha * np.expm1(np.minimum(x, zero))).dot(matrix) + bias
        return np.asarray(x)

    return logits if example.is_flat else lambda x: logits(example.flat(x))
