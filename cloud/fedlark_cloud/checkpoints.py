"""The stored form of work in progress: tensors, with a JSON document beside them."""

from typing import TypeVar

import numpy as np
from pydantic import BaseModel

from fedlark_core import codec
from fedlark_core.arrays import Tensors

M = TypeVar("M", bound=BaseModel)
_DOCUMENT = "__document__"


def pack(document: BaseModel, tensors: Tensors) -> bytes:
    return codec.encode({**tensors, _DOCUMENT: np.frombuffer(document.model_dump_json().encode(), np.uint8)})


def unpack(blob: bytes, document_type: type[M]) -> tuple[M, Tensors]:
    tensors = codec.decode(blob)
    return document_type.model_validate_json(tensors.pop(_DOCUMENT).tobytes()), tensors
