"""Methods by name. A config only ever names a method; its code never travels."""

import difflib
from collections.abc import Callable
from importlib import import_module
from typing import TypeVar

import numpy as np
from pydantic import BaseModel, JsonValue

from fedlark_cloud import checkpoints
from fedlark_cloud.job import Job, Outcome
from fedlark_core.config.run import RunConfig
from fedlark_core.errors import FedlarkError
from fedlark_core.results import Score
from fedlark_core.trained_model import TrainedModel

Method = Callable[[Job], Outcome]
M = TypeVar("M", bound=Method)
_METHODS: dict[str, tuple[Method, str]] = {}


def method(name: str, study: str = "frames") -> Callable[[M], M]:
    """Registers a method, for use in a config's `methods`."""

    def register(function: M) -> M:
        _METHODS[name] = function, study
        return function

    return register


def method_names(study: str) -> list[str]:
    import_module("fedlark_cloud.methods")  # registers the built-in ones
    return sorted(name for name, (_, its_study) in _METHODS.items() if its_study == study)


def check_methods(config: RunConfig) -> None:
    known = method_names(config.study)
    for name in config.methods:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known)}"
            raise FedlarkError(f"the {config.study} study has no method {name!r}: {hint}")


def outcome_of(job: Job, name: str) -> Outcome:
    """Runs the named method, unless this run already has, and charges its cost to the job."""

    def run(inner: Job) -> bytes:
        outcome = _METHODS[name][0](inner)
        document = _Stored(
            scores=outcome.scores,
            train_loss=outcome.train_loss,
            test_accuracy=outcome.test_accuracy,
            details=outcome.details,
            notes=outcome.notes,
        )
        model = {"model": np.frombuffer(outcome.model.to_bytes(), np.uint8)} if outcome.model else {}
        return checkpoints.pack(document, model)

    document, tensors = checkpoints.unpack(job.once(name, run, method=name), _Stored)
    return Outcome(
        **dict(document), model=TrainedModel.from_bytes(tensors["model"].tobytes()) if tensors else None
    )


class _Stored(BaseModel):
    scores: dict[str, Score]
    train_loss: float | None
    test_accuracy: float | None
    details: dict[str, JsonValue]
    notes: tuple[str, ...]
