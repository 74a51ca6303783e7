"""Keeping a module's randomness tied to one node's seed, although torch has one generator a process."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

_torch_generator = threading.RLock()


@contextmanager
def seeded_torch(seed: int) -> Iterator[None]:
    """Borrow torch's global generators, one thread at a time, and leave them as they were."""
    devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)  # type: ignore[no-untyped-call]
    with _torch_generator, torch.random.fork_rng(devices):
        torch.default_generator.manual_seed(seed)
        for device in devices:
            torch.cuda.default_generators[device].manual_seed(seed)
        yield


class SeededDropout(nn.Dropout):
    """`nn.Dropout` on a generator of its own, which is also several times faster on a CPU."""

    LEVELS = 2**16

    def __init__(self, rate: float, generator: np.random.Generator) -> None:
        super().__init__(rate)
        self._dropped_levels = min(round(rate * self.LEVELS), self.LEVELS - 1)
        self._generator = generator

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        levels = self._generator.bit_generator.random_raw(-(-x.numel() // 4)).view(np.uint16)[: x.numel()]
        mask = (levels >= self._dropped_levels).astype(np.float32)
        mask *= self.LEVELS / (self.LEVELS - self._dropped_levels)
        return x * torch.from_numpy(mask).to(x.device).view(x.shape)


def seed_dropout(module: nn.Module, generator: np.random.Generator) -> None:
    """Replace each `nn.Dropout` inside `module` with one that draws from `generator`."""
    for parent in list(module.modules()):
        for name, child in parent.named_children():
            if type(child) is nn.Dropout:
                setattr(parent, name, SeededDropout(child.p, generator).train(child.training))
