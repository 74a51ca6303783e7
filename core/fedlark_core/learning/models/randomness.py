"""Keeping a module's randomness tied to one node's seed, although torch has one generator a device."""

import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from fedlark_core.arrays import Float32s

_torch_generator = threading.RLock()
_LEVELS = 2**16  # a probability is rounded to a multiple of one over this
aten = torch.ops.aten


@contextmanager
def seeded_torch(seed: int, device: str = "cpu") -> Iterator[None]:
    """Borrow torch's global generators, one thread at a time, and leave them as they were."""
    gpus = [] if device == "cpu" else [torch.device(device).index or 0]
    with _torch_generator, torch.random.fork_rng(gpus, device_type="cuda"):  # it starts CUDA, if need be
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[gpu].manual_seed(seed)
        yield


def module_generator(seed: int) -> np.random.Generator:
    """For a node's module, apart from the generator that draws its batches."""
    return np.random.default_rng(seed).spawn(1)[0]


def seed_dropout(module: nn.Module, generator: np.random.Generator) -> nn.Module:
    """Ties each `nn.Dropout` to one node's generator, without the cost of watching every call."""

    def forward(layer: Any, input: Tensor) -> Tensor:
        return dropout([generator], itemgetter(0), input, layer.p, layer.training, layer.inplace)

    for layer in module.modules():
        if type(layer) is nn.Dropout:
            vars(layer)["forward"] = partial(forward, weakref.proxy(layer))
    return module


def dropout(
    generators: Sequence[np.random.Generator],
    own: Callable[[Tensor], Tensor],
    input: Tensor,
    p: float = 0.5,
    training: bool = True,
    inplace: bool = False,
) -> Tensor:
    """Torch's, with the masks that `OwnDraws` would give it. `own` takes the nodes' axis off them."""
    if not (training and 0 < p < 1):
        return nn.functional.dropout(input, p, training, inplace)
    masks = _bernoulli(generators, input.numel(), 1 - p).reshape(len(generators), *input.shape)
    masks *= 1 / (1 - p)
    mask = own(torch.from_numpy(masks).to(input.device, input.dtype))
    return input.mul_(mask) if inplace else input * mask


def _bernoulli(generators: Sequence[np.random.Generator], count: int, probability: float) -> Float32s:
    words = np.array([each.bit_generator.random_raw(-(-count // 4)) for each in generators])
    return (words.view(np.uint16)[:, :count] >= round((1 - probability) * _LEVELS)).astype(np.float32)


class DispatchMode(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Sees torch's basic operations on plain tensors, beneath vmap and autograd."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # otherwise the first use imports torch's compiler, which takes seconds


class OwnDraws(DispatchMode):  # type: ignore[no-untyped-call]
    """Takes Bernoulli, normal and uniform numbers from each node's own generator. Others stay torch's.

    With several generators, the first axis of every draw is the nodes', as vmap lays them out.
    """

    def __init__(self, generators: Sequence[np.random.Generator]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._generators = generators

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        match func:
            case _ if kwargs.get("generator") is not None:
                pass
            case aten.bernoulli_.float:
                return args[0].copy_(self._bernoulli(*args))
            case aten.bernoulli.p:
                return self._bernoulli(*args)
            case aten.native_dropout.default if args[2] is not False:
                kept = self._bernoulli(args[0], 1 - args[1])
                return args[0] * kept / (1 - args[1]), kept.bool()
            case aten.randn.default:
                return self._normal(torch.empty(*args, **kwargs))
            case aten.randn_like.default:
                return self._normal(torch.empty_like(*args, **kwargs))
            case aten.normal_.default:
                return self._normal(*args)
            case aten.rand.default:
                return self._uniform(torch.empty(*args, **kwargs))
            case aten.rand_like.default:
                return self._uniform(torch.empty_like(*args, **kwargs))
            case aten.uniform_.default:
                return self._uniform(*args)
        return func(*args, **kwargs)

    def _bernoulli(self, like: Tensor, probability: float = 0.5) -> Tensor:
        drawn = _bernoulli(self._generators, like.numel() // len(self._generators), probability)
        return torch.from_numpy(drawn.reshape(like.shape)).to(like)

    def _normal(self, out: Tensor, mean: float = 0, deviation: float = 1) -> Tensor:
        deviation /= 2**0.5 if out.is_complex() else 1
        return self._fill(out, np.random.Generator.standard_normal, deviation, mean)

    def _uniform(self, out: Tensor, low: float = 0, high: float = 1) -> Tensor:
        return self._fill(out, np.random.Generator.random, high - low, low)

    def _fill(self, out: Tensor, law: Callable[..., Float32s], scale: float, shift: float) -> Tensor:
        parts = torch.view_as_real(out) if out.is_complex() else out
        count = parts.numel() // len(self._generators)
        drawn = np.array([law(each, count, np.float32) for each in self._generators]) * scale + shift
        parts.copy_(torch.from_numpy(drawn).view(parts.shape))
        return out
