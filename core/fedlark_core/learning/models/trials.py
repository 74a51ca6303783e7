"""Instruments for a trial pass through a module: what it draws, what it costs, and what it changes."""

import random
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from fedlark_core.learning.models.randomness import DispatchMode, seeded_torch
from fedlark_core.learning.models.substitutes import Function


@contextmanager
def trial(seed: int = 0, device: str = "cpu") -> Iterator[None]:
    """With seeded randomness and with gradients, whatever the caller has set."""
    with seeded_torch(seed, device), torch.inference_mode(False), torch.enable_grad():
        yield


def agree(one: Tensor, other: Tensor, *, roughly: bool = False) -> bool:
    """Up to rounding in float32, or `roughly` in 16 bits. NaN agrees with nothing."""
    return bool((one - other).norm() <= (0.05 if roughly else 1e-4) * other.norm())


def is_scripted(module: nn.Module) -> bool:
    return any(isinstance(layer, torch.jit.ScriptModule) for layer in module.modules())


def has_hooks(module: nn.Module) -> bool:
    return any(each._backward_hooks or each._post_accumulate_grad_hooks for each in module.parameters())


def cause_of(error: Exception) -> str:
    """In one line. TorchScript puts it last, after a traceback of its own."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return lines[-1] if "TorchScript" in lines[0] else lines[0]


def python_generators() -> object:
    _, key, *place = np.random.get_state()
    return random.getstate(), np.asarray(key).tobytes(), place


class Meter(DispatchMode):  # type: ignore[no-untyped-call]
    """Counts basic operations, the floats that they allocate, and their draws on torch's CPU generator."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.operations = self.floats = self.draws = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        before = torch.get_rng_state() if torch.Tag.nondeterministic_seeded in func.tags else None
        out = func(*args, **kwargs or {})
        self.draws += before is not None and not torch.equal(before, torch.get_rng_state())
        self.operations += not func.is_view
        if not func.is_view and not func._schema.is_mutable and func != torch.ops.aten._unsafe_view.default:
            made = out if isinstance(out, tuple | list) else [out]
            self.floats += sum(
                each.numel() for each in made if torch.is_tensor(each) and each.is_floating_point()
            )
        return out


class RandomFunctions(TorchFunctionMode):
    """Notes which of the torch functions that a module calls draw random numbers."""

    def __init__(self) -> None:
        self.found: set[Function] = set()

    def __torch_function__(self, func: Function, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        before = torch.get_rng_state()
        out = func(*args, **kwargs or {})
        if not torch.equal(before, torch.get_rng_state()):
            self.found.add(func)
        return out


class Snapshot:
    """All that a module holds at one moment: parameters, buffers and plain attributes."""

    def __init__(self, module: nn.Module) -> None:
        self._module, self._held = module, dict(_held(module))
        self._writes = {name: each._version for name, each in self._held.items() if torch.is_tensor(each)}
        # Values too, as BatchNorm's kernel and `.data` write without counting it.
        self._values = {name: self._held[name].detach().clone() for name in self._writes}

    def changed(self) -> list[str]:
        now = dict(_held(self._module))
        return [name for name in self._held | now if not self._is_unchanged(name, now.get(name))]

    def _is_unchanged(self, name: str, value: Any) -> bool:
        before: Any = self._held.get(name)
        if name in self._writes and value is before:
            return before._version == self._writes[name] and is_identical(before, self._values[name])
        return value is before or (isinstance(value, int | float | str) and repr(value) == repr(before))


def is_identical(one: Tensor, other: Tensor) -> bool:
    """NaN equals NaN here."""
    one, other = one.to_dense(), other.to_dense()
    return one.shape == other.shape and bool(((one == other) | (one.isnan() & other.isnan())).all())


def _held(module: nn.Module) -> Iterator[tuple[str, Any]]:
    yield from module.named_parameters()
    yield from module.named_buffers()
    torchs_own = {*vars(nn.Module()), "_flat_weights", "_flat_weight_refs"}
    for path, layer in module.named_modules():
        for name, value in vars(layer).items():
            if name not in torchs_own:
                yield from _contents(f"{path}.{name}".lstrip("."), value)


def _contents(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping | list | tuple | deque):
        for key, each in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _contents(f"{name}[{key}]", each)
    else:
        yield name, value
