"""What an upload must be before it is believed."""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import DTypeLike

from fedlark_cloud.rounds.workload import Workload
from fedlark_core.arrays import Float32s, Tensors
from fedlark_core.errors import FedlarkError
from fedlark_core.radio.csi import Setting
from fedlark_core.results import NodeSummary

Layout = Mapping[str, tuple[DTypeLike | None, tuple[int | None, ...]]]
"""Each tensor's type and shape, by name. A type or length of None may be anything."""

MAX_MAGNITUDE = 1e9
_MAX_SUM = 1e90
"""Of float64, which carries sums over raw cells: 10^12 squares of the largest float32 stay below it."""
NORM_RATIO = 20
"""An update this many times longer than the round's typical one, and longer than the model, is left out."""
_ROWS_SLACK = 4
_FLOPS_SLACK = 1000
"""A task may also run a far larger model than the one that it trains, as a teacher is."""


def check_tensors(tensors: Tensors, layout: Layout) -> None:
    """Those in the layout must be there and match it, and all must be finite."""
    if not tensors.keys() >= layout.keys():
        raise FedlarkError(f"it sent the tensors {sorted(tensors)!s:.100} in place of {sorted(layout)}")
    for name, (dtype, shape) in layout.items():
        value = tensors[name]
        if dtype is not None and value.dtype != dtype:
            raise FedlarkError(f"its {name} has type {value.dtype} in place of {np.dtype(dtype)}")
        if value.ndim != len(shape) or any(
            want not in (None, got) for want, got in zip(shape, value.shape, strict=True)
        ):
            raise FedlarkError(f"its {name} has shape {value.shape} in place of {shape}")
    for name, value in tensors.items():
        if value.dtype.kind == "f" and value.size:
            largest = float(np.abs(value).max())
            if not np.isfinite(largest):
                raise FedlarkError(f"its {name} holds NaN or infinity, as when the learning rate is too high")
            if largest > (_MAX_SUM if value.dtype == np.float64 else MAX_MAGNITUDE):
                raise FedlarkError(f"its {name} holds the implausible value {largest:.3g}")


def plausible_work(
    summaries: Mapping[str, NodeSummary], workload: Workload, planned: Mapping[str, Setting]
) -> Callable[[str, int, float], bool]:
    """A node that claimed far more than its plan could run the clock out for all."""

    def is_plausible(node: str, claimed_rows: int, claimed_flops: float) -> bool:
        own = summaries[node]
        rows = _ROWS_SLACK * (planned[node].steps + 1) * workload.step_rows[node] + own.train_rows
        flops = _FLOPS_SLACK * (rows + own.validation_rows + own.test_rows) * (workload.row_flops or np.inf)
        return claimed_rows <= rows and claimed_flops <= flops

    return is_plausible


def norm(values: Float32s) -> float:
    return float(np.sqrt(values @ values))


def oversized(norms: Mapping[str, float], steps: Mapping[str, int], model_norm: float) -> dict[str, str]:
    """The nodes whose update is implausibly long, with the reason. More steps earn a longer one."""
    if not norms:
        return {}
    typical = sorted(norms, key=norms.__getitem__)[(len(norms) - 1) // 2]
    usual = max(norms[typical], 1e-3)
    return {
        node: f"its update is implausibly large: norm {norm:.3g}, against a typical {norms[typical]:.3g}"
        for node, norm in norms.items()
        if norm > max(NORM_RATIO * usual * max(1, steps[node] / max(steps[typical], 1)), model_norm)
    }
