"""Which trainings step together: those of one kind, in stacks that fit the cache and repay their overhead.

The rule counts operations and floats, and never reads a clock, so that a run repeats to the last bit.
`benchmarks/stack_sizes.py` checks it on models of many kinds.
"""

import hashlib
import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import torch

from fedlark_core.learning.models.architecture import Architecture
from fedlark_core.learning.training.batches import Sampler

_DENSE_FLOATS = 2**20  # the working set of a stack of built-in dense models, on a CPU
_MODULE_FLOATS = 2**22  # what a stack of modules may allocate in a step, on a CPU
_GPU_FLOATS = 2**28
_FEW_STEPS = 8


class Kind(NamedTuple):
    """What trainings must have in common to step together."""

    batch_rows: int
    full_batch: bool
    private: bool
    corrected: bool
    resumed_steps: int | None
    constants: bytes
    rows: int | None


class Grouping(NamedTuple):
    members: list[int]
    batch_rows: int
    """Of the widest batch, or under DP-SGD the expected one, rounded up."""
    least_nodes: int
    """A stack of modules that shrinks below this goes on one node at a time."""


def groups(
    architecture: Architecture, samplers: dict[int, Sampler], device: str, threads: int
) -> list[Grouping]:
    """Long trainings go together, and first, so that threads finish together."""
    by_kind = defaultdict(list)
    for number in sorted(samplers, key=lambda number: -samplers[number].training.steps):
        by_kind[_kind(architecture, samplers[number])].append(number)
    found = []
    for kind, numbers in by_kind.items():
        least, most = _sizes(architecture, kind, device) if len(numbers) > 1 else (2, 1)
        count = min(len(numbers), math.ceil(len(numbers) / most / threads) * threads)
        if len(numbers) // count < least:
            count = len(numbers)
        found += [Grouping(part.tolist(), kind.batch_rows, least) for part in np.array_split(numbers, count)]
    return found


def _kind(architecture: Architecture, sampler: Sampler) -> Kind:
    training, rows = sampler.training, math.ceil(sampler.batch_rows)
    step = max(16, 2 ** (rows.bit_length() - 3))  # batches within a quarter of each other are padded alike
    constants, exact_rows = hashlib.blake2b(), None
    if not architecture.mlp:
        template = architecture.template
        for name, place in template.layout.places.items():
            if place.start >= architecture.parameter_count and name not in template.changing_buffers:
                constants.update(training.weights[place].tobytes())
        if not training.privacy and not template.takes_padding:
            # A batch of another size then takes a pass of its own, which only pays if it is rare.
            step, exact_rows = 1, len(training.y) if sampler.epoch_steps < _FEW_STEPS else None
        elif not sampler.full_batch:
            step = 1 if not training.privacy else step
    return Kind(
        batch_rows=-(-rows // step) * step,
        full_batch=sampler.full_batch,
        private=training.privacy is not None,
        corrected=training.correction is not None,
        resumed_steps=training.moments.steps if training.moments else None,
        constants=constants.digest(),
        rows=exact_rows,
    )


def _sizes(architecture: Architecture, kind: Kind, device: str) -> tuple[int, float]:
    """The fewest nodes worth stacking, and the most."""
    on_cpu = torch.device(device).type == "cpu"
    if architecture.mlp:
        units = architecture.example.floats + 2 * sum(architecture.mlp.widths[1:])
        return 1, (_DENSE_FLOATS if on_cpu else _GPU_FLOATS) / (
            3 * architecture.size + kind.batch_rows * units
        )
    costs = architecture.stack_costs(kind.private, device)
    if costs is None:
        return 2, 1
    node_floats = 4 * architecture.size + kind.batch_rows * costs.stacked.row_floats
    least = 2 if kind.private else max(3, math.ceil(2 * costs.stacked.operations / costs.lone.operations))
    return least, (_MODULE_FLOATS if on_cpu else _GPU_FLOATS) / node_floats
