"""Train many nodes at once: sort their trainings into groups that fit the cache, and run the groups."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import numpy as np
import torch

from fedlark_core.arrays import Float32s
from fedlark_core.config.model import Recipe
from fedlark_core.errors import FedlarkError
from fedlark_core.learning.models.architecture import Architecture, as_tensor
from fedlark_core.learning.models.randomness import seeded_torch
from fedlark_core.learning.objectives import CLASSIFICATION, Objective, Targets
from fedlark_core.learning.training.batches import Feed, Sampler
from fedlark_core.learning.training.group import Group
from fedlark_core.learning.training.inputs import DpSgd, Moments, Trained, Training
from fedlark_core.learning.training.mlp_stack import MlpStack
from fedlark_core.learning.training.module_stack import ModuleStack
from fedlark_core.learning.training.stack import Stack

__all__ = ["DpSgd", "Moments", "Trained", "Training", "check_device", "gradient", "train"]

_GROUP_FLOATS = {"cpu": 2**20, "cuda": 2**26}  # a group's working set: within a CPU's cache, or filling a GPU
_CHUNK_FLOATS = 2**18  # rows gathered ahead for one node
_MOST_CHUNK_STEPS = 32


class _Kind(NamedTuple):
    """What trainings must have in common to step together."""

    batch_rows: int
    full_batch: bool
    private: bool
    corrected: bool
    resumed_steps: int | None


def train(
    architecture: Architecture,
    recipe: Recipe,
    trainings: Sequence[Training],
    device: str = "cpu",
    threads: int = 1,
    objective: Objective = CLASSIFICATION,
) -> list[Trained]:
    """Each training's result, in order, using up to `threads` cores.

    Rounding apart, a result depends on its own training alone; a node that diverges gets its own NaNs back.
    """
    check_device(device)
    for training in trainings:
        _check(architecture, training)
    samplers = {
        n: Sampler(training, recipe.batch_rows)
        for n, training in enumerate(trainings)
        if training.steps > 0 and (len(training.y) or (training.privacy and training.privacy.public_rows))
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
            seeded_torch(own[0].training.seed) if borrows else nullcontext(),
            torch.inference_mode() if architecture.mlp else torch.no_grad(),
            _cores(1 if architecture.mlp else threads // workers),
        ):
            return Group(
                architecture, recipe, objective, own, min(max(chunk_steps, 1), _MOST_CHUNK_STEPS), device
            ).run()

    if workers > 1:
        with _cores(1), ThreadPoolExecutor(workers) as pool:
            outcomes = list(pool.map(run, groups))
    else:
        outcomes = [run(members) for members in groups]
    results = {
        n: result for group in zip(groups, outcomes, strict=True) for n, result in zip(*group, strict=True)
    }
    return [
        results.get(n) or Trained(training.weights.copy(), 0, 0, training.moments)
        for n, training in enumerate(trainings)
    ]


def gradient(
    architecture: Architecture,
    weights: Float32s,
    x: Float32s,
    y: Targets,
    objective: Objective = CLASSIFICATION,
) -> Float32s:
    """Of the mean loss at `weights`, in evaluation mode."""
    training = Training(weights, x, y, steps=1, seed=0)
    _check(architecture, training)
    if not len(y):
        return np.zeros(architecture.parameter_count, np.float32)
    stack: Stack = (
        MlpStack(architecture.mlp, as_tensor(weights)[None])
        if architecture.mlp
        else ModuleStack(architecture, weights, None, "cpu")
    )
    feed = Feed([Sampler(training, None)], objective, architecture.classes, None, 1, "cpu")
    stack.backpropagate(feed.batch(0), objective, None)
    return stack.unpack(stack.gradient)[0].numpy()


def check_device(device: str) -> None:
    if device != "cpu" and device not in ["cuda", *(f"cuda:{n}" for n in range(torch.cuda.device_count()))]:
        raise FedlarkError(f"unknown device {device!r}; use cpu, or cuda or cuda:N for a GPU of this machine")
    if device == "cuda" and not torch.cuda.is_available():
        raise FedlarkError("device 'cuda' is not available: this torch has no CUDA, or finds no GPU")


def _check(architecture: Architecture, training: Training) -> None:
    architecture.check_weights(training.weights)
    if training.x.shape != (len(training.y), architecture.inputs):
        raise FedlarkError(
            f"expected {len(training.y)} rows of {architecture.inputs} columns, got {training.x.shape}"
        )
    if training.privacy:
        architecture.check_private()
        if training.validation is not None:
            raise FedlarkError("DP-SGD cannot stop early: the validation rows would steer it without noise")


def _kind(sampler: Sampler) -> _Kind:
    training, rows = sampler.training, math.ceil(sampler.batch_rows)
    step = max(16, 2 ** (rows.bit_length() - 3))  # batches within a quarter of each other are padded alike
    return _Kind(
        batch_rows=-(-rows // step) * step,
        full_batch=sampler.full_batch,
        private=training.privacy is not None,
        corrected=training.correction is not None,
        resumed_steps=training.moments.steps if training.moments else None,
    )


def _groups(
    architecture: Architecture, samplers: dict[int, Sampler], device: str, threads: int
) -> list[list[int]]:
    """Training numbers by group. Long trainings go together, and first, so that threads finish together."""
    longest_first = sorted(samplers, key=lambda number: -samplers[number].training.steps)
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
