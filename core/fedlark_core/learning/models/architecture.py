"""A model's shape, which turns one flat float32 vector into a working module.

The vector holds the trainable parameters in the module's own order, then its frozen parameters and buffers.
So averaging, storing and sending a model never depend on what kind it is.
"""

import copy
import threading
from collections.abc import Callable
from functools import cached_property, lru_cache, partial

import numpy as np
import torch
from torch import Tensor, nn

from fedlark_core.arrays import Float32s
from fedlark_core.config.model import ModelSpec
from fedlark_core.errors import FedlarkError
from fedlark_core.learning.models.cbsdnn import Cbsdnn
from fedlark_core.learning.models.cnn import cnn
from fedlark_core.learning.models.mlp import Mlp
from fedlark_core.learning.models.randomness import seed_dropout, seeded_torch
from fedlark_core.learning.models.registry import ModelFactory, model_factory

_EVALUATION_ROWS = 1024  # keeps the activations in cache, and memory bounded
_PROBE_ROWS = 3


def architecture(spec: ModelSpec, inputs: int, classes: int) -> "Architecture":
    """The model that `spec` names, for rows of `inputs` columns."""
    shape: Mlp | ModelFactory
    match spec.name:
        case "student":
            shape = Mlp((inputs, *spec.hidden, classes), spec.dropout if spec.hidden else 0.0)
        case "softmax":
            shape = Mlp((inputs, classes))
        case "cbsdnn":
            shape = Cbsdnn
        case "cnn":
            shape = cnn
        case _:
            shape = model_factory(spec.name)
    return _cached_architecture(spec.name, shape, inputs, classes)


class Architecture:
    """Everything about a model but its weights. Safe to share between threads."""

    def __init__(self, name: str, shape: Mlp | ModelFactory, inputs: int, classes: int) -> None:
        self.name, self.inputs, self.classes = name, inputs, classes
        self.mlp = shape if isinstance(shape, Mlp) else None
        self._factory = shape.module if isinstance(shape, Mlp) else partial(shape, inputs, classes)
        self._template = self._build(seed=0)
        self._evaluators = threading.local()
        self.parameter_count = sum(tensor.numel() for tensor in trainable(self._template))
        self.size = sum(tensor.numel() for tensor in _state(self._template))
        if not self.parameter_count:
            raise FedlarkError(f"model {name!r} has no trainable parameters")

    def initial(self, seed: int) -> Float32s:
        return self.mlp.initial(seed) if self.mlp else flatten(self._build(seed))

    def module(self, weights: Float32s) -> nn.Module:
        """A new module holding a copy of `weights`, in evaluation mode."""
        return self._load(copy.deepcopy(self._template), weights)

    def logits(self, weights: Float32s, x: Float32s, device: str = "cpu") -> Float32s:
        """(rows, classes) logits in evaluation mode."""
        forward = self._evaluator(weights, device)
        logits = np.empty((len(x), self.classes), np.float32)
        with torch.inference_mode():
            for start in range(0, len(x), _EVALUATION_ROWS):
                rows = slice(start, start + _EVALUATION_ROWS)
                logits[rows] = forward(as_tensor(x[rows], device)).cpu().numpy()
        return logits

    def check_weights(self, weights: Float32s) -> None:
        if weights.shape != (self.size,):
            raise FedlarkError(f"model {self.name!r} has {self.size} weights here, but got {weights.size}")

    def check_private(self) -> None:
        """Refuse a model under which clipping each row's gradient would not bound that row's influence."""
        if self._privacy_fault:
            raise FedlarkError(f"model {self.name!r} cannot train with DP-SGD: {self._privacy_fault}")

    @cached_property
    def uses_torch_generator(self) -> bool:
        """Whether training draws random numbers other than `nn.Dropout`'s."""
        module = copy.deepcopy(self._template).train()
        seed_dropout(module, np.random.default_rng(0))
        with seeded_torch(0), torch.no_grad():
            before = torch.get_rng_state()
            module(self._probe())
            return not torch.equal(before, torch.get_rng_state())

    @cached_property
    def _privacy_fault(self) -> str | None:
        if self.mlp:
            return None
        module = copy.deepcopy(self._template).train()
        for name, layer in module.named_modules():
            if isinstance(layer, nn.modules.batchnorm._BatchNorm):
                return f"its BatchNorm layer {name!r} mixes rows; use GroupNorm or LayerNorm"
        with seeded_torch(0), torch.no_grad():
            module(self._probe())
            for name, buffer in module.named_buffers():
                if not torch.equal(buffer, self._template.get_buffer(name)):
                    return f"its buffer {name!r} changes in training, with no noise added"
            try:
                torch.vmap(module, randomness="same")(self._probe()[:, None])
            except RuntimeError as error:
                return f"torch.vmap cannot take it row by row ({_first_line(error)})"
        return None

    def _probe(self) -> Tensor:
        return as_tensor(np.random.default_rng(0).standard_normal((_PROBE_ROWS, self.inputs), np.float32))

    def _build(self, seed: int) -> nn.Module:
        with seeded_torch(seed):
            try:
                module = self._factory().float().eval()
                with torch.no_grad():
                    shape = tuple(module(self._probe()).shape)  # this also gives lazy layers their weights
            except FedlarkError:
                raise
            except Exception as error:
                raise FedlarkError(
                    f"model {self.name!r} fails on rows of {self.inputs} columns: {_first_line(error)}"
                ) from error
        if shape != (_PROBE_ROWS, self.classes):
            raise FedlarkError(
                f"model {self.name!r} must give {self.classes} logits a row, "
                f"but gave shape {shape} for {_PROBE_ROWS} rows"
            )
        return module

    def _load(self, module: nn.Module, weights: Float32s) -> nn.Module:
        self.check_weights(weights)
        tensors = _state(module)
        pieces = as_tensor(weights).split_with_sizes([tensor.numel() for tensor in tensors])
        with torch.no_grad():
            for tensor, piece in zip(tensors, pieces, strict=True):
                tensor.copy_((piece if tensor.is_floating_point() else piece.round()).view(tensor.shape))
        return module

    def _evaluator(self, weights: Float32s, device: str) -> Callable[[Tensor], Tensor]:
        if self.mlp:
            self.check_weights(weights)
            return partial(self.mlp.logits, as_tensor(weights, device))
        modules = vars(self._evaluators)
        if device not in modules:
            modules[device] = copy.deepcopy(self._template).to(device)
        module = self._load(modules[device], weights)
        return lambda x: module(x.clone())  # a module may write to its input


_cached_architecture = lru_cache(maxsize=64)(Architecture)


def as_tensor(values: Float32s, device: str = "cpu") -> Tensor:
    """A float32 tensor that shares the array's memory where it can, so it is only to be read."""
    return torch.from_numpy(np.require(values, np.float32, ["C", "W"])).to(device)


def trainable(module: nn.Module) -> list[Tensor]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


def flatten(module: nn.Module) -> Float32s:
    """The module's weight vector."""
    return torch.cat([tensor.detach().reshape(-1).float() for tensor in _state(module)]).cpu().numpy()


def _state(module: nn.Module) -> list[Tensor]:
    saved = module.state_dict(keep_vars=True)
    frozen = [parameter for parameter in module.parameters() if not parameter.requires_grad]
    return [
        *trainable(module),
        *frozen,
        *(buffer for name, buffer in module.named_buffers() if name in saved),
    ]


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0] or type(error).__name__
