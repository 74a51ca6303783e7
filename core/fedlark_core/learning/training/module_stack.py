"""Stacks of any `nn.Module`, differentiated by autograd: their memory, and training one node at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedlark_core.arrays import Float32s
from fedlark_core.learning.models.architecture import Architecture
from fedlark_core.learning.models.trials import is_identical
from fedlark_core.learning.models.weights import carried, reals, trainable
from fedlark_core.learning.objectives import Objective
from fedlark_core.learning.training.batches import PASS_ROWS, Batch

_ALIGNMENT = 16  # floats in a cache line


class Member(NamedTuple):
    """One node of a stack."""

    weights: Float32s
    generator: np.random.Generator | None
    """With none, the module stays in evaluation mode."""


class ModuleStack(ABC):
    """A `Stack` that holds each parameter as one (nodes, *shape) block."""

    def __init__(self, architecture: Architecture, members: Sequence[Member], device: str) -> None:
        self._architecture, self._template, self._device = architecture, architecture.template, device
        self._like = list(trainable(self._template.module).values())
        self._sizes = [reals(tensor).numel() for tensor in self._like]
        self._members = list(members)
        count = architecture.parameter_count
        self._hold(
            torch.from_numpy(np.array([each.weights[:count] for each in members], np.float32)).to(device)
        )

    def _hold(self, by_node: Tensor) -> None:
        self.weights = self.pack(by_node)
        self.gradient = torch.zeros_like(self.weights)
        self.blocks = self._blocks(self.gradient, len(by_node))
        self._parameters, self._gradients = (
            [
                torch.view_as_complex(block.view(-1, *like.shape, 2))
                if like.is_complex()
                else block.view(len(block), *like.shape)
                for block, like in zip(blocks, self._like, strict=True)
            ]
            for blocks in (self._blocks(self.weights, len(by_node)), self.blocks)
        )

    def pack(self, by_node: Tensor) -> Tensor:
        flat = by_node.new_zeros(sum(self._spans(len(by_node))))
        for block, piece in zip(
            self._blocks(flat, len(by_node)), by_node.split_with_sizes(self._sizes, 1), strict=True
        ):
            block.copy_(piece)
        return flat

    def unpack(self, flat: Tensor) -> Tensor:
        return torch.cat(self._blocks(flat, len(self._members)), 1)

    def backpropagate(self, parts: Iterable[Batch], objective: Objective, limits: Tensor | None) -> None:
        self.gradient.zero_()
        for part in parts:
            self._add_gradient(part, objective)

    @abstractmethod
    def vector(self, node: int) -> Float32s: ...

    @abstractmethod
    def of(self, nodes: list[int]) -> "ModuleStack": ...

    @abstractmethod
    def _add_gradient(self, batch: Batch, objective: Objective) -> None: ...

    def _rows_to_run(self, batch: Batch) -> list[int]:
        """For each node. Random numbers go by position, so padding must not depend on the other nodes."""
        if self._members[0].generator and self._template.is_random and self._template.takes_padding:
            return [batch.x.shape[1]] * len(batch.rows)
        return batch.rows

    def _spans(self, nodes: int) -> list[int]:
        return [-(-nodes * size // _ALIGNMENT) * _ALIGNMENT for size in self._sizes]

    def _blocks(self, flat: Tensor, nodes: int) -> list[Tensor]:
        spans = flat.split_with_sizes(self._spans(nodes))
        return [span[: nodes * size].view(nodes, size) for span, size in zip(spans, self._sizes, strict=True)]


class SeparateStack(ModuleStack):
    """Each node has an ordinary module, whose parameters are the very memory of the stack."""

    def __init__(self, architecture: Architecture, members: Sequence[Member], device: str) -> None:
        super().__init__(architecture, members, device)
        self._modules = [
            architecture.module(each.weights).to(device).train(bool(each.generator)) for each in members
        ]
        self._runs = [
            self._template.alone(module, each.generator)
            for module, each in zip(self._modules, members, strict=True)
        ]
        for node, module in enumerate(self._modules):
            own = zip(trainable(module).values(), self._parameters, self._gradients, strict=True)
            for parameter, values, gradient in own:
                parameter.data, parameter.grad = values[node], gradient[node]

    def vector(self, node: int) -> Float32s:
        layout, module = self._template.layout, self._modules[node]
        for name, constant in layout.pinned.items():
            if (
                not is_identical(carried(module)[name].cpu(), constant)
                and not self._members[node].weights[layout.places[name]].any()
            ):
                raise self._template.fault(f"changed its buffer {name!r}, whose values float32 cannot carry")
        return layout.vector(module)

    def of(self, nodes: list[int]) -> "ModuleStack":
        members = [self._members[node]._replace(weights=self.vector(node)) for node in nodes]
        return SeparateStack(self._architecture, members, self._device)

    def _add_gradient(self, batch: Batch, objective: Objective) -> None:
        for node, rows in enumerate(self._rows_to_run(batch)):
            for own in passes(rows, PASS_ROWS):
                with torch.enable_grad(), self._template.failing("in training"):
                    out = self._runs[node](batch.x[node, own].clone())
                if out.requires_grad:
                    errors = objective.gradient(out.detach().T, batch.targets[node, :, own])
                    with self._template.failing("in training"):
                        torch.autograd.backward(out, (errors * batch.shares[node, :, own]).T)


def passes(rows: int, most_rows: int) -> Iterator[slice]:
    """Of like size."""
    count = -(-rows // most_rows)
    return (slice(rows * n // count, rows * (n + 1) // count) for n in range(count))
