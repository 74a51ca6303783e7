"""One module standing for many nodes' modules: vmap runs its code once, on all their tensors."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch._C import _functorch
from torch._functorch.vmap import vmap_increment_nesting
from torch.nn import functional

from fedlark_core.learning.models.convolution import weight_slopes
from fedlark_core.learning.models.randomness import dropout
from fedlark_core.learning.models.substitutes import (
    CHANNELS_LAST,
    NEEDED_BY_VMAP,
    Function,
    Substitutes,
    substituting,
    with_own_draws,
)
from fedlark_core.learning.models.template import Template
from fedlark_core.learning.models.weights import reals, trainable

Generators = Sequence[np.random.Generator]
_LEAST_NORM = 1e-18  # the square of anything less may round to zero


class _Axis(NamedTuple):
    """One level of vmap. `torch.vmap` takes longer to unpack its arguments than a small model to run."""

    size: int
    level: int

    def hide(self, tensor: Tensor) -> Tensor:
        return _functorch._add_batch_dim(tensor, 0, self.level)

    def show(self, tensor: Tensor) -> Tensor:
        shown: Tensor = _functorch._remove_batch_dim(tensor, self.level, self.size, 0)
        return shown


@contextmanager
def _axis(size: int, randomness: str) -> Iterator[_Axis]:
    with vmap_increment_nesting(size, randomness) as level:
        yield _Axis(size, level)


class Outer(NamedTuple):
    """Each row's gradient in a matrix, as the two vectors whose outer product it is."""

    errors: Tensor
    inputs: Tensor

    @property
    def slopes(self) -> Tensor:
        return (self.errors[..., None] * self.inputs[..., None, :]).flatten(2)

    def norms(self) -> Tensor:
        errors, inputs = (torch.linalg.vector_norm(each, dim=2).clamp_min_(_LEAST_NORM) for each in self)
        return torch.mul(errors, inputs)

    def total(self, factors: Tensor) -> Tensor:
        return torch.bmm((self.errors * factors[..., None]).mT, self.inputs)


class Whole(NamedTuple):
    """Each row's gradient in a parameter, as (nodes, rows, floats)."""

    slopes: Tensor

    def norms(self) -> Tensor:
        norms: Tensor = torch.linalg.vector_norm(self.slopes, dim=2)
        return norms

    def total(self, factors: Tensor) -> Tensor:
        return torch.bmm(factors[:, None], self.slopes)


class Tap(NamedTuple):
    zeros: Tensor
    """Added to a layer's output, so the gradient in them is each row's error there."""
    slopes: Callable[[Tensor], Outer | Whole]
    """From those errors to each row's gradient in the layer's weight."""


class _Tapping:
    """Layers that run all of a node's rows through its one weight, at that weight's first use."""

    def __init__(
        self, parameters: Sequence[Tensor], copies: Sequence[Tensor], zero: Tensor, nodes: _Axis, rows: _Axis
    ) -> None:
        self._parameters, self._zero, self._nodes, self._rows = parameters, zero, nodes, rows
        self._untapped = {id(each): n for n, each in enumerate(copies) if each.dtype == zero.dtype}
        self.taps: dict[int, Tap] = {}

    def linear(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if weight.dim() != 2 or input.numel() != weight.shape[1] or (n := self._take(weight)) is None:
            return functional.linear(input, weight, bias)
        tap = self._tap(n, weight.shape[:1], partial(Outer, inputs=self._shown(input.reshape(-1))))
        return functional.linear(input, self._shared(n)) + (tap if bias is None else tap + bias)

    def convolution(
        self,
        convolve: Function,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Any:
        if groups != 1 or input.dim() != weight.dim() or (n := self._take(weight)) is None:
            return convolve(input, weight, bias, stride, padding, dilation, groups)
        out, inputs = convolve(input, self._shared(n), None, stride, padding, dilation), self._shown(input)
        options = weight.shape[2:], stride, padding, dilation
        out = out + self._tap(n, out.shape, lambda errors: Whole(weight_slopes(errors, inputs, *options)))
        return out if bias is None else out.add_(bias.reshape(-1, *[1] * (weight.dim() - 2)))

    def _take(self, weight: Tensor) -> int | None:
        return None if torch.is_autocast_enabled(weight.device.type) else self._untapped.pop(id(weight), None)

    def _shared(self, n: int) -> Tensor:
        return self._nodes.hide(self._parameters[n].detach())

    def _shown(self, input: Tensor) -> Tensor:
        """A copy, as the module may go on to write to its input."""
        return self._nodes.show(self._rows.show(input.detach())).clone()

    def _tap(self, n: int, shape: Sequence[int], slopes: Callable[[Tensor], Outer | Whole]) -> Tensor:
        self.taps[n] = Tap(self._zero.expand(self._nodes.size, self._rows.size, *shape), slopes)
        return self._rows.hide(self._nodes.hide(self.taps[n].zeros))


class Replicas:
    """Takes `module` over. Nodes share its constants, and bring their own parameters and changing buffers.

    Every tensor that goes in or comes out has the nodes first.
    """

    def __init__(self, template: Template, module: nn.Module) -> None:
        self._template, self._module = template, module.train()
        own = [*trainable(module).values(), *map(module.get_buffer, template.changing_buffers)]
        holders: list[Any] = [
            each for layer in module.modules() for each in (layer._parameters, layer._buffers)
        ]
        self._slots = [
            [(holder, key) for holder in holders for key, held in holder.items() if held is tensor]
            for tensor in own
        ]
        self._is_cpu = own[0].is_cpu
        for layer in module.modules():
            if isinstance(layer, nn.RNNBase):  # it would ask vmap's tensors for their address, on a GPU
                layer.flatten_parameters = lambda: None  # type: ignore[method-assign]

    def outputs(
        self, parameters: Sequence[Tensor], buffers: Sequence[Tensor], x: Tensor, generators: Generators
    ) -> tuple[Tensor, Sequence[Tensor]]:
        """(nodes, rows, outputs), and the buffers as the pass left them."""
        with _axis(len(x), "different") as nodes:
            tensors = [nodes.hide(each) for each in (*parameters, *buffers)]
            out = self._call(tensors, nodes.hide(x), nodes, generators, {})
            after = [nodes.show(holder[key]) for (holder, key), *_ in self._slots[len(parameters) :]]
            return nodes.show(out), after

    def row_by_row(self, parameters: Sequence[Tensor], x: Tensor, generators: Generators) -> "RowPass":
        """A pass in which each row is a batch of its own, so that no row can touch another.

        A node's rows share their random numbers, so that none depends on its place in the batch.
        """
        # Views that repeat the parameters for each row, so that each row has a gradient of its own.
        copies = [
            each.detach()[:, None].expand(-1, x.shape[1], *each.shape[1:]).requires_grad_()
            for each in parameters
        ]
        zero = x.new_zeros((), dtype=torch.float32).requires_grad_()
        with _axis(len(x), "different" if len(x) > 1 else "same") as nodes, _axis(x.shape[1], "same") as rows:
            tensors = [rows.hide(nodes.hide(each)) for each in copies]
            tapping, usual = _Tapping(parameters, tensors, zero, nodes, rows), self._substitutes(nodes)
            layers: Substitutes = {functional.linear: tapping.linear} | {
                function: partial(tapping.convolution, usual.get(function, function))
                for function in (functional.conv1d, functional.conv2d)
            }
            out = self._call(tensors, rows.hide(nodes.hide(x.unsqueeze(2))), nodes, generators, layers)
            return RowPass(nodes.show(rows.show(out)).squeeze(2), copies, tapping.taps)

    def _substitutes(self, nodes: _Axis) -> Substitutes:
        """One node has no others' channels to gain from, and vmap's own rules cost fewer calls."""
        return {**NEEDED_BY_VMAP, **(CHANNELS_LAST if self._is_cpu and nodes.size > 1 else {})}

    def _call(
        self, tensors: Sequence[Tensor], x: Tensor, nodes: _Axis, generators: Generators, more: Substitutes
    ) -> Tensor:
        for slots, tensor in zip(self._slots, tensors, strict=True):
            for holder, key in slots:
                holder[key] = tensor
        substitutes = with_own_draws(self._substitutes(nodes), self._template.random_functions, generators)
        if functional.dropout in self._template.random_functions:
            more = {**more, functional.dropout: partial(dropout, generators, nodes.hide)}
        with substituting({**substitutes, **more}):
            return self._template.call(self._module, x)


class RowPass(NamedTuple):
    """What `Replicas.row_by_row` computed, and the means to differentiate it."""

    outputs: Tensor
    copies: list[Tensor]
    taps: dict[int, Tap]

    def gradients(self, errors: Tensor) -> dict[int, Outer | Whole]:
        """By the number of each parameter in use. Dense layers' stay factored (Goodfellow, 2015)."""
        wanted = [*self.copies, *(tap.zeros for tap in self.taps.values())]
        slopes = torch.autograd.grad(self.outputs, wanted, errors, allow_unused=True)
        tapped = zip(self.taps.items(), slopes[len(self.copies) :], strict=True)
        found = {n: tap.slopes(error) for (n, tap), error in tapped if error is not None}
        for n, slope in enumerate(slopes[: len(self.copies)]):
            if slope is not None:
                flat = reals(slope).reshape(*errors.shape[:2], -1)
                found[n] = Whole(flat + found[n].slopes if n in found else flat)  # It may be used again.
        return found
