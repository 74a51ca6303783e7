"""Keeping a module's randomness tied to one node's seed, although torch has one generator a device."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from fedlark_core.arrays import Float32s

_torch_generator = threading.RLock()
_LEVELS = 2**16  # a probability is rounded to a multiple of one over this
aten = torch.ops.aten


@contextmanager
def seeded_torch(seed: int, device: str = "cpu") -> Iterator[None]:
    """Borrow torch's global generators, one thread at a time, and leave them as they were."""
    gpus = [] if device == "cpu" else [torch.device(device).index or 0]
    with _torch_generator, torch.random.fork_rng(gpus):  # which starts CUDA, so that its generators exist
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[gpu].manual_seed(seed)
        yield


def module_generator(seed: int) -> np.random.Generator:
    """For a node's module, apart from the generator that draws its batches."""
    return np.random.default_rng(seed).spawn(1)[0]


class DispatchMode(TorchDispatchMode):
    """Sees torch's basic operations on plain tensors, beneath vmap and autograd."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # otherwise the first use imports torch's compiler, which takes seconds


class OwnDraws(DispatchMode):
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
        count = like.numel() // len(self._generators)
        words = np.array([each.bit_generator.random_raw(-(-count // 4)) for each in self._generators])
        kept = words.view(np.uint16)[:, :count] >= round((1 - probability) * _LEVELS)
        return torch.from_numpy(kept.view(np.uint8)).to(like).view(like.shape)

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
