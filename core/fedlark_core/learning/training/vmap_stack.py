"""Many nodes' modules trained as one by vmap, with or without DP-SGD."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedlark_core.arrays import Float32s
from fedlark_core.learning.models.architecture import Architecture
from fedlark_core.learning.models.randomness import seeded_torch
from fedlark_core.learning.models.replicas import Generators, Replicas
from fedlark_core.learning.models.weights import reals, shaped_like
from fedlark_core.learning.objectives import Objective
from fedlark_core.learning.training.batches import PASS_ROWS, Batch
from fedlark_core.learning.training.module_stack import Member, ModuleStack, SeparateStack, passes

_PER_ROW_FLOATS = 2**23  # bounds the memory for one node's per-row gradients


class VmapStack(ModuleStack):
    """Its nodes have the same constants. Fewer than `least_nodes` are quicker one at a time."""

    def __init__(
        self, architecture: Architecture, members: Sequence[Member], device: str, least_nodes: int
    ) -> None:
        super().__init__(architecture, members, device)
        template, self._least_nodes = self._template, least_nodes
        self._replicas = Replicas(template, architecture.module(members[0].weights).to(device))
        self._places = [template.layout.places[name] for name in template.changing_buffers]
        self._buffers: Sequence[Tensor] = [
            shaped_like(
                template.module.get_buffer(name),
                torch.from_numpy(np.array([each.weights[place] for each in members])),
            ).to(device)
            for name, place in zip(template.changing_buffers, self._places, strict=True)
        ]

    def vector(self, node: int) -> Float32s:
        weights = self._members[node].weights.astype(np.float32)
        parameters = torch.cat([reals(each[node]).view(-1) for each in self._parameters])
        weights[: len(parameters)] = parameters.cpu().numpy()
        for place, buffer in zip(self._places, self._buffers, strict=True):
            weights[place] = reals(buffer[node]).reshape(-1).float().cpu().numpy()
        return weights

    def of(self, nodes: list[int]) -> ModuleStack:
        if len(nodes) < self._least_nodes:
            members = [self._members[node]._replace(weights=self.vector(node)) for node in nodes]
            return SeparateStack(self._architecture, members, self._device)
        stack = copy.copy(self)
        stack._members = [self._members[node] for node in nodes]
        stack._buffers = [buffer[nodes] for buffer in self._buffers]
        stack._hold(self.unpack(self.weights)[nodes])
        return stack

    def _add_gradient(self, batch: Batch, objective: Objective) -> None:
        rows = self._rows_to_run(batch)
        by_rows = defaultdict(list)
        for node, count in enumerate([max(rows)] * len(rows) if self._template.takes_padding else rows):
            by_rows[count].append(node)
        for count, nodes in by_rows.items():
            for own in passes(count, PASS_ROWS):
                self._add_pass(batch, objective, nodes, own)

    def _add_pass(self, batch: Batch, objective: Objective, nodes: list[int], rows: slice) -> None:
        is_all = len(nodes) == len(self._members)
        some: Any = slice(None) if is_all else torch.tensor(nodes, device=self._device)
        parameters = [(each if is_all else each[some]).detach().requires_grad_() for each in self._parameters]
        with torch.enable_grad(), self._template.failing("in training"):
            buffers, x = [each[some].clone() for each in self._buffers], batch.x[some, rows].clone()
            out, after = self._replicas.outputs(parameters, buffers, x, self._generators(nodes))
        errors = (
            objective.gradient(out.detach().mT, batch.targets[some, :, rows]) * batch.shares[some, :, rows]
        )
        with self._template.failing("in training"):
            slopes = torch.autograd.grad(out, parameters, errors.mT, allow_unused=True)
        for gradient, slope in zip(self._gradients, slopes, strict=True):
            if slope is not None:
                gradient.add_(slope) if is_all else gradient.index_add_(0, some, slope)
        for buffer, values in zip(self._buffers, after, strict=True):
            buffer[some] = values.detach()

    def _generators(self, nodes: Iterable[int]) -> Generators:
        return [generator for node in nodes if (generator := self._members[node].generator)]


class PrivateStack(VmapStack):
    """Clips each row's gradient. Nothing but the parameters ever changes."""

    def backpropagate(self, parts: Iterable[Batch], objective: Objective, limits: Tensor | None) -> None:
        assert limits is not None
        self.gradient.zero_()
        template, generators = self._template, self._generators(range(len(self._members)))
        # Every pass of a step draws the same numbers, and even an empty batch takes one pass. Otherwise
        # one more row could change the dropout masks of the others.
        seed = int(generators[0].integers(2**63)) if template.borrows_generator else None
        states = [(each.bit_generator, each.bit_generator.state) for each in generators if template.is_random]
        most_rows = min(max(_PER_ROW_FLOATS // self._architecture.parameter_count, 1), PASS_ROWS)
        for part in parts:
            for rows in passes(max(*part.rows, 1), most_rows):
                for generator, state in states:
                    generator.state = state
                with nullcontext() if seed is None else seeded_torch(seed, self._device):
                    self._add_clipped(part, objective, rows, limits[:, 0], generators)

    def _add_clipped(
        self, batch: Batch, objective: Objective, rows: slice, limits: Tensor, generators: Generators
    ) -> None:
        with torch.enable_grad(), self._template.failing("in training"):
            made = self._replicas.row_by_row(self._parameters, batch.x[:, rows].clone(), generators)
        errors = objective.gradient(made.outputs.detach().mT, batch.targets[:, :, rows])
        with self._template.failing("in training"):
            by_row = made.gradients(errors.mT)
        norms = torch.linalg.vector_norm(torch.stack([each.norms() for each in by_row.values()], 2), dim=2)
        factors = torch.minimum(batch.shares[:, 0, rows], limits / norms)
        if not norms.sum().isfinite():
            factors = factors.nan_to_num(0)
            by_row = {
                n: type(each)(*(part.nan_to_num(0, 0, 0) for part in each)) for n, each in by_row.items()
            }
        for n, each in by_row.items():
            self.blocks[n].add_(each.total(factors).flatten(1))
