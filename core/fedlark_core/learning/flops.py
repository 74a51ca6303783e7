"""What one row costs a model, in floating-point operations: two for each multiply-add of its layers."""

from functools import lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from fedlark_core.learning.trained_model import Blueprint

if TYPE_CHECKING:
    from fedlark_core.learning.models.architecture import Architecture


class RowFlops(NamedTuple):
    forward: float
    training: float
    """Forward and backward. No gradient is taken in the inputs."""


def row_flops(blueprint: Blueprint) -> RowFlops:
    return _counted(blueprint.architecture)


@lru_cache(maxsize=64)
def _counted(architecture: "Architecture") -> RowFlops:
    if architecture.mlp:
        layers = [2.0 * inputs * outputs for inputs, outputs in pairwise(architecture.mlp.widths)]
        return RowFlops(sum(layers), 3 * sum(layers) - layers[0])

    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel

    from fedlark_core.learning.models.flop_counter import FlopCounter

    # The counter sees matrix products and convolutions, but not into the fused kernels that these turn off.
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None, fp32_precision=None),
        sdpa_kernel(SDPBackend.MATH),
    ):
        module, rows = architecture.module(architecture.initial(0)), architecture._probe()
        with FlopCounter() as counter:  # type: ignore[no-untyped-call]
            outputs = module(rows)
            forward = counter.flops
            outputs.sum().backward()
    if not forward:  # Such a model still uses each of its weights.
        return RowFlops(2.0 * architecture.parameter_count, 4.0 * architecture.parameter_count)
    return RowFlops(forward / len(rows), counter.flops / len(rows))
