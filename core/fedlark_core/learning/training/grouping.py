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

_DENSE_FLOATS = 2**21  # the working set of a stack of built-in dense models, on a CPU
_MODULE_FLOATS = 2**23  # what a stack of modules may allocate in a step, on a CPU
_GPU_FLOATS = 2**28
_FEW_STEPS = 8
# A step's overhead in microseconds, as (once, for each operation), and the time for one more float.
_LONE_US, _STACKED_US, _FLOAT_US = (250, 2.2), (600, 4.5), 0.001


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
    """Long trainings go together, and first, so that threads finish together. Like sizes pad less."""
    by_kind = defaultdict(list)
    sizes = {number: (each.training.steps, len(each.training.y)) for number, each in samplers.items()}
    for number in sorted(sizes, key=sizes.__getitem__, reverse=True):
        by_kind[_kind(architecture, samplers[number])].append(number)
    work = {kind: kind.batch_rows * sum(sizes[n][0] for n in numbers) for kind, numbers in by_kind.items()}
    found = []
    for kind, numbers in by_kind.items():
        sharers = math.ceil(threads * work[kind] / sum(work.values()))  # a small kind is not worth splitting
        least, most = _sizes(architecture, kind, device) if len(numbers) > 1 else (2, 1)
        count = min(len(numbers), math.ceil(len(numbers) / most / sharers) * sharers)
        if len(numbers) // count < least:
            parts = np.array_split(numbers, len(numbers))
        elif count == sharers:  # no thread will take a second group, so each gets a like share of the steps
            steps = np.cumsum([samplers[number].training.steps for number in numbers])
            parts = np.split(
                np.array(numbers), steps.searchsorted(steps[-1] * np.arange(1, count) / count) + 1
            )
        else:
            parts = np.array_split(numbers, count)
        found += [Grouping(part.tolist(), kind.batch_rows, least) for part in parts if len(part)]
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
        takes_padding = training.privacy or template.takes_padding
        if not (training.privacy or (takes_padding and sampler.full_batch)):
            step = 1
        if not takes_padding and sampler.epoch_steps < _FEW_STEPS:
            exact_rows = len(training.y)  # a short last batch takes a pass of its own, so it must be rare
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
    if not (costs := architecture.stack_costs(kind.private, device)):
        return 2, 1
    lone, stacked = costs
    most = (_MODULE_FLOATS if on_cpu else _GPU_FLOATS) / (
        4 * architecture.size + kind.batch_rows * stacked.row_floats
    )
    if kind.private:  # one node takes the same path as many
        return 1, most
    more_floats = 2 * architecture.size + kind.batch_rows * max(stacked.row_floats - lone.row_floats, 0)
    saved_us = _LONE_US[0] + _LONE_US[1] * lone.operations - _FLOAT_US * more_floats * on_cpu
    if saved_us <= 0:
        return 2, 1
    return max(math.ceil((_STACKED_US[0] + _STACKED_US[1] * stacked.operations) / saved_us), 3), most
