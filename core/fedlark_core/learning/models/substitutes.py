"""Running a user's module unchanged, while some torch functions that it calls are swapped for equals."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from fedlark_core.learning.models import convolution, recurrence
from fedlark_core.learning.models.randomness import OwnDraws

Function = Callable[..., Any]
Substitutes = Mapping[Function, Function]
LEAST_ONEDNN_PRODUCTS = 2**21  # multiplications in one layer's pass


class _Substituting(TorchFunctionMode):
    def __init__(self, substitutes: Substitutes) -> None:
        self._substitutes = substitutes

    def __torch_function__(self, func: Function, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._substitutes.get(func, func)(*args, **kwargs or {})


def substituting(substitutes: Substitutes) -> AbstractContextManager[Any]:
    """It holds for this thread alone."""
    return _Substituting(substitutes) if substitutes else nullcontext()


def _embedding(input: Tensor, weight: Tensor, padding_idx: int | None = None, **options: Any) -> Tensor:
    """With a dense gradient. vmap's own rule would honour `padding_idx` for the first node only."""
    found = functional.embedding(input, weight, **options | {"sparse": False})
    if padding_idx is None:
        return found
    return torch.where((input == padding_idx % len(weight))[..., None], found.detach(), found)


def _view(x: Tensor, *shape: Any, **named: Any) -> Tensor:
    """Stacked layers leave their outputs in another order in memory, which `view` might refuse."""
    return x.view(*shape, **named) if named or isinstance(shape[0], torch.dtype) else x.reshape(*shape)


def _stacked_linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """vmap's own gradient comes out transposed. With few rows it is cheaper to transpose those instead."""
    if input.dim() != 2 or weight.dim() != 2 or 2 * len(input) >= weight.shape[1]:
        return functional.linear(input, weight, bias)
    out = torch.mm(weight, input.T).T.contiguous()
    return out if bias is None else out.add_(bias)


_CELLS = {
    "rnn_tanh": recurrence.Cell,
    "rnn_relu": recurrence.ReluCell,
    "gru": recurrence.GruCell,
    "lstm": recurrence.LstmCell,
}
NEEDED_BY_VMAP: Substitutes = {
    functional.embedding: _embedding,
    functional.linear: _stacked_linear,
    Tensor.view: _view,
    **{getattr(torch, f"{name}_cell"): partial(recurrence.one_step, cell) for name, cell in _CELLS.items()},
    **{
        getattr(torch, name): partial(
            recurrence.layer_by_layer, partial(recurrence.one_layer, cell), functional.dropout
        )
        for name, cell in _CELLS.items()
    },
}
CHANNELS_LAST: Substitutes = {
    functional.conv1d: convolution.conv1d,
    functional.conv2d: convolution.conv2d,
    functional.max_pool1d: convolution.max_pool1d,
    functional.avg_pool1d: convolution.avg_pool1d,
    **{
        pool: partial(convolution.per_channel, pool)
        for pool in (functional.max_pool2d, functional.avg_pool2d)
    },
    functional.group_norm: lambda x, *options, **named: functional.group_norm(
        x.contiguous(), *options, **named
    ),
}


def with_own_draws(
    substitutes: Substitutes, random: Iterable[Function], generators: Sequence[np.random.Generator]
) -> Substitutes:
    """Also has the `random` functions draw from the nodes' generators. That slows them, so only them."""

    def drawing(function: Function, *args: Any, **kwargs: Any) -> Any:
        with OwnDraws(generators):
            return function(*args, **kwargs)

    table = dict(substitutes)
    for function in random:
        run = table.get(function, function)
        table[function] = (
            partial(recurrence.layer_by_layer, run, partial(drawing, functional.dropout))
            if function.__name__ in _CELLS
            else partial(drawing, run)
        )
    return table


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    out: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return out


class _OnednnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, error: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (needs_x, needs_weight, needs_bias) = ctx.saved_tensors, ctx.needs_input_grad
        return (
            _product(error, weight.T) if needs_x else None,
            _product(error.T, x.T) if needs_weight else None,
            error.sum(0) if needs_bias else None,
        )


def _onednn_linear(least_products: int, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if (
        input.dim() == weight.dim() == 2
        and len(input) * weight.numel() >= least_products
        and len(input) % 16 == 0  # it compiles for each new shape, so only for those that are likely to recur
        and input.dtype == weight.dtype == torch.float32
        and input.layout == torch.strided
        and not torch.is_autocast_enabled("cpu")
    ):
        out: Tensor = _OnednnLinear.apply(input.contiguous(), weight.contiguous(), bias)  # type: ignore[no-untyped-call]
        return out
    return functional.linear(input, weight, bias)


def onednn(least_products: int) -> Substitutes:
    """For large dense layers. On AMD processors torch's BLAS uses half a vector register, oneDNN all."""
    is_wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return {functional.linear: partial(_onednn_linear, least_products)} if is_wide else {}
