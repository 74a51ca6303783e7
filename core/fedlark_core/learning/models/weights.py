"""A module's state as one float32 vector, so that averaging, storing and sending never depend on its kind.

The vector holds the trainable parameters in the module's own order, then its frozen parameters and buffers.
A complex number takes two places.
"""

from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor, nn

from fedlark_core.arrays import Float32s

_LARGEST_CARRIED = 2**24  # float32 holds every whole number up to here


def trainable(module: nn.Module) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in module.named_parameters() if tensor.requires_grad}


def carried(module: nn.Module) -> dict[str, Tensor]:
    """The tensors of the vector, in its order."""
    saved = module.state_dict(keep_vars=True)
    buffers = {
        name: each for name, each in module.named_buffers() if name in saved and each.layout == torch.strided
    }
    return trainable(module) | dict(module.named_parameters()) | buffers


def reals(tensor: Tensor) -> Tensor:
    """The same memory, with a complex number as a pair."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def flatten(module: nn.Module) -> Float32s:
    pieces = [reals(tensor.detach()).reshape(-1).float() for tensor in carried(module).values()]
    return torch.cat(pieces).cpu().numpy()


def _is_carried_exactly(tensor: Tensor) -> bool:
    values = reals(tensor.detach()).double()
    return bool(((values.float() == values) & (values.abs() <= _LARGEST_CARRIED)).all())


def parameter_fault(module: nn.Module) -> str | None:
    if not trainable(module):
        return "has no trainable parameters"
    for name, tensor in module.named_parameters():
        if tensor.layout != torch.strided:
            return f"has a sparse parameter, {name!r}: make it dense"
        if tensor.requires_grad and not tensor.isfinite().all():
            return f"has a trainable parameter that is not finite, {name!r}: make it a buffer"
    return None


def buffer_fault(fresh: nn.Module, trained: nn.Module, changing: Collection[str]) -> str | None:
    before, after = carried(fresh), carried(trained)
    for name in before | after:
        if name not in before or name not in after or before[name].shape != after[name].shape:
            return f"its buffer {name!r} changes shape in training"
        if name in changing and not (reals(before[name]).double().abs() <= _LARGEST_CARRIED).all():
            return f"its buffer {name!r} changes in training, from a value that is NaN or beyond 16 million"
    return None


class Layout:
    """Where each tensor lies in the vector.

    Constants that float32 arithmetic would spoil, such as a mask of -inf or a large prime, are `pinned`:
    zeros stand for them in the vector, and each module keeps the template's own values.
    """

    def __init__(self, template: nn.Module, changing: Collection[str]) -> None:
        tensors, learned = carried(template), trainable(template)
        ends = np.cumsum([reals(tensor).numel() for tensor in tensors.values()]).tolist()
        self.places = dict(zip(tensors, map(slice, [0, *ends], ends), strict=False))
        self.parameter_count: int = ends[len(learned) - 1]
        self.size: int = ends[-1]
        self.pinned = {
            name: tensor.detach()
            for name, tensor in tensors.items()
            if name not in learned and name not in changing and not _is_carried_exactly(tensor)
        }

    def vector(self, module: nn.Module) -> Float32s:
        weights = flatten(module)
        for name in self.pinned:
            weights[self.places[name]] = 0
        return weights

    def load(self, module: nn.Module, weights: Tensor) -> nn.Module:
        with torch.no_grad():
            for name, tensor in carried(module).items():
                piece = weights[self.places[name]]
                is_pinned = name in self.pinned and not piece.any()
                tensor.copy_(self.pinned[name] if is_pinned else shaped_like(tensor, piece))
        return module


def shaped_like(tensor: Tensor, pieces: Tensor) -> Tensor:
    """The values of `tensor` that the last axis of `pieces` stands for."""
    shape = (*pieces.shape[:-1], *tensor.shape)
    if tensor.is_complex():
        return torch.complex(pieces[..., ::2], pieces[..., 1::2]).view(shape).to(tensor.dtype)
    return (pieces if tensor.is_floating_point() else pieces.round()).view(shape).to(tensor.dtype)
