"""What the trainer is given for one node, and what it hands back."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from fedlark_core.arrays import Float32s
from fedlark_core.learning.objectives import Targets
from fedlark_core.secure_random import SecureStream


@dataclass(frozen=True)
class DpSgd:
    """Each step samples every row with probability `sample_rate`, clips each row's gradient to norm `clip`,
    adds noise of deviation `noise_multiplier * clip` to their sum, and divides by the expected batch size."""

    noise_multiplier: float
    sample_rate: float
    clip: float
    stream: SecureStream
    public_rows: int | None = None
    """The row count that the expected batch size follows from, where the true one is a secret."""


@dataclass(frozen=True)
class Moments:
    """An optimizer's memory after `steps` steps, to carry from one training to the next."""

    first: Float32s
    second: Float32s
    steps: int = 0


@dataclass(frozen=True)
class Training:
    """One node's training: `steps` steps from `weights` on the rows `x`, whose targets are `y`."""

    weights: Float32s
    x: NDArray[Any]
    """Examples of any shape, real or complex. It may be a lazy view: like `y`, it is only indexed by rows."""
    y: Targets
    steps: int
    seed: int
    validation: tuple[NDArray[Any], Targets] | None = None
    """Rows scored after each epoch. The weights of the lowest loss are kept, and patience applies."""
    correction: Float32s | None = None
    """Added to every gradient."""
    privacy: DpSgd | None = None
    moments: Moments | None = None
    """Where the optimizer resumes; the result then carries its new moments."""


@dataclass(frozen=True)
class Trained:
    """The new weights, and the work really done.

    Under DP-SGD `rows` is the expected count, because the true batch sizes are part of the secret.
    """

    weights: Float32s
    steps: int
    rows: int
    moments: Moments | None = None
