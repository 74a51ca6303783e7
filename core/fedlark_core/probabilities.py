"""From a model's logits to class probabilities, without torch."""

import numpy as np

from fedlark_core.arrays import Float32s, Floats
from fedlark_core.errors import FedlarkError


def softmax(logits: Float32s) -> Floats:
    if not np.isfinite(logits).all():
        raise FedlarkError("the model has diverged (its outputs are not finite): lower the learning rate")
    shifted: Floats = np.exp(logits - logits.max(axis=1, keepdims=True), dtype=np.float64)
    shifted /= shifted.sum(axis=1, keepdims=True)
    return shifted
