"""A log's encoded rows as overlapping windows, which are made only as they are asked for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from fedlark_core.arrays import Float32s, Ints

MOST_CHANGE = 8.0
"""In deviations. A change is clipped here as an input, so that one spike cannot upset a model."""
CONTEXT_GAIN = np.float32(0.25)
"""The other inputs are many and say less than the targets' own past, so they start out smaller."""


@dataclass(frozen=True, eq=False)
class Windows:
    """Indexed by example, it reads as an array of shape (examples, history, inputs)."""

    log: Float32s
    """(rows, inputs)."""
    ends: Ints
    """Each window's latest row."""
    history: int
    latest: Float32s
    """(examples, targets). The log's last columns, one a target, are given as their change from these."""

    dtype, ndim = np.dtype(np.float32), 3

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.ends), self.history, self.log.shape[1]

    def __len__(self) -> int:
        return len(self.ends)

    def __getitem__(self, index: Any) -> Float32s:
        x: Float32s = self.log.take(self.ends[index][..., None] + np.arange(1 - self.history, 1), axis=0)
        if targets := self.latest.shape[1]:
            changes = np.clip(x[..., -targets:] - self.latest[index][..., None, :], -MOST_CHANGE, MOST_CHANGE)
            x[..., -targets:] = np.where(np.isnan(changes), 0, changes)
        return x

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[:], dtype)


def picked(x: NDArray[Any], index: Any) -> NDArray[Any]:
    """`x[index]`, of which windows stay unmade."""
    if isinstance(lazy := cast(object, x), Windows):
        return cast(NDArray[Any], replace(lazy, ends=lazy.ends[index], latest=lazy.latest[index]))
    return np.asarray(x[index])


def joined(parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """`np.concatenate`, of which windows stay unmade."""
    lazy = [part for part in cast(Sequence[object], parts) if isinstance(part, Windows)]
    if len(lazy) < len(parts):
        return np.concatenate(parts)
    starts = np.cumsum([0, *(len(part.log) for part in lazy[:-1])])
    whole = Windows(
        np.concatenate([part.log for part in lazy]),
        np.concatenate([part.ends + start for part, start in zip(lazy, starts, strict=True)]),
        lazy[0].history,
        np.concatenate([part.latest for part in lazy]),
    )
    return cast(NDArray[Any], whole)
