"""Whether a module's nodes can train as one stack, and what that would cost.

Nothing is assumed about a module. vmap runs it for two nodes with different weights, and must give the
gradients and buffers that plain torch gives for each.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from fedlark_core.learning.models.replicas import Replicas
from fedlark_core.learning.models.template import TRIAL_ROWS, Template
from fedlark_core.learning.models.trials import Meter, agree, cause_of, has_hooks, is_scripted, trial
from fedlark_core.learning.models.weights import reals, trainable


class Cost(NamedTuple):
    """Of one training step, forwards and backwards."""

    operations: int
    """Calls into torch."""
    row_floats: int
    """What they allocate for each row of each node."""


class Costs(NamedTuple):
    lone: Cost
    stacked: Cost


def stack_costs(template: Template, private: bool, device: str) -> Costs | None:
    """None if the nodes must train one at a time."""
    module = template.module
    if template.hidden_state or template.borrows_generator or template.uses_python_generator:
        return None
    if is_scripted(module) or has_hooks(module):
        return None
    try:
        with trial(device=device):
            return _Trial(template, 2, device).costs(private)
    except Exception:  # whatever vmap cannot take
        return None


def privacy_fault(template: Template) -> str | None:
    """Why clipping each row's gradient would not bound that row's influence, or cannot be done."""
    for name, layer in template.module.named_modules():
        if isinstance(layer, _BatchNorm):
            return f"its BatchNorm layer {name!r} mixes rows; use GroupNorm or LayerNorm"
    if template.changing_buffers:
        return f"its buffer {template.changing_buffers[0]!r} changes in training, with no noise added"
    if template.hidden_state:
        return f"it changes {template.hidden_state[0]!r} as it runs, which could carry a row into later steps"
    if is_scripted(template.module):
        return "TorchScript gives no gradient for each row; use the module that it was made from"
    if has_hooks(template.module):
        return "it has a hook on a parameter's gradient, which would be skipped"
    return _row_by_row_fault(template)


def _row_by_row_fault(template: Template) -> str | None:
    with trial():
        attempt = _Trial(template, 1, "cpu")
        try:
            found = attempt.by_row(TRIAL_ROWS)
        except Exception as error:
            return f"torch.vmap cannot take it row by row ({cause_of(error)})"
        if template.uses_python_generator:  # no two passes can be compared
            return None
        if template.mixes_rows:
            return "one row's outputs depend on the other rows of its batch"
        if (
            template.is_random
            or not found.isfinite().all()
            or agree(found, attempt.plain(TRIAL_ROWS), roughly=True)
        ):
            return None
    return "row by row, it does not give the gradient that it gives for a batch"


class _Trial:
    """One step for a few nodes, in each way. A result is (nodes, floats): the gradient, then buffers."""

    def __init__(self, template: Template, nodes: int, device: str) -> None:
        self._template, self._device = template, device
        self._modules = [_jittered(template.copy()).to(device).train() for _ in range(nodes)]
        self._x = torch.stack([template.trial_rows(seed=node) for node in range(nodes)]).to(device)
        self._replicas = Replicas(template, template.copy().to(device))
        by_node = [trainable(module).values() for module in self._modules]
        self._parameters = [
            torch.stack(each).detach().requires_grad_() for each in zip(*by_node, strict=True)
        ]
        self._buffers = [
            torch.stack([module.get_buffer(name) for module in self._modules])
            for name in template.changing_buffers
        ]

    def costs(self, private: bool) -> Costs | None:
        stacked, found = _metered(self.by_row if private else self.together)
        lone, expected = _metered(self.each_by_row if private else self.plain)
        return (
            Costs(lone._replace(operations=lone.operations // 2), stacked) if agree(found, expected) else None
        )

    def plain(self, rows: int) -> Tensor:
        results = []
        for module, x, generator in zip(self._modules, self._x, self._generators(), strict=True):
            gradient = self._template.gradient(module, x[:rows], generator)
            buffers = [module.get_buffer(name) for name in self._template.changing_buffers]
            results.append(_joined([each[None] for each in (gradient, *buffers)]))
        return torch.cat(results)

    def each_by_row(self, rows: int) -> Tensor:
        return torch.cat([self.by_row(rows, [node]) for node in range(len(self._x))])

    def together(self, rows: int) -> Tensor:
        buffers = [each.clone() for each in self._buffers]
        out, after = self._replicas.outputs(
            self._parameters, buffers, self._x[:, :rows].clone(), self._generators()
        )
        slopes = torch.autograd.grad(out, self._parameters, self._errors(out), materialize_grads=True)
        return _joined([*slopes, *after])

    def by_row(self, rows: int, nodes: list[int] | None = None) -> Tensor:
        nodes = nodes or list(range(len(self._x)))
        parameters, generators = [each[nodes] for each in self._parameters], self._generators()
        made = self._replicas.row_by_row(parameters, self._x[nodes, :rows], [generators[n] for n in nodes])
        found, ones = (
            made.gradients(self._errors(made.outputs)),
            torch.ones(len(nodes), rows, device=self._device),
        )
        return _joined(
            [found[n].total(ones) if n in found else each.detach() * 0 for n, each in enumerate(parameters)]
        )

    def _errors(self, out: Tensor) -> Tensor:
        return self._template.trial_errors(out.shape[1]).to(self._device).expand_as(out)

    def _generators(self) -> list[np.random.Generator]:
        return [np.random.default_rng(node) for node in range(len(self._x))]


def _metered(step: Callable[[int], Tensor]) -> tuple[Cost, Tensor]:
    """For two nodes. The floats of a row are what two more of them add."""
    with Meter() as more:
        result = step(TRIAL_ROWS)
    with Meter() as fewer:
        step(TRIAL_ROWS - 2)
    return Cost(more.operations, max(more.floats - fewer.floats, 0) // 4), result


def _jittered(module: nn.Module) -> nn.Module:
    """Nodes must differ, and a layer that starts at zero would hide those before it."""
    for parameter in trainable(module).values():
        parameter.detach().add_(torch.rand_like(parameter), alpha=0.01)
    return module


def _joined(tensors: list[Tensor]) -> Tensor:
    return torch.cat([reals(each.detach()).reshape(len(each), -1).float() for each in tensors], 1)
