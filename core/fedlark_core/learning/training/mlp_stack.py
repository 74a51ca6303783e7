"""Many nodes' MLPs trained as one, with the backward pass written out over buffers that are reused.

At these sizes a step's time goes into passes over memory and calls into torch, so both are kept few:
- Activations are (nodes, units, rows) with a last, constant unit, and a bias is its matrix's last column.
- torch's `exp2` is four times as fast as its `selu`. So hidden activations are held multiplied by
  UNIT = log2(e) / SELU_SCALE, and the matrix products absorb the factors. With z in base 2, SELU is then
  max(z, 0) + DEPTH 2^min(z, 0) - DEPTH.
- Alpha dropout sets a unit to SELU's floor, where the slope is zero, so the backward pass needs no mask.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import torch
from torch import Tensor

from fedlark_core.arrays import Float32s
from fedlark_core.learning.models.mlp import LOG2_E, SELU_ALPHA, SELU_SCALE, Mlp
from fedlark_core.learning.objectives import Objective
from fedlark_core.learning.training.batches import DROPOUT_LEVELS, Batch, dropout_of

UNIT = LOG2_E / SELU_SCALE
DEPTH = SELU_ALPHA * LOG2_E
_LEAST_FLIPPED_OUTPUTS = 32
"""Wide layers are stored transposed, which makes their gradient up to 4x faster. Narrow ones get slower."""
_elu_backward = torch.ops.aten.elu_backward.grad_input
_relu_backward = torch.ops.aten.threshold_backward.grad_input


@dataclass(slots=True)
class _Hidden:
    """One hidden layer's buffers, for batches of one width."""

    sums: Tensor  # its pre-activations on the way forward, and their gradient on the way back
    scratch: Tensor
    selu: Tensor
    output: Tensor  # what the next layer reads, constant unit included
    units: Tensor  # `output` without the constant unit; the same memory as `selu` unless dropout follows


class MlpStack:
    """A `Stack` for the student and the softmax model. No operation mixes two nodes."""

    def __init__(self, mlp: Mlp, by_node: Tensor) -> None:
        self._mlp, self._widths, self._nodes = mlp, mlp.widths, len(by_node)
        self._places, self._sources = _layout(mlp.widths, self._nodes, by_node.device)
        self.weights = self.pack(by_node)
        self.gradient = torch.empty_like(self.weights)
        self._matrices = _layers(self.weights, mlp.widths, self._nodes)
        self._transposed = [matrix[:, :, :-1].mT for matrix in self._matrices[1:]]
        self._gradients = [
            (layer, False) if layer.is_contiguous() else (layer.mT, True)
            for layer in _layers(self.gradient, mlp.widths, self._nodes)
        ]
        self.blocks = [layer.view(self._nodes, -1) for layer, _ in self._gradients]
        self._buffers: dict[int, list[_Hidden]] = {}
        self._memory, self._rows = self.weights.new_empty(0), 0
        self._depth = self.weights.new_tensor(DEPTH)
        # Alpha dropout's affine map, which restores the mean and variance (Klambauer et al., 2017).
        dropout = dropout_of(mlp)
        rate = dropout.dropped_levels / DROPOUT_LEVELS if dropout else 0.0
        self._dropout_gain: float = ((1 - rate) * (1 + rate * (SELU_ALPHA * SELU_SCALE) ** 2)) ** -0.5
        self._dropout_floor = self.weights.new_tensor(-self._dropout_gain * DEPTH * (1 - rate))

    def pack(self, by_node: Tensor) -> Tensor:
        return by_node.reshape(-1).index_select(0, self._sources)

    def unpack(self, flat: Tensor) -> Tensor:
        return flat.index_select(0, self._places.view(-1)).view(self._nodes, -1)

    def vector(self, node: int) -> Float32s:
        return self.weights.index_select(0, self._places[node]).cpu().numpy()

    def of(self, nodes: list[int]) -> "MlpStack":
        return MlpStack(self._mlp, self.unpack(self.weights)[nodes])

    def backpropagate(self, parts: Iterable[Batch], objective: Objective, limits: Tensor | None) -> None:
        for part, batch in enumerate(parts):
            hidden, rows = self._hidden(batch), batch.x.mT
            outputs = self._forward(rows, batch.kept, hidden)
            errors = self._backward(objective.gradient(outputs, batch.targets) * batch.shares, batch, hidden)
            inputs, unit = [rows, *(layer.output for layer in hidden)], 1.0
            if limits is not None:
                _clip(errors, inputs, limits)
            for (gradient, flipped), error, below in zip(self._gradients, errors, inputs, strict=True):
                left, right = (below, error) if flipped else (error, below)
                gradient.baddbmm_(left, right.mT, beta=min(part, 1), alpha=1 / unit)
                unit = UNIT

    def _forward(self, below: Tensor, kept: Tensor | None, hidden: list[_Hidden]) -> Tensor:
        unit = 1.0
        for matrix, layer in zip(self._matrices, hidden, strict=False):
            sums, scratch = layer.sums, layer.scratch
            if self._mlp.is_relu:
                torch.clamp_min(sums.baddbmm_(matrix, below, beta=0, alpha=UNIT / unit), 0.0, out=layer.units)
                below, unit = layer.output, UNIT
                continue
            sums.baddbmm_(matrix, below, beta=0, alpha=LOG2_E / unit)
            torch.clamp_max(sums, 0.0, out=scratch).exp2_()
            sums.relu_().add_(scratch, alpha=DEPTH)
            if kept is not None and layer is hidden[-1]:
                sums.mul_(scratch.copy_(kept))
                torch.add(self._dropout_floor, sums, alpha=self._dropout_gain, out=layer.units)
            torch.sub(sums, self._depth, out=layer.selu)
            below, unit = layer.output, UNIT
        return torch.baddbmm(self._depth, self._matrices[-1], below, beta=0, alpha=1 / unit)

    def _backward(self, error: Tensor, batch: Batch, hidden: list[_Hidden]) -> list[Tensor]:
        """The gradient in every layer's pre-activations, first layer first."""
        errors = [error]
        slope = SELU_SCALE * (1.0 if batch.kept is None else self._dropout_gain)
        for transposed, layer in zip(reversed(self._transposed), reversed(hidden), strict=True):
            error = torch.bmm(transposed, error, out=layer.sums)
            if self._mlp.is_relu:
                _relu_backward(error, layer.units, 0, grad_input=error)
            else:  # Multiplies by `slope` where selu > 0, and elsewhere by slope (selu + DEPTH) / log2(e).
                _elu_backward(error, DEPTH / slope, slope, slope / LOG2_E, True, layer.selu, grad_input=error)
            errors.append(error)
            slope = SELU_SCALE
        return errors[::-1]

    def _hidden(self, batch: Batch) -> list[_Hidden]:
        """Batches of all widths share one memory, which so stays in the cache."""
        rows, widths = batch.x.shape[1], self._widths[1:-1]
        if rows not in self._buffers:
            heights = [max(widths, default=0), *widths, *(width + 1 for width in widths)]
            if len(self._memory) < (floats := self._nodes * sum(heights) * rows):
                self._memory, self._buffers = self.weights.new_empty(floats), {}
            spare, *pieces = self._memory[:floats].split_with_sizes(
                [self._nodes * each * rows for each in heights]
            )
            hidden = []
            for width, sums, output in zip(widths, pieces, pieces[len(widths) :], strict=False):
                sums, output = sums.view(self._nodes, width, rows), output.view(self._nodes, -1, rows)
                scratch, units = spare[: sums.numel()].view_as(sums), output[:, :-1]
                hidden.append(_Hidden(sums, scratch, units, output, units))
            if batch.kept is not None:
                hidden[-1].selu = hidden[-1].scratch
            self._buffers[rows] = hidden
        if rows != self._rows:
            self._rows = rows
            for layer in self._buffers[rows]:
                layer.output[:, -1].fill_(UNIT)
        return self._buffers[rows]


def _clip(errors: list[Tensor], inputs: list[Tensor], limits: Tensor) -> None:
    """A row's gradient in a layer is the outer product of its error and input, so norms multiply."""
    squares = _squared_norms(errors[0]).mul_(_squared_norms(inputs[0]))
    for error, below in zip(errors[1:], inputs[1:], strict=True):
        squares.addcmul_(_squared_norms(error), _squared_norms(below), value=UNIT**-2)
    factors = limits / torch.maximum(squares.sqrt_(), limits)
    if not squares.sum().isfinite():
        inputs[0] = inputs[0].clone()  # the batch may be used again
        for tensor in (factors, *errors, *inputs):
            tensor.nan_to_num_(0, 0, 0)
    for error in errors:
        error.mul_(factors)


def _squared_norms(columns: Tensor) -> Tensor:
    return (columns * columns).sum(1, keepdim=True)


def _layers(flat: Tensor, widths: tuple[int, ...], nodes: int) -> list[Tensor]:
    """A (nodes, outputs, inputs + 1) view for each layer. Batched products need each to be contiguous."""
    pieces = flat.split_with_sizes([nodes * outputs * (inputs + 1) for inputs, outputs in pairwise(widths)])
    return [
        piece.view(nodes, -1, outputs).mT
        if outputs >= _LEAST_FLIPPED_OUTPUTS
        else piece.view(nodes, outputs, -1)
        for piece, outputs in zip(pieces, widths[1:], strict=True)
    ]


@lru_cache(maxsize=32)
def _layout(widths: tuple[int, ...], nodes: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Where in the stack each node's each parameter is, and the inverse of that."""
    order = torch.arange(nodes * sum((inputs + 1) * outputs for inputs, outputs in pairwise(widths)))
    layers = _layers(order, widths, nodes)
    places = torch.cat(
        [part for layer in layers for part in (layer[:, :, :-1].flatten(1), layer[:, :, -1])], 1
    )
    sources = torch.empty_like(order).index_copy_(0, places.view(-1), order)
    return places.int().to(device), sources.int().to(device)
