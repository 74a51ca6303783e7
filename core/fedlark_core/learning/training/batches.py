"""Which rows each node trains on in each step, gathered for a whole group many steps at a time."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedlark_core.arrays import Float32s, Ints
from fedlark_core.learning.models.architecture import Architecture
from fedlark_core.learning.models.examples import is_in_memory, rows_of
from fedlark_core.learning.models.mlp import Mlp
from fedlark_core.learning.objectives import Objective
from fedlark_core.learning.training.inputs import Training

DROPOUT_LEVELS = 256  # one random byte decides each unit
PASS_ROWS = 4096  # a module takes a larger batch in several passes, which bounds the memory for activations
_ROW_ALIGNMENT = 8  # floats in a vector register
_CHUNK_FLOATS = 2**18  # rows gathered ahead for one node
_MOST_CHUNK_STEPS = 128
_MOST_DENSE_CHUNK_STEPS = 32  # their dropout masks are drawn ahead too
_PART_FLOATS = 2**21  # a larger batch is gathered in parts, one after another


class Batch(NamedTuple):
    """A step of a group, or a part of one. Real rows of share zero pad a short batch."""

    x: Tensor
    """(nodes, rows, *shape) for a module. For an MLP (nodes, rows, floats + 1), ending in ones."""
    targets: Tensor
    """(nodes, targets, rows), as the objective gives them."""
    shares: Tensor
    """(nodes, 1, rows): each row's weight in its node's gradient."""
    rows: list[int]
    """Each node's rows before padding."""
    kept: Tensor | None = None
    """(nodes, units, rows): 1 where an MLP's dropout keeps a unit."""


class _Chunk(NamedTuple):
    """The fields of a `Batch`, with a first axis for steps."""

    x: Tensor
    targets: Tensor
    shares: Tensor
    rows: Ints


class Dropout(NamedTuple):
    units: int
    dropped_levels: int


def dropout_of(mlp: Mlp) -> Dropout | None:
    dropped_levels = round(mlp.dropout * DROPOUT_LEVELS)
    return Dropout(mlp.widths[-2], dropped_levels) if dropped_levels else None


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


def _aligned(rows: int) -> int:
    return -(-rows // _ROW_ALIGNMENT) * _ROW_ALIGNMENT


class Feed:
    """The batches of a group whose nodes all began at step 0, prepared some steps at a time.

    How a node's draws are cut into chunks and parts follows from `batch_rows`, and never from the others.
    """

    def __init__(
        self,
        architecture: Architecture,
        objective: Objective,
        samplers: Sequence[Sampler],
        batch_rows: int,
        device: str,
        training: bool = True,
    ) -> None:
        self._architecture, self._objective, self._device = architecture, objective, device
        self._samplers, self._batch_rows = list(samplers), batch_rows
        self._dropout = dropout_of(architecture.mlp) if architecture.mlp and training else None
        row_floats = architecture.example.floats + architecture.outputs
        most_steps = _MOST_DENSE_CHUNK_STEPS if architecture.mlp else _MOST_CHUNK_STEPS
        self._chunk_steps = min(max(_CHUNK_FLOATS // (batch_rows * row_floats), 1), most_steps)
        self._part_rows = _aligned(max(_PART_FLOATS // row_floats, 1))
        if not architecture.mlp and architecture.template.mixes_rows:  # parts would change its result
            self._part_rows = max(self._part_rows, PASS_ROWS)
        self._is_fixed = samplers[0].full_batch
        self._is_held = batch_rows <= self._part_rows or (
            self._is_fixed and all(is_in_memory(sampler.training.x) for sampler in samplers)
        )
        self._drawn: Ints = np.empty(0, np.int64)
        self._shares: Float32s = np.empty(0, np.float32)
        self._held: list[_Chunk] = []
        self._kept: Tensor | None = None

    def parts(self, step: int) -> Iterator[Batch]:
        """Steps must be asked for in order."""
        offset = step % self._chunk_steps
        if offset == 0:
            self._draw(step)
        own = 0 if self._is_fixed else offset
        chunks = self._held or map(self._gather, self._spans)
        for span, chunk in zip(self._spans, chunks, strict=True):
            rows, x, targets, shares = (
                chunk.rows[own].tolist(),
                chunk.x[own],
                chunk.targets[own],
                chunk.shares[own],
            )
            kept = None if self._kept is None else self._kept[offset, :, :, span]
            if self._architecture.mlp and (width := _aligned(max(*rows, 1))) < x.shape[1]:
                x, targets, shares = x[:, :width], targets[..., :width], shares[..., :width]
                kept = None if kept is None else kept[..., :width]
            yield Batch(x, targets, shares, rows, kept)

    def keep(self, nodes: list[int]) -> None:
        """Go on with only these nodes."""
        self._samplers = [self._samplers[node] for node in nodes]
        # Long trainings come first, so mostly the last nodes leave, and nothing need be copied.
        some: Any = slice(len(nodes)) if nodes[-1] < len(nodes) else nodes
        self._drawn, self._shares = self._drawn[:, some], self._shares[:, some]
        self._held = [_Chunk._make(each[:, some] for each in chunk) for chunk in self._held]
        self._kept = None if self._kept is None else self._kept[:, some]

    def _draw(self, step: int) -> None:
        steps = [min(self._chunk_steps, sampler.training.steps - step) for sampler in self._samplers]
        draws = [sampler.draw(own) for sampler, own in zip(self._samplers, steps, strict=True)]
        if step == 0 or not self._is_fixed:
            self._arrange(draws)
        if self._dropout:
            units, dropped_levels = self._dropout
            kept = np.zeros((max(steps), len(steps), units, self._drawn.shape[2]), np.bool_)
            for node, (sampler, own, drawn) in enumerate(zip(self._samplers, steps, draws, strict=True)):
                levels = sampler.random_bytes(own * units * drawn.shape[1]).reshape(own, units, -1)
                np.greater_equal(levels, dropped_levels, out=kept[:own, node, :, : drawn.shape[1]])
            self._kept = torch.from_numpy(kept.view(np.uint8)).to(self._device)

    def _arrange(self, draws: list[Ints]) -> None:
        width = max(drawn.shape[1] for drawn in draws)
        width = _aligned(width) if self._architecture.mlp else max(width, self._batch_rows)
        numbers = np.full((max(map(len, draws)), len(draws), width), -1)
        for node, drawn in enumerate(draws):
            numbers[: len(drawn), node, : drawn.shape[1]] = drawn
        real = numbers >= 0
        if self._samplers[0].training.privacy:
            divisors = np.array([[sampler.batch_rows] for sampler in self._samplers])
        else:
            divisors = np.maximum(real.sum(axis=2, keepdims=True), 1)
        self._shares = real * (1 / divisors).astype(np.float32)
        self._drawn = np.where(real, numbers, np.maximum(numbers[:, :, :1], 0))
        self._spans = [slice(start, start + self._part_rows) for start in range(0, width, self._part_rows)]
        self._held = [self._gather(span) for span in self._spans] if self._is_held else []

    def _gather(self, span: slice) -> _Chunk:
        drawn, shares = self._drawn[:, :, span], self._shares[:, :, span]
        (steps, nodes, width), example, mlp = drawn.shape, self._architecture.example, self._architecture.mlp
        if mlp:
            x = np.empty((*drawn.shape, example.floats + 1), np.float32)
            x[..., -1] = 1
        else:
            x = np.empty((*drawn.shape, *example.shape), example.dtype)
        ys = []
        for node, sampler in enumerate(self._samplers):
            training, numbers = sampler.training, drawn[:, node].ravel()
            if len(training.y):
                rows = rows_of(training.x, numbers)
                if mlp:
                    x[:, node, :, :-1] = example.flat(rows).reshape(steps, width, -1)
                else:
                    x[:, node] = rows.reshape(steps, width, *example.shape)
                ys.append(rows_of(training.y, numbers))
            else:  # Under DP-SGD such a node still sends noise, or its silence would tell.
                x[:, node] = 1
                ys.append(np.zeros((len(numbers), *training.y.shape[1:]), training.y.dtype))
        by_target = self._objective.targets(np.concatenate(ys), self._architecture.outputs)
        targets = np.ascontiguousarray(by_target.reshape(-1, nodes, steps, width).swapaxes(0, 2))
        tensors = (torch.from_numpy(each).to(self._device) for each in (x, targets, shares[:, :, None]))
        return _Chunk._make([*tensors, np.count_nonzero(shares, axis=2)])
