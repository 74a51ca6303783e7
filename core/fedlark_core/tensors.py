"""Tensors to bytes and back. Nothing is ever unpickled."""

import numpy as np
import safetensors
import safetensors.numpy

from fedlark_core.arrays import Tensors
from fedlark_core.errors import FedlarkError


def save_tensors(tensors: Tensors) -> bytes:
    if not tensors:
        return b""
    return safetensors.numpy.save({name: np.asarray(value, order="C") for name, value in tensors.items()})


def load_tensors(blob: bytes) -> Tensors:
    if not blob:
        return {}
    try:
        return safetensors.numpy.load(blob)
    except (safetensors.SafetensorError, KeyError, ValueError) as error:  # KeyError: a type that numpy lacks
        raise FedlarkError(f"the tensors are not valid safetensors data ({error})") from error
