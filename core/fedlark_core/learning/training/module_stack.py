"""Any `nn.Module` as a stack of one node, differentiated by autograd."""

import numpy as np
import torch
from torch import Tensor

from fedlark_core.arrays import Float32s
from fedlark_core.learning.models.architecture import Architecture, flatten, trainable
from fedlark_core.learning.models.randomness import seed_dropout
from fedlark_core.learning.objectives import Objective
from fedlark_core.learning.training.batches import Batch

_PASS_ROWS = 4096  # a larger batch takes several passes, which bounds the memory for activations
_PER_ROW_FLOATS = 2**23  # and this bounds the memory for DP-SGD's per-row gradients


class ModuleStack:
    """A `Stack` whose flat weights are the very memory of the module's parameters.

    With no seed, the module stays in evaluation mode.
    """

    def __init__(self, architecture: Architecture, weights: Float32s, seed: int | None, device: str) -> None:
        self._training = seed is not None
        self._module = architecture.module(weights).to(device).train(self._training)
        seed_dropout(self._module, np.random.default_rng(seed).spawn(1)[0])
        self._parameters = trainable(self._module)
        sizes = [parameter.numel() for parameter in self._parameters]
        self.weights = torch.cat([parameter.detach().reshape(-1) for parameter in self._parameters])
        self.gradient = torch.zeros_like(self.weights)
        self._gradients = self.gradient.split_with_sizes(sizes)
        pieces = zip(self._parameters, self.weights.split_with_sizes(sizes), self._gradients, strict=True)
        for parameter, values, gradient in pieces:
            parameter.data = values.view(parameter.shape)
            parameter.grad = gradient.view(parameter.shape)

    def pack(self, by_node: Tensor) -> Tensor:
        return by_node[0].clone()

    def unpack(self, flat: Tensor) -> Tensor:
        return flat[None].clone()

    def vector(self, node: int) -> Float32s:
        return flatten(self._module)

    def backpropagate(self, batch: Batch, objective: Objective, limits: Tensor | None) -> None:
        self.gradient.zero_()
        rows = int(batch.shares.count_nonzero())
        if rows == 0:
            return
        most_rows = _PASS_ROWS if limits is None else max(1, _PER_ROW_FLOATS // len(self.weights))
        passes = -(-rows // most_rows)
        for x, targets, shares in zip(
            batch.x[0, :rows, :-1].clone().tensor_split(passes),
            batch.targets[0, :, :rows].tensor_split(passes, dim=1),
            batch.shares[0, :, :rows].tensor_split(passes, dim=1),
            strict=True,
        ):
            if limits is None:
                self._add_gradient(x, targets, shares, objective)
            else:
                self._add_clipped_gradient(x, targets, shares[0], objective, limits.view(()))

    def _add_gradient(self, x: Tensor, targets: Tensor, shares: Tensor, objective: Objective) -> None:
        training = self._training and len(x) > 1  # BatchNorm can take no statistics from a lone row
        if training != self._module.training:
            self._module.train(training)
        with torch.enable_grad():
            logits = self._module(x)
        logits.backward((objective.gradient(logits.detach().T, targets) * shares).T)

    def _add_clipped_gradient(
        self, x: Tensor, targets: Tensor, shares: Tensor, objective: Objective, limit: Tensor
    ) -> None:
        named = {
            name: value.detach() for name, value in self._module.named_parameters() if value.requires_grad
        }

        def surrogate(parameters: dict[str, Tensor], row: Tensor, target: Tensor) -> Tensor:
            logits: Tensor = torch.func.functional_call(self._module, parameters, row[None]).T
            return (logits * objective.gradient(logits.detach(), target[:, None])).sum()

        # One dropout mask for all rows: no row's gradient may depend on where it stands in the batch.
        by_row = torch.vmap(torch.func.grad(surrogate), (None, 0, 1), randomness="same")(named, x, targets)
        pieces = [piece.reshape(len(x), -1) for piece in by_row.values()]
        norms = torch.stack([piece.norm(dim=1) for piece in pieces]).norm(dim=0)
        factors = torch.minimum(shares, limit / norms)
        if not norms.sum().isfinite():  # A row that overflows counts as zero, or the NaN would betray it.
            factors, pieces = factors.nan_to_num(0), [piece.nan_to_num(0, 0, 0) for piece in pieces]
        for gradient, piece in zip(self._gradients, pieces, strict=True):
            gradient.addmv_(piece.T, factors)
