"""Which rows each node trains on in each step, gathered for a whole group many steps at a time."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedlark_core.arrays import Ints
from fedlark_core.learning.objectives import Objective
from fedlark_core.learning.training.inputs import Training

DROPOUT_LEVELS = 256  # one random byte decides each unit
_ROW_ALIGNMENT = 8  # floats in a vector register


class Batch(NamedTuple):
    """One step of a group. Nodes with fewer rows than the widest are padded with rows of share zero."""

    x: Tensor
    """(nodes, rows, inputs + 1); the last column is 1, so that a bias is one more weight."""
    targets: Tensor
    """(nodes, classes, rows)"""
    shares: Tensor
    """(nodes, 1, rows): each row's weight in its node's gradient."""
    kept: Tensor | None
    """(nodes, units, rows): 1 where dropout keeps a unit."""


class Dropout(NamedTuple):
    units: int
    dropped_levels: int


class Sampler:
    """One node's random draws. They depend on its training alone, never on the rest of its group."""

    def __init__(self, training: Training, batch_rows: int | None) -> None:
        self.training = training
        self._rows = rows = len(training.y)
        self.batch_rows: float = min(batch_rows or rows, rows)
        if training.privacy:
            self.batch_rows = (training.privacy.public_rows or rows) * training.privacy.sample_rate
        self.full_batch = training.privacy is None and self.batch_rows == rows
        self.epoch_steps = max(int(-(-rows // self.batch_rows)), 1)
        self._generator = np.random.default_rng(training.seed)
        self._shuffled = _shuffled(
            self._generator, rows, int(self.batch_rows), min(self.epoch_steps, training.steps)
        )

    def rows_processed(self, steps: int) -> int:
        if self.training.privacy:
            return round(steps * self.batch_rows)
        epochs, rest = divmod(steps, self.epoch_steps)
        return epochs * self._rows + rest * int(self.batch_rows)

    def draw(self, steps: int) -> Ints:
        """(steps, rows) row numbers, where -1 pads a short batch."""
        if self.training.privacy:
            sample = self.training.privacy.stream.poisson_sample(
                steps * self._rows, self.training.privacy.sample_rate
            )
            step, row = np.divmod(sample, max(self._rows, 1))
            sizes = np.bincount(step, minlength=steps)
            batches = np.full((steps, max(sizes.max(), 1)), -1)
            batches[np.arange(batches.shape[1]) < sizes[:, None]] = row
            return batches
        if self.full_batch:
            return np.arange(self._rows)[None]
        return np.array(list(islice(self._shuffled, steps)))

    def random_bytes(self, size: int) -> NDArray[np.uint8]:
        # Masks go by position in the batch. Were they known, one more row would change the others' gradients.
        if self.training.privacy:
            return np.frombuffer(self.training.privacy.stream.random_bytes(size), np.uint8)
        return self._generator.bit_generator.random_raw(-(-size // 8)).view(np.uint8)[:size]


def _shuffled(generator: np.random.Generator, rows: int, batch_rows: int, epoch_steps: int) -> Iterator[Ints]:
    """Batches without end, in a new order each epoch. Only the rows that `epoch_steps` reach are drawn."""
    while True:
        batches = np.full((epoch_steps, batch_rows), -1)
        needed = min(rows, batches.size)
        batches.ravel()[:needed] = generator.choice(rows, needed, replace=False)
        yield from batches


class Feed:
    """The batches of a group whose nodes all began at step 0, prepared `chunk_steps` steps at a time."""

    def __init__(
        self,
        samplers: Sequence[Sampler],
        objective: Objective,
        classes: int,
        dropout: Dropout | None,
        chunk_steps: int,
        device: str,
    ) -> None:
        self._samplers, self._objective, self._classes, self._dropout = (
            list(samplers),
            objective,
            classes,
            dropout,
        )
        self._chunk_steps, self._device = chunk_steps, device
        self._rows: list[Tensor] = []
        self._kept: Tensor | None = None
        self._batches: list[Batch] = []

    def batch(self, step: int) -> Batch:
        """Steps must be asked for in order."""
        offset = step % self._chunk_steps
        if offset == 0:
            self._prepare(step)
        return self._batches[offset]

    def keep(self, nodes: list[int]) -> None:
        """Go on with only these nodes."""
        self._samplers = [self._samplers[node] for node in nodes]
        self._rows = [tensor[:, nodes] for tensor in self._rows]
        self._kept = None if self._kept is None else self._kept[:, nodes]
        self._batches = list(self._split(len(self._batches)))

    def _prepare(self, step: int) -> None:
        steps = [min(self._chunk_steps, sampler.training.steps - step) for sampler in self._samplers]
        draws = [sampler.draw(own) for sampler, own in zip(self._samplers, steps, strict=True)]
        if step == 0 or not self._samplers[0].full_batch:
            self._rows = self._gather(draws)
        if self._dropout:
            units, dropped_levels = self._dropout
            kept = np.zeros((max(steps), len(steps), units, self._rows[0].shape[2]), np.bool_)
            for node, (sampler, own, drawn) in enumerate(zip(self._samplers, steps, draws, strict=True)):
                levels = sampler.random_bytes(own * units * drawn.shape[1]).reshape(own, units, -1)
                np.greater_equal(levels, dropped_levels, out=kept[:own, node, :, : drawn.shape[1]])
            self._kept = torch.from_numpy(kept.view(np.uint8)).to(self._device)
        self._batches = list(self._split(max(steps)))

    def _gather(self, draws: list[Ints]) -> list[Tensor]:
        steps, nodes = max(len(drawn) for drawn in draws), len(draws)
        width = -(-max(drawn.shape[1] for drawn in draws) // _ROW_ALIGNMENT) * _ROW_ALIGNMENT
        x = np.ones((steps, nodes, width, self._samplers[0].training.x.shape[1] + 1), np.float32)
        targets = np.zeros((steps, nodes, self._classes, width), np.float32)
        shares = np.zeros((steps, nodes, 1, width), np.float32)
        for node, (sampler, drawn) in enumerate(zip(self._samplers, draws, strict=True)):
            training, (own_steps, own_width), real = sampler.training, drawn.shape, drawn >= 0
            if not len(training.y):  # Under DP-SGD such a node still sends noise, or its silence would tell.
                continue
            own_x = x[:own_steps, node, :own_width, :-1]
            own_x[:] = training.x if sampler.full_batch else training.x.take(drawn, axis=0)
            own_x[~real] = 0
            by_class = self._objective.targets(training.y.take(drawn.ravel(), axis=0), self._classes)
            targets[:own_steps, node, :, :own_width] = by_class.reshape(-1, *drawn.shape).swapaxes(0, 1)
            batch_rows = sampler.batch_rows if training.privacy else real.sum(axis=1, keepdims=True)
            shares[:own_steps, node, 0, :own_width] = real / batch_rows
        return [torch.from_numpy(array).to(self._device) for array in (x, targets, shares)]

    def _split(self, steps: int) -> Iterator[Batch]:
        x, targets, shares = (tensor.expand(steps, -1, -1, -1).unbind() for tensor in self._rows)
        return map(Batch, x, targets, shares, [None] * steps if self._kept is None else self._kept.unbind())
