"""torch's RNN, GRU and LSTM for many nodes at once, which vmap cannot do with torch's own kernels.

The equations are those of `torch.nn`. The backward pass is written out, as autograd over the same steps
takes twice as long. Tensors are (nodes, units, rows), so that each gate is one run of memory a node.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

_through_sigmoid = torch.ops.aten.sigmoid_backward.grad_input
_through_tanh = torch.ops.aten.tanh_backward.grad_input


class Cell:
    """One time step, here Elman's with tanh. It keeps what its backward pass needs, which uses that up."""

    def forward(
        self, of_input: Tensor, of_hidden: Tensor, hidden: Tensor, memory: Tensor, out: Tensor
    ) -> Tensor:
        """From the weighted input and state, writes the next hidden state and gives the next memory."""
        self.hidden = out.copy_(_tanh_(of_input.add_(of_hidden)))
        return memory

    def backward(self, by_hidden: Tensor, by_memory: Tensor) -> "Errors":
        error = _through_tanh(by_hidden, self.hidden, grad_input=by_hidden)
        return Errors(error, error, None, by_memory)


class Errors(NamedTuple):
    """The gradient in what a cell was given."""

    of_input: Tensor
    of_hidden: Tensor
    hidden: Tensor | None
    """By the path that passes no weights."""
    memory: Tensor


class ReluCell(Cell):
    def forward(
        self, of_input: Tensor, of_hidden: Tensor, hidden: Tensor, memory: Tensor, out: Tensor
    ) -> Tensor:
        self.hidden = torch.add(of_input, of_hidden, out=out).relu_()
        return memory

    def backward(self, by_hidden: Tensor, by_memory: Tensor) -> Errors:
        error = by_hidden * (self.hidden > 0)
        return Errors(error, error, None, by_memory)


class GruCell(Cell):
    def forward(
        self, of_input: Tensor, of_hidden: Tensor, hidden: Tensor, memory: Tensor, out: Tensor
    ) -> Tensor:
        width = hidden.shape[1]
        self.of_input, self.of_hidden, self.hidden = of_input, of_hidden, hidden
        self.gates, self.new = of_input.split_with_sizes([2 * width, width], 1)
        self.hidden_gates, self.recalled = of_hidden.split_with_sizes([2 * width, width], 1)
        self.reset, self.update = self.gates.add_(self.hidden_gates).sigmoid_().chunk(2, 1)
        torch.lerp(_tanh_(self.new.addcmul_(self.reset, self.recalled)), hidden, self.update, out=out)
        return memory

    def backward(self, by_hidden: Tensor, by_memory: Tensor) -> Errors:
        by_reset, by_update = self.hidden_gates.chunk(2, 1)
        torch.sub(self.hidden, self.new, out=by_update).mul_(by_hidden)
        kept = by_hidden * self.update
        by_new = _through_tanh(by_hidden.sub_(kept), self.new, grad_input=self.new)
        torch.mul(by_new, self.recalled, out=by_reset)
        torch.mul(by_new, self.reset, out=self.recalled)
        self.gates.copy_(_through_sigmoid(self.hidden_gates, self.gates, grad_input=self.hidden_gates))
        return Errors(self.of_input, self.of_hidden, kept, by_memory)


class LstmCell(Cell):
    def forward(
        self, of_input: Tensor, of_hidden: Tensor, hidden: Tensor, memory: Tensor, out: Tensor
    ) -> Tensor:
        self.gates, self.memory = of_input.add_(of_hidden), memory
        self.admit, self.forget, new, self.emit = self.gates.chunk(4, 1)
        self.new = _tanh_(new.clone())
        self.gates.sigmoid_()
        memory = (self.forget * memory).addcmul_(self.admit, self.new)
        self.squashed = _tanh_(memory.clone())
        torch.mul(self.emit, self.squashed, out=out)
        return memory

    def backward(self, by_hidden: Tensor, by_memory: Tensor) -> Errors:
        error = torch.empty_like(self.gates)
        by_admit, by_forget, by_new, by_emit = error.chunk(4, 1)
        torch.mul(by_hidden, self.squashed, out=by_emit)
        by_memory = _through_tanh(by_hidden.mul_(self.emit), self.squashed, grad_input=by_hidden).add_(
            by_memory
        )
        torch.mul(by_memory, self.new, out=by_admit)
        torch.mul(by_memory, self.memory, out=by_forget)
        _through_sigmoid(error, self.gates, grad_input=error)
        _through_tanh(by_memory * self.admit, self.new, grad_input=by_new)
        return Errors(error, error, None, by_memory.mul_(self.forget))


def _tanh_(x: Tensor) -> Tensor:
    if not x.is_cpu:
        return x.tanh_()
    values = x.numpy()
    np.tanh(values, out=values)  # torch's own is ten times slower on AMD processors
    return x


class _Scan:
    """One layer in one direction. Every tensor has the same leading axes, which vmap put there.

    Under DP-SGD the last of them is the rows', along which the weights only repeat. Those rows are then
    multiplied together, and yet each gets a gradient of its own.
    """

    def __init__(self, cell: type[Cell]) -> None:
        self._cell = cell

    def forward(self, x: Tensor, hidden: Tensor, memory: Tensor, *weights: Tensor) -> tuple[Tensor, Tensor]:
        """From (..., steps, rows, inputs) to the hidden state at every step, and the last memory."""
        self._leading, (steps, self._rows, inputs), width = x.shape[:-3], x.shape[-3:], hidden.shape[-1]
        shared = bool(self._leading) and not any(each.stride(len(self._leading) - 1) for each in weights)
        self._sharing = self._leading[-1] if shared else 1
        self._of_input, self._of_hidden = (
            torch.cat([self._once(matrix, 2), self._once(bias, 1)[..., None]], 2)
            for matrix, bias in zip(weights[:2], weights[2:], strict=True)
        )
        nodes, rows = len(self._of_input), self._sharing * self._rows
        self._inputs, self._states = (
            x.new_empty(steps, nodes, inputs + 1, rows),
            x.new_empty(steps + 1, nodes, width + 1, rows),
        )
        self._inputs[:, :, -1] = self._states[:, :, -1] = 1  # so that a bias is one more weight
        self._inputs[:, :, :-1] = self._inward(x)
        states = self._states[:, :, :-1].unbind()
        states[0].copy_(self._inward(hidden.unsqueeze(-3))[0])
        memory = self._inward(memory.unsqueeze(-3))[0].contiguous()
        self._cells = [self._cell() for _ in range(steps)]
        for step, (cell, given, state) in enumerate(
            zip(self._cells, self._inputs, self._states, strict=False)
        ):
            weighted = torch.bmm(self._of_input, given), torch.bmm(self._of_hidden, state)
            memory = cell.forward(*weighted, states[step], memory, states[step + 1])
        return self._outward(self._states[1:, :, :-1]), self._outward(memory[None]).squeeze(-3).clone()

    def backward(self, by_states: Tensor, by_memory: Tensor, needs_x: bool) -> tuple[Tensor | None, ...]:
        by_memory = self._inward(by_memory.unsqueeze(-3))[0].contiguous()
        by_hidden, errors = torch.zeros_like(by_memory), []
        recurrent = self._of_hidden[:, :, :-1].mT
        for by_state in reversed(self._inward(by_states).unbind()):
            error = self._cells.pop().backward(by_hidden.add_(by_state), by_memory)
            errors.append(error)
            by_memory = error.memory
            by_hidden = (
                torch.bmm(recurrent, error.of_hidden)
                if error.hidden is None
                else error.hidden.baddbmm_(recurrent, error.of_hidden)
            )
        errors.reverse()
        by_x = None
        if needs_x:
            incoming = self._of_input[:, :, :-1].mT
            by_x = self._outward(torch.stack([torch.bmm(incoming, error.of_input) for error in errors]))
        (by_input_matrix, by_input_bias), (by_hidden_matrix, by_hidden_bias) = (
            self._weight_gradients([error.of_input for error in errors], self._inputs),
            self._weight_gradients([error.of_hidden for error in errors], self._states[:-1]),
        )
        by_start = (self._outward(each[None]).squeeze(-3) for each in (by_hidden, by_memory))
        return by_x, *by_start, by_input_matrix, by_hidden_matrix, by_input_bias, by_hidden_bias

    def _weight_gradients(self, errors: list[Tensor], inputs: Tensor) -> tuple[Tensor, Tensor]:
        """In a matrix and its bias. A product is quickest when its last axis is long."""
        if self._sharing == 1:
            total = torch.bmm(inputs[0], errors[0].mT)
            for given, error in zip(inputs[1:], errors[1:], strict=True):
                total.baddbmm_(given, error.mT)
            total = total.view(*self._leading, *total.shape[1:]).mT
            return total[..., :-1], total[..., -1]
        by_row = torch.stack([error.mT for error in errors], 2).view(*self._leading, -1, errors[0].shape[1])
        given = inputs[:, :, :-1].permute(1, 3, 0, 2).reshape(*by_row.shape[:-1], -1).contiguous()
        return by_row.mT @ given if given.shape[-1] >= 16 else (given.mT @ by_row).mT, by_row.sum(-2)

    def _once(self, weight: Tensor, axes: int) -> Tensor:
        """With one leading axis, the nodes'."""
        return weight.reshape(-1, self._sharing, *weight.shape[-axes:])[:, 0]

    def _inward(self, tensor: Tensor) -> Tensor:
        """From (..., steps, rows, units) to (steps, nodes, units, rows)."""
        return tensor.reshape(-1, self._sharing, *tensor.shape[-3:]).permute(2, 0, 4, 1, 3).flatten(3)

    def _outward(self, tensor: Tensor) -> Tensor:
        by_node = torch.unflatten(tensor, 3, (self._sharing, self._rows)).permute(1, 3, 0, 4, 2)
        return by_node.reshape(*self._leading, *by_node.shape[2:])


class _Scanned(torch.autograd.Function):
    @staticmethod
    def forward(scan: _Scan, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        return scan.forward(*(tensor.detach() for tensor in tensors))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.scan = inputs[0]

    @staticmethod
    def backward(ctx: Any, by_states: Tensor, by_memory: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.scan.backward(by_states, by_memory, ctx.needs_input_grad[1])

    @staticmethod
    def vmap(info: Any, axes: Any, scan: _Scan, *tensors: Tensor) -> Any:
        leading = (leading_axis(*pair, info.batch_size) for pair in zip(tensors, axes[1:], strict=True))
        return _Scanned.apply(scan, *leading), (0, 0)  # type: ignore[no-untyped-call]


def leading_axis(tensor: Tensor, axis: int | None, size: int) -> Tensor:
    """With vmap's axis first, whether the tensor had one or not."""
    return tensor.expand(size, *tensor.shape) if axis is None else tensor.movedim(axis, 0)


def _scan(
    cell: type[Cell], x: Tensor, states: Sequence[Tensor], weights: Sequence[Tensor | None]
) -> list[Tensor]:
    given = [weight for weight in weights if weight is not None]
    if len(given) == 2:
        given += [torch.zeros(len(given[0]), device=x.device)] * 2
    return list(_Scanned.apply(_Scan(cell), x, states[0], states[-1], *given))  # type: ignore[no-untyped-call]


def one_step(cell: type[Cell], x: Tensor, state: Any, *weights: Tensor | None) -> Any:
    """In place of `torch.gru_cell` and its like."""
    is_lstm = cell is LstmCell
    hidden, memory = _scan(cell, x[None], state if is_lstm else [state], weights)
    return (hidden[0], memory) if is_lstm else hidden[0]


def one_layer(cell: type[Cell], x: Tensor, state: Any, weights: list[Tensor], *_: Any) -> tuple[Tensor, ...]:
    """In place of `torch.gru` and its like, for one layer in one or both directions, with steps first."""
    states, outputs, finals = state if cell is LstmCell else [state], [], []
    count = len(weights) // len(states[0])
    for backwards in range(len(states[0])):
        own = [each[backwards] for each in states], weights[backwards * count : (backwards + 1) * count]
        hidden, memory = _scan(cell, x.flip(0) if backwards else x, *own)
        outputs.append(hidden.flip(0) if backwards else hidden)
        finals.append((hidden[-1], memory)[: len(states)])
    return torch.cat(outputs, 2) if backwards else outputs[0], *map(torch.stack, zip(*finals, strict=True))


def layer_by_layer(
    run: Callable[..., tuple[Tensor, ...]],
    dropout: Callable[..., Tensor],
    x: Tensor,
    state: Any,
    weights: list[Tensor],
    *options: Any,
) -> tuple[Tensor, ...]:
    """In place of `torch.gru` and its like: `run` takes one layer at a time, with `dropout` between them."""
    if not isinstance(options[0], bool):  # packed sequences, whose arguments come in another order
        return run(x, state, weights, *options)
    biased, depth, rate, training, bidirectional, batch_first = options
    x, count, finals = x.transpose(0, 1) if batch_first else x, len(weights) // depth, []
    for layer in range(depth):
        if layer and rate:
            x = dropout(x, rate, training)
        own = state.chunk(depth)[layer] if torch.is_tensor(state) else [s.chunk(depth)[layer] for s in state]
        matrices = weights[layer * count : (layer + 1) * count]
        x, *final = run(x, own, matrices, biased, 1, 0.0, training, bidirectional, False)
        finals.append(final)
    return x.transpose(0, 1) if batch_first else x, *map(torch.cat, zip(*finals, strict=True))
