"""One module standing for many nodes' modules: vmap runs its code once, on all their tensors."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch._C import _functorch
from torch._functorch.vmap import vmap_increment_nesting
from torch.nn import functional

from fedlark_core.learning.models.randomness import dropout
from fedlark_core.learning.models.substitutes import (
    CHANNELS_LAST,
    NEEDED_BY_VMAP,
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
        self._substitutes = {**NEEDED_BY_VMAP, **(CHANNELS_LAST if own[0].is_cpu else {})}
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
        taps = {
            n: x.new_zeros((), dtype=each.dtype).expand(each.shape[:3]).requires_grad_()
            for n, each in enumerate(copies)
            if each.dim() == 4 and not each.is_complex()
        }
        shared = {n: parameters[n].detach() for n in taps}

        def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
            """The gradient in a tap, which is a zero added to the output, is that row's error."""
            n = untapped.pop(id(weight), None)
            if n is None or input.numel() != weight.shape[1] or torch.is_autocast_enabled(x.device.type):
                return functional.linear(input, weight, bias)
            inputs[n], tap = input.detach().reshape(-1), rows.hide(nodes.hide(taps[n]))
            return functional.linear(input, nodes.hide(shared[n])) + (tap if bias is None else tap + bias)

        with _axis(len(x), "different" if len(x) > 1 else "same") as nodes, _axis(x.shape[1], "same") as rows:
            tensors = [rows.hide(nodes.hide(each)) for each in copies]
            untapped, inputs = {id(tensors[n]): n for n in taps}, dict[int, Tensor]()
            out = self._call(
                tensors, rows.hide(nodes.hide(x.unsqueeze(2))), nodes, generators, {functional.linear: linear}
            )
            out, inputs = (
                nodes.show(rows.show(out)),
                {n: nodes.show(rows.show(each)) for n, each in inputs.items()},
            )
        return RowPass(out.squeeze(2), copies, {n: taps[n] for n in inputs}, inputs)

    def _call(
        self, tensors: Sequence[Tensor], x: Tensor, nodes: _Axis, generators: Generators, more: Substitutes
    ) -> Tensor:
        for slots, tensor in zip(self._slots, tensors, strict=True):
            for holder, key in slots:
                holder[key] = tensor
        substitutes = with_own_draws(self._substitutes, self._template.random_functions, generators)
        if functional.dropout in self._template.random_functions:
            more = {**more, functional.dropout: partial(dropout, generators, nodes.hide)}
        with substituting({**substitutes, **more}):
            return self._template.call(self._module, x)


class RowPass(NamedTuple):
    """What `Replicas.row_by_row` computed, and the means to differentiate it."""

    outputs: Tensor
    copies: list[Tensor]
    taps: dict[int, Tensor]
    inputs: dict[int, Tensor]

    def gradients(self, errors: Tensor) -> dict[int, Outer | Whole]:
        """By the number of each parameter in use. Dense layers' stay factored (Goodfellow, 2015)."""
        slopes = torch.autograd.grad(
            self.outputs, [*self.copies, *self.taps.values()], errors, allow_unused=True
        )
        tapped = zip(self.taps, slopes[len(self.copies) :], strict=True)
        outers = {n: Outer(error, self.inputs[n]) for n, error in tapped if error is not None}
        found: dict[int, Outer | Whole] = dict(outers)
        for n, slope in enumerate(slopes[: len(self.copies)]):
            if slope is not None:
                if n in outers:  # the matrix was used again
                    slope = slope + outers[n].errors[..., None] * outers[n].inputs[..., None, :]
                found[n] = Whole(reals(slope).reshape(*errors.shape[:2], -1))
        return found
