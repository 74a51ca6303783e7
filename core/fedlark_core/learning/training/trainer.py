"""Train many nodes at once: sort their trainings into groups that fit the cache, and run the groups."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fedlark_core.arrays import Float32s
from fedlark_core.config.model import Recipe
from fedlark_core.errors import FedlarkError
from fedlark_core.learning.models.architecture import Architecture, as_tensor
from fedlark_core.learning.models.randomness import seeded_torch
from fedlark_core.learning.objectives import CLASSIFICATION, Objective, Targets
from fedlark_core.learning.training.batches import Feed, Sampler
from fedlark_core.learning.training.group import Group
from fedlark_core.learning.training.grouping import Grouping, groups
from fedlark_core.learning.training.inputs import DpSgd, Moments, Trained, Training
from fedlark_core.learning.training.mlp_stack import MlpStack
from fedlark_core.learning.training.module_stack import Member, SeparateStack
from fedlark_core.learning.training.stack import Stack

__all__ = ["DpSgd", "Moments", "Trained", "Training", "check_device", "cores", "gradient", "train"]

_KEPT_BYTES = 2**25 - 2**16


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
    threads = threads if device == "cpu" else 1  # a GPU takes its work from one queue
    groupings = groups(architecture, samplers, device, threads)
    workers = min(threads, len(groupings))
    # Once so large a block is freed, glibc keeps the memory of one step for the next. Fresh pages are slow.
    torch.empty(_KEPT_BYTES, dtype=torch.uint8)
    template = None if architecture.mlp else architecture.template
    # The trial ran on the CPU, so it cannot tell which of a GPU's kernels draw on torch's generator.
    borrows = template and (template.borrows_generator or (template.is_random and device != "cpu"))

    def attempt(grouping: Grouping, own: list[Sampler]) -> list[Trained]:
        with (
            seeded_torch(own[0].training.seed, device) if borrows else nullcontext(),
            torch.inference_mode(bool(architecture.mlp) and not objective.may_use_autograd),
            torch.no_grad(),
            cores(1 if architecture.mlp else threads // workers),
        ):
            return Group(architecture, recipe, objective, own, grouping, device).run()

    def run(grouping: Grouping) -> list[Trained]:
        own = [samplers[member] for member in grouping.members]
        try:
            return attempt(grouping, own)
        except FedlarkError:
            if len(own) == 1 or architecture.mlp or own[0].training.privacy:
                raise
        # vmap may fail at a size that the trial did not meet. A fault of the module's own shows again.
        alone = grouping._replace(least_nodes=2)
        return [attempt(alone, [Sampler(each.training, recipe.batch_rows)])[0] for each in own]

    if workers > 1:
        with cores(1), ThreadPoolExecutor(workers) as pool:
            outcomes = list(pool.map(run, groupings))
    else:
        outcomes = [run(grouping) for grouping in groupings]
    results = {
        n: result
        for grouping, outcome in zip(groupings, outcomes, strict=True)
        for n, result in zip(grouping.members, outcome, strict=True)
    }
    return [
        results.get(n) or Trained(training.weights.copy(), 0, 0, training.moments)
        for n, training in enumerate(trainings)
    ]


def gradient(
    architecture: Architecture,
    weights: Float32s,
    x: NDArray[Any],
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
        else SeparateStack(architecture, [Member(weights, None)], "cpu")
    )
    feed = Feed(architecture, objective, [Sampler(training, None)], len(y), "cpu", training=False)
    with architecture.evaluating("cpu"):
        stack.backpropagate(feed.parts(0), objective, None)
    return stack.unpack(stack.gradient)[0].numpy()


def check_device(device: str) -> None:
    if device != "cpu" and device not in ["cuda", *(f"cuda:{n}" for n in range(torch.cuda.device_count()))]:
        raise FedlarkError(f"unknown device {device!r}; use cpu, or cuda or cuda:N for a GPU of this machine")
    if device == "cuda" and not torch.cuda.is_available():
        raise FedlarkError("device 'cuda' is not available: this torch has no CUDA, or finds no GPU")


def _check(architecture: Architecture, training: Training) -> None:
    architecture.check_weights(training.weights)
    architecture.check_rows(training.x)
    if len(training.x) != len(training.y):
        raise FedlarkError(f"there are {len(training.x)} rows, but targets for {len(training.y)}")
    if training.privacy:
        architecture.check_private()
        if training.validation is not None:
            raise FedlarkError("DP-SGD cannot stop early: the validation rows would steer it without noise")


@contextmanager
def cores(count: int) -> Iterator[None]:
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
