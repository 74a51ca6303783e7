"""Everything about a model but its weights: what turns one flat float32 vector into a working module."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedlark_core.arrays import Float32s
from fedlark_core.config.model import ModelSpec
from fedlark_core.errors import FedlarkError
from fedlark_core.learning.models.cbsdnn import Cbsdnn
from fedlark_core.learning.models.cnn import cnn
from fedlark_core.learning.models.examples import ExampleType
from fedlark_core.learning.models.mlp import Mlp
from fedlark_core.learning.models.randomness import seeded_torch
from fedlark_core.learning.models.registry import BUILT_IN, ModelFactory, model_factory
from fedlark_core.learning.models.stacking import Costs, privacy_fault, stack_costs
from fedlark_core.learning.models.template import Template
from fedlark_core.learning.models.weights import flatten

__all__ = ["Architecture", "architecture", "as_tensor", "flatten"]

_EVALUATION_ROWS = 1024  # keeps the activations in cache, and memory bounded
_EVALUATION_FLOATS = 2**20  # and this does for large examples
_STACKED_ROWS = 128  # with more, a model's own pass repays its calls


def architecture(
    spec: ModelSpec, inputs: int | tuple[int, ...], outputs: int, is_complex: bool = False
) -> "Architecture":
    """The model that `spec` names. `inputs` is a flat row's number of columns, or the shape of an example."""
    example = ExampleType(tuple(inputs) if isinstance(inputs, tuple | list) else (int(inputs),), is_complex)
    layers: Mlp | ModelFactory
    match spec.name:
        case "student":
            layers = Mlp(
                (example.floats, *spec.hidden, outputs),
                spec.dropout if spec.hidden else 0.0,
                spec.activation == "relu",
            )
        case "softmax":
            layers = Mlp((example.floats, outputs))
        case "cbsdnn":
            layers = Cbsdnn
        case "cnn":
            layers = cnn
        case _:
            layers = model_factory(spec.name)
    return _cached_architecture(spec.name, layers, example, outputs)


class Architecture:
    """From examples of one type to `outputs` real numbers each. Safe to share between threads."""

    def __init__(self, name: str, layers: Mlp | ModelFactory, example: ExampleType, outputs: int) -> None:
        self.name, self.example, self.outputs = name, example, outputs
        self.mlp = layers if isinstance(layers, Mlp) else None
        self._layers, self._evaluators = layers, threading.local()
        self._costs: dict[tuple[bool, str], Costs | None] = {}
        self.size = self.mlp.size if self.mlp else self.template.layout.size
        self.parameter_count = self.mlp.size if self.mlp else self.template.layout.parameter_count

    @cached_property
    def template(self) -> Template:
        return Template(self.name, self._new_module, self.example, self.outputs)

    def initial(self, seed: int) -> Float32s:
        return self.mlp.initial(seed) if self.mlp else self.template.layout.vector(self.template.build(seed))

    def module(self, weights: Float32s) -> nn.Module:
        """A new module holding a copy of `weights`, in evaluation mode."""
        self.check_weights(weights)
        return self.template.layout.load(self.template.copy(), as_tensor(weights))

    def logits(self, weights: Float32s, x: NDArray[Any], device: str = "cpu") -> Float32s:
        """(rows, outputs) in evaluation mode. `x` is only ever sliced, a few rows at a time."""
        self.check_weights(weights)
        self.check_rows(x)
        forward = self._evaluator(weights, device)
        logits = np.empty((len(x), self.outputs), np.float32)
        step = min(_EVALUATION_ROWS, max(_EVALUATION_FLOATS // self.example.floats, 2))
        with torch.no_grad(), self.evaluating(device):
            for start in range(0, len(x), step):
                logits[start : start + step] = forward(x[start : start + step]).cpu().numpy()
        return logits

    def logits_of_each(self, weights: list[Float32s], xs: list[NDArray[Any]], device: str) -> list[Float32s]:
        """Of each model for its own rows. Dense models with few rows go in one pass."""
        most_rows = max(map(len, xs), default=0)
        if not self.mlp or len(xs) < 2 or most_rows > _STACKED_ROWS:
            return [self.logits(own, x, device) for own, x in zip(weights, xs, strict=True)]
        padded = np.zeros((len(xs), most_rows, self.example.floats), np.float32)
        for own, x in zip(padded, xs, strict=True):
            self.check_rows(x)
            own[: len(x)] = self.example.flat(x[: len(x)])
        logits = (
            self.mlp.logits(as_tensor(np.array(weights), device), as_tensor(padded, device)).cpu().numpy()
        )
        return [own[: len(x)] for own, x in zip(logits, xs, strict=True)]

    def evaluating(self, device: str) -> AbstractContextManager[None]:
        """Makes a score repeat, even if the module adds noise in evaluation too, as a channel layer does."""
        return (
            seeded_torch(0, device) if not self.mlp and self.template.draws_in_evaluation else nullcontext()
        )

    def check_weights(self, weights: Float32s) -> None:
        if weights.shape != (self.size,):
            raise FedlarkError(f"model {self.name!r} has {self.size} weights here, but got {weights.size}")

    def check_rows(self, x: NDArray[Any]) -> None:
        given = ExampleType(tuple(x.shape[1:]), x.dtype.kind == "c")
        if given != self.example:
            raise FedlarkError(f"model {self.name!r} takes {self.example}, but got {given}")

    def check_private(self) -> None:
        """Refuse a model under which clipping each row's gradient would not bound that row's influence."""
        if self._privacy_fault:
            raise FedlarkError(f"model {self.name!r} cannot train with DP-SGD: {self._privacy_fault}")

    def stack_costs(self, private: bool, device: str) -> Costs | None:
        """Of a module's nodes as one stack, or None if they must train one at a time."""
        if (private, device) not in self._costs:
            self._costs[private, device] = stack_costs(self.template, private, device)
        return self._costs[private, device]

    @cached_property
    def _privacy_fault(self) -> str | None:
        return None if self.mlp else privacy_fault(self.template)

    def _probe(self) -> Tensor:
        """A few rows to count the FLOPs on."""
        return self.template.trial_rows()

    def _new_module(self) -> nn.Module:
        layers, example = self._layers, self.example
        inputs = example.shape[0] if len(example.shape) == 1 else example.shape
        if isinstance(layers, Mlp):
            module = layers.module()
        elif self.name not in BUILT_IN:
            return layers(inputs, self.outputs)
        elif layers is cnn:
            module = cnn((2, *example.shape) if example.is_complex else inputs, self.outputs)
        else:
            module = layers(example.floats, self.outputs)
        return module if example.is_flat else nn.Sequential(_Flat(), module)

    def _evaluator(self, weights: Float32s, device: str) -> Callable[[NDArray[Any]], Tensor]:
        if self.mlp:
            dense = partial(self.mlp.logits, as_tensor(weights, device))
            return lambda rows: dense(as_tensor(self.example.flat(rows), device))
        template, modules = self.template, vars(self._evaluators)
        if device not in modules or template.hidden_state:
            modules[device] = template.copy().to(device)
        run = template.alone(template.layout.load(modules[device], as_tensor(weights)))

        def forward(rows: NDArray[Any]) -> Tensor:
            with template.failing("on these rows"):  # they are copied, as a module may write to its input
                return run(torch.from_numpy(np.array(rows, self.example.dtype, order="C")).to(device))

        return forward


_cached_architecture = lru_cache(maxsize=64)(Architecture)


class _Flat(nn.Module):
    """`ExampleType.flat`, as a layer."""

    def forward(self, x: Tensor) -> Tensor:
        return (torch.stack([x.real, x.imag], 1) if x.is_complex() else x).flatten(1)


def as_tensor(values: Float32s, device: str = "cpu") -> Tensor:
    """A float32 tensor that shares the array's memory where it can, so it is only to be read."""
    return torch.from_numpy(np.require(values, np.float32, ["C", "W"])).to(device)
