"""Convolution and pooling for many nodes at once, with each node's channels as a group of one wide layer.

vmap's own rules keep channels first in memory, where few channels fill no vector register. With all nodes'
channels last, a small CNN is two to four times as fast.
"""

import math
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedlark_core.learning.models.recurrence import leading_axis

Layer = Callable[..., Tensor]
"""Of the number of nodes, an image batch with all their channels, and any weights."""


class _OverChannels(torch.autograd.Function):
    """Only a rule for vmap. What the rule calls is differentiated as usual."""

    @staticmethod
    def forward(layer: Layer, nodes: int, x: Tensor, *weights: Tensor) -> Tensor:
        raise NotImplementedError

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def vmap(info: Any, axes: Any, layer: Layer, nodes: int, *tensors: Tensor) -> tuple[Tensor, int]:
        if all(axis is None for axis in axes[3:]) and len(x := tensors[0].movedim(axes[2], 1)) == 1:
            # Single rows that share their weights, as in DP-SGD, are simply a batch.
            return _over_channels(layer, nodes, x.squeeze(0), *tensors[1:]).unsqueeze(1), 0
        x, *weights = (leading_axis(*pair, info.batch_size) for pair in zip(tensors, axes[2:], strict=True))
        wide = x.permute(1, 3, 4, 0, 2).contiguous().flatten(3).permute(0, 3, 1, 2)
        out = _over_channels(layer, nodes * info.batch_size, wide, *(each.flatten(0, 1) for each in weights))
        return torch.unflatten(out, 1, (info.batch_size, -1)), 1


def _over_channels(layer: Layer, nodes: int, *tensors: Tensor) -> Tensor:
    if all(torch.func.debug_unwrap(each, recurse=False) is each for each in tensors):
        return layer(nodes, *tensors)
    out: Tensor = _OverChannels.apply(layer, nodes, *tensors)  # type: ignore[no-untyped-call]
    return out


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    def layer(nodes: int, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return functional.conv2d(x, weight, bias, stride, padding, dilation, groups * nodes)

    out = _over_channels(
        layer, 1, input.reshape(-1, *input.shape[-3:]), weight, *([] if bias is None else [bias])
    )
    return out if input.dim() == 4 else out[0]


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    line = _line(stride, 1), _line(padding, 0), _line(dilation, 1)
    return conv2d(input.unsqueeze(-2), weight.unsqueeze(2), bias, *line, groups).squeeze(-2)


def weight_slopes(
    errors: Tensor, inputs: Tensor, kernel: Sequence[int], stride: Any, padding: Any, dilation: Any
) -> Tensor:
    """(nodes, rows, floats): each row's gradient in the weight of a convolution with one group.

    `errors` and `inputs` are (nodes, rows, the row's own batch, channels, *positions).
    """
    strides, dilations = (np.broadcast_to(each, len(kernel)).tolist() for each in (stride, dilation))
    spans = [gap * (size - 1) + 1 for size, gap in zip(kernel, dilations, strict=True)]
    if isinstance(padding, str):
        margins = [((span - 1) // 2, span // 2) if padding == "same" else (0, 0) for span in spans]
    else:
        margins = [(each, each) for each in np.broadcast_to(padding, len(kernel)).tolist()]
    # With channels last, each patch is copied in long runs.
    patches = functional.pad(inputs.movedim(3, -1), [0, 0, *chain(*reversed(margins))])
    for axis, (span, step, gap) in enumerate(zip(spans, strides, dilations, strict=True), 3):
        patches = patches.unfold(axis, span, step)[..., ::gap]
    channels, nodes_and_rows = inputs.shape[3], errors.shape[:2]
    patches = patches.movedim(3 + len(kernel), -1).reshape(*nodes_and_rows, -1, math.prod(kernel) * channels)
    slopes = errors.movedim(3, -1).contiguous().flatten(2, -2).mT @ patches.contiguous()
    return torch.unflatten(slopes, -1, (-1, channels)).mT.flatten(2)


def per_channel(function: Layer, input: Tensor, *options: Any, **named: Any) -> Tensor:
    """In place of a function of images that has no weights and treats each channel by itself."""
    if input.dim() != 4 or named.get("return_indices"):
        return function(input, *options, **named)
    return _over_channels(lambda _, x: function(x, *options, **named), 1, input)


def max_pool1d(
    input: Tensor, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1, **named: Any
) -> Tensor:
    line = _line(kernel_size, 1), _line(stride or kernel_size, 1), _line(padding, 0), _line(dilation, 1)
    return per_channel(functional.max_pool2d, input.unsqueeze(-2), *line, **named).squeeze(-2)


def avg_pool1d(
    input: Tensor, kernel_size: Any, stride: Any = None, padding: Any = 0, *options: Any, **named: Any
) -> Tensor:
    line = _line(kernel_size, 1), _line(stride or kernel_size, 1), _line(padding, 0)
    return per_channel(functional.avg_pool2d, input.unsqueeze(-2), *line, *options, **named).squeeze(-2)


def _line(option: Any, across: int) -> Any:
    """A 1-D layer's option, for an image of one line."""
    if isinstance(option, str):
        return option
    return (across, option) if isinstance(option, int) else (across, *option)
