"""What an example is, where it is more than one flat row with a class. All nodes of a run have one form."""

import math
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from fedlark_core.arrays import Float32s
from fedlark_core.config.data import MAX_HISTORY, MAX_ROWS, MAX_TARGETS, Name, TimeFormat
from fedlark_core.config.section import Section

MAX_ARRAY_CELLS = 1_000_000
_MOST_CHANNELS = 16
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


class Array(Section):
    """A column whose every cell is an array: a sequence, an image or a burst of I/Q samples."""

    name: Name
    shape: tuple[Annotated[int, Field(ge=1)], ...] = Field(min_length=1, max_length=8)
    is_complex: bool = False

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if math.prod(self.shape) > MAX_ARRAY_CELLS:
            raise ValueError(f"an example has at most {MAX_ARRAY_CELLS:,} cells")
        return self

    @property
    def real_shape(self) -> tuple[int, ...]:
        """A complex number is its real part, then its imaginary one."""
        return (*self.shape, 2) if self.is_complex else self.shape

    @property
    def channels(self) -> tuple[str, ...]:
        """The parts that are each scaled as one: those along a short last axis, or else the whole."""
        count = 1 if self.is_complex or self.shape[-1] > _MOST_CHANNELS else self.shape[-1]
        return (self.name,) if count == 1 else tuple(f"{self.name}[{index}]" for index in range(count))

    def sample(self, values: NDArray[Any], channel: int) -> Float32s:
        """One cell of each example. Its own content picks which, so a changed example changes one cell."""
        reals = np.ascontiguousarray(values).view(np.float32).reshape(len(values), math.prod(self.real_shape))
        cells = reals[:, channel :: len(self.channels)]
        keys = (reals.view(np.uint32).sum(axis=1, dtype=np.uint64) * _GOLDEN_RATIO) >> np.uint64(32)
        return np.asarray(cells[np.arange(len(cells)), keys.astype(np.int64) % cells.shape[1]])


class Window(Section):
    """An example is the `history` latest rows of a log, and its label is `horizon` rows after the last."""

    history: int = Field(ge=1, le=MAX_HISTORY)
    horizon: int = Field(ge=0, le=MAX_ROWS)
    node: Name = "node"
    time: Name | None = None
    time_format: TimeFormat | None = None
    """With `node` and `time`, the settings that put new rows in the same order."""

    @property
    def span(self) -> int:
        return self.history + self.horizon


class Form(Section):
    targets: tuple[Name, ...] = Field(default=(), max_length=MAX_TARGETS)
    """For regression, the label's columns."""
    target_array: Array | None = None
    """If the label is one."""
    array: Array | None = None
    """The only input, if that is one."""
    window: Window | None = None

    @property
    def is_flat(self) -> bool:
        return self.array is None and self.window is None

    @property
    def forecasts(self) -> bool:
        """Whether the targets are quantities whose own past is known."""
        return bool(self.targets and self.window and self.window.horizon)

    @property
    def target_shape(self) -> tuple[int, ...]:
        return self.target_array.real_shape if self.target_array else (len(self.targets),)

    @property
    def target_columns(self) -> tuple[str, ...]:
        """The names under which the targets are surveyed. No real column has a capital letter."""
        names = self.target_array.channels if self.target_array else self.targets
        return tuple(f"Target {name}" for name in names)

    def __str__(self) -> str:
        arrays = [each for each in (self.array, self.target_array) if each]
        said = [f"{'complex ' * each.is_complex}{each.name!r} of shape {each.shape}" for each in arrays]
        return " and ".join(said) or "flat rows"


PLAIN = Form()
