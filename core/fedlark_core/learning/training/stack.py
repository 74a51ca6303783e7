"""What the training loop needs from a model: the weights of a group of nodes, and their gradient."""

from collections.abc import Iterable
from typing import Protocol

from torch import Tensor

from fedlark_core.arrays import Float32s
from fedlark_core.learning.objectives import Objective
from fedlark_core.learning.training.batches import Batch


class Stack(Protocol):
    """`weights` and `gradient` are flat, hold every node's parameters, and are in the stack's own order."""

    weights: Tensor
    gradient: Tensor
    blocks: list[Tensor]
    """All of `gradient`, as (nodes, floats) views. A node's floats lie alike in stacks of any size."""

    def pack(self, by_node: Tensor) -> Tensor:
        """From (nodes, parameters) to the stack's order."""

    def unpack(self, flat: Tensor) -> Tensor:
        """From the stack's order to (nodes, parameters)."""

    def vector(self, node: int) -> Float32s:
        """A copy of one node's whole model."""

    def of(self, nodes: list[int]) -> "Stack":
        """A stack that goes on with only these nodes. This one can still `unpack`."""

    def backpropagate(self, parts: Iterable[Batch], objective: Objective, limits: Tensor | None) -> None:
        """Set `gradient` to the sum over a step's rows. With `limits`, (nodes, 1, 1), each row's part is
        first clipped to that norm, and a row that overflows counts as zero, or the NaN would betray it."""
