"""Train many nodes at once: sort their jobs into groups that fit the cache, and run the groups."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import numpy as np
import torch

from fedlark_core.arrays import Float32s, Ints
from fedlark_core.config.model import Recipe
from fedlark_core.errors import FedlarkError
from fedlark_core.models.architecture import Architecture, as_tensor
from fedlark_core.models.randomness import seeded_torch
from fedlark_core.training.batches import Feed, Sampler
from fedlark_core.training.group import Group
from fedlark_core.training.job import DpSgd, Job, Moments, Trained
from fedlark_core.training.loss import Loss, row_losses
from fedlark_core.training.mlp_stack import MlpStack
from fedlark_core.training.module_stack import ModuleStack
from fedlark_core.training.stack import Stack

__all__ = ["DpSgd", "Job", "Moments", "Trained", "check_device", "gradients", "train"]

_GROUP_FLOATS = {"cpu": 2**20, "cuda": 2**26}  # a group's working set: within a CPU's cache, or filling a GPU
_CHUNK_FLOATS = 2**18  # rows gathered ahead for one node
_MOST_CHUNK_STEPS = 32


class _Kind(NamedTuple):
    """What jobs must have in common to step together."""

    batch_rows: int
    full_batch: bool
    private: bool
    distilled: bool
    corrected: bool
    resumed_steps: int | None


def train(
    architecture: Architecture, recipe: Recipe, jobs: Sequence[Job], device: str = "cpu", threads: int = 1
) -> list[Trained]:
    """Each job's result, in order, using up to `threads` cores.

    Rounding apart, a result depends on its own job alone; a node that diverges gets its own NaNs back.
    """
    check_device(device)
    for job in jobs:
        _check(architecture, job)
    samplers = {
        n: Sampler(job, recipe.batch_rows)
        for n, job in enumerate(jobs)
        if job.steps > 0 and (len(job.y) or (job.privacy and job.privacy.public_rows))
    }
    groups = _groups(architecture, samplers, device, threads)
    workers = min(threads, len(groups))

    def run(members: list[int]) -> list[Trained]:
        own = [samplers[member] for member in members]
        chunk_steps = _CHUNK_FLOATS // (
            _kind(own[0]).batch_rows * (architecture.inputs + architecture.classes)
        )
        borrows = not architecture.mlp and architecture.uses_torch_generator
        with (
            seeded_torch(own[0].job.seed) if borrows else nullcontext(),
            torch.inference_mode() if architecture.mlp else torch.no_grad(),
            _cores(1 if architecture.mlp else threads // workers),
        ):
            return Group(architecture, recipe, own, min(max(chunk_steps, 1), _MOST_CHUNK_STEPS), device).run()

    if workers > 1:
        with _cores(1), ThreadPoolExecutor(workers) as pool:
            outcomes = list(pool.map(run, groups))
    else:
        outcomes = [run(members) for members in groups]
    results = {
        n: result for group in zip(groups, outcomes, strict=True) for n, result in zip(*group, strict=True)
    }
    return [results.get(n) or Trained(job.weights.copy(), 0, 0, job.moments) for n, job in enumerate(jobs)]


def gradients(
    architecture: Architecture, weights: Float32s, tables: Sequence[tuple[Float32s, Ints]]
) -> list[tuple[float, Float32s]]:
    """For each (x, y), the mean cross-entropy at `weights` and its gradient, in evaluation mode."""
    architecture.check_weights(weights)
    stack: Stack = (
        MlpStack(architecture.mlp, as_tensor(weights)[None])
        if architecture.mlp
        else ModuleStack(architecture, weights, None, "cpu")
    )

    def measure(job: Job) -> tuple[float, Float32s]:
        _check(architecture, job)
        if not len(job.y):
            return 0.0, np.zeros(architecture.parameter_count, np.float32)
        feed = Feed([Sampler(job, None)], Loss(), architecture.classes, None, 1, "cpu")
        stack.backpropagate(feed.batch(0), Loss(), None)
        loss = row_losses(architecture.logits(weights, job.x), job.y).mean(dtype=np.float64)
        return float(loss), stack.unpack(stack.gradient)[0].numpy()

    return [measure(Job(weights, x, y, steps=1, seed=0)) for x, y in tables]


def check_device(device: str) -> None:
    if device != "cpu" and device not in ["cuda", *(f"cuda:{n}" for n in range(torch.cuda.device_count()))]:
        raise FedlarkError(f"unknown device {device!r}; use cpu, or cuda or cuda:N for a GPU of this machine")
    if device == "cuda" and not torch.cuda.is_available():
        raise FedlarkError("device 'cuda' is not available: this torch has no CUDA, or finds no GPU")


def _check(architecture: Architecture, job: Job) -> None:
    architecture.check_weights(job.weights)
    if job.x.shape != (len(job.y), architecture.inputs):
        raise FedlarkError(f"expected {len(job.y)} rows of {architecture.inputs} columns, got {job.x.shape}")
    if len(job.y) and not 0 <= job.y.min() <= job.y.max() < architecture.classes:
        raise FedlarkError(f"a training label is not one of the model's {architecture.classes} classes")
    if job.privacy:
        architecture.check_private()
        if job.validation is not None:
            raise FedlarkError("DP-SGD cannot stop early: the validation rows would steer it without noise")


def _kind(sampler: Sampler) -> _Kind:
    job, rows = sampler.job, math.ceil(sampler.batch_rows)
    step = max(16, 2 ** (rows.bit_length() - 3))  # batches within a quarter of each other are padded alike
    return _Kind(
        batch_rows=-(-rows // step) * step,
        full_batch=sampler.full_batch,
        private=job.privacy is not None,
        distilled=job.teacher_logits is not None,
        corrected=job.correction is not None,
        resumed_steps=job.moments.steps if job.moments else None,
    )


def _groups(
    architecture: Architecture, samplers: dict[int, Sampler], device: str, threads: int
) -> list[list[int]]:
    """Job numbers by group. Long jobs go together, and first, so that threads finish together."""
    longest_first = sorted(samplers, key=lambda number: -samplers[number].job.steps)
    if not architecture.mlp:
        return [[number] for number in longest_first]
    by_kind = defaultdict(list)
    for number in longest_first:
        by_kind[_kind(samplers[number])].append(number)
    groups: list[list[int]] = []
    for kind, numbers in by_kind.items():
        units = architecture.inputs + 2 * sum(architecture.mlp.widths[1:])
        node_floats = 3 * architecture.size + kind.batch_rows * units
        needed = math.ceil(len(numbers) * node_floats / _GROUP_FLOATS[torch.device(device).type])
        count = min(len(numbers), math.ceil(needed / threads) * threads)
        groups += [part.tolist() for part in np.array_split(numbers, count)]
    return groups


@contextmanager
def _cores(count: int) -> Iterator[None]:
    """Let torch use this many cores from this thread."""
    before = torch.get_num_threads()
    if count == before:
        yield
        return
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
