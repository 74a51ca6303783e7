"""What a controller has learned, and its stored form: safetensors, with a JSON `description`."""

import json
from dataclasses import asdict, dataclass

import numpy as np
from pydantic import TypeAdapter

from fedlark_core.arrays import Tensors
from fedlark_core.errors import FedlarkError
from fedlark_core.tensors import load_tensors, save_tensors
from fedlark_edge.link.floor import Floor
from fedlark_edge.link.guard import Guard
from fedlark_edge.link.history import History
from fedlark_edge.link.olla import Olla
from fedlark_edge.link.pricing import Pricing
from fedlark_edge.link.score import Score
from fedlark_edge.link.trim import Trim

FORMAT = 1


@dataclass(slots=True)
class State:
    history: History
    pricing: Pricing
    floor: Floor
    guard: Guard
    trim: Trim
    olla: Olla
    score: Score


def saved(model_id: str, state: State, tensors: Tensors) -> bytes:
    description = json.dumps({"format": FORMAT, "model": model_id, "state": asdict(state)})
    return save_tensors({**tensors, "description": np.frombuffer(description.encode(), np.uint8)})


def restored(blob: bytes, model_id: str, into: Tensors) -> State:
    """Fills the arrays `into`, unless it refuses the blob."""
    tensors = load_tensors(blob)
    try:
        description = json.loads(tensors["description"].tobytes())
        found, model = description["format"], description["model"]
        if found != FORMAT:
            raise FedlarkError(
                f"the link's state has format {found} and this fedlark reads {FORMAT}: upgrade it"
            )
        if model != model_id:
            raise FedlarkError("the link's state was saved with another model: start that link afresh")
        state = TypeAdapter(State).validate_python(description["state"])
        arrays = [tensors[name].reshape(array.shape) for name, array in into.items()]
    except (KeyError, TypeError, ValueError):
        raise FedlarkError("this is not the saved state of a link controller, or it is damaged") from None
    for array, stored in zip(into.values(), arrays, strict=True):
        array[...] = stored
    return state
