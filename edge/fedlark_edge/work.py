"""What a task's node side is given, and how it answers."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from pydantic import BaseModel

from fedlark_core import codec
from fedlark_core.arrays import Float32s, Ints, Tensors
from fedlark_core.config.model import Recipe
from fedlark_core.config.run import RunConfig
from fedlark_core.encoding import Encoding
from fedlark_core.errors import FedlarkError, RefusedError
from fedlark_core.messages import Order, Reply
from fedlark_core.secure_random import SecureStream
from fedlark_core.seeds import seed_for
from fedlark_core.tasks import Task
from fedlark_core.trained_model import Blueprint
from fedlark_edge.data.datasets import Dataset, NodeRows
from fedlark_edge.options import EdgeOptions
from fedlark_edge.privacy.budget import Allowance, allowance
from fedlark_edge.state import NodeState

if TYPE_CHECKING:
    from fedlark_core.training.trainer import Job, Trained

T = TypeVar("T", bound=Task)


class SkipError(FedlarkError):
    """The task does not apply to this node. The run names it and goes on."""


class Examples(NamedTuple):
    x: Float32s
    y: Ints


class Encoded(NamedTuple):
    """A node's rows as model inputs, less those of a class that the encoding does not know."""

    train: Examples
    validation: Examples


@dataclass
class Holding:
    """What the agent keeps in memory for a node between tasks."""

    rows: NodeRows
    encoding_json: str = ""
    encoded: Encoded | None = None


@dataclass
class Node:
    id: str
    state: NodeState
    steps: int
    """The plan's local steps; 0 outside a planned round."""
    tensors: Tensors
    """Sent for this node alone."""
    hold: Callable[[], Holding]

    @property
    def rows(self) -> NodeRows:
        """Read on first use."""
        return self.hold().rows

    def reply(
        self,
        tensors: Tensors | None = None,
        facts: BaseModel | None = None,
        rows: int = 0,
        epsilon: float | None = None,
    ) -> Reply:
        facts_json = "" if facts is None else facts.model_dump_json(exclude_defaults=True)
        return Reply(self.id, codec.encode(tensors or {}), facts_json, rows, epsilon)

    def decline(self, error: FedlarkError) -> Reply:
        if isinstance(error, RefusedError):
            return Reply(self.id, problem="refused", reason=str(error))
        return Reply(
            self.id, problem="skipped" if isinstance(error, SkipError) else "failed", reason=str(error)
        )


@dataclass
class Work(Generic[T]):
    """One task for a batch of the agent's nodes."""

    task: T
    order: Order
    config: RunConfig
    tensors: Tensors
    """Sent for all nodes."""
    nodes: list[Node]
    dataset: Dataset
    options: EdgeOptions
    _encoding_json: dict[int, tuple[Encoding, str]] = field(default_factory=dict)

    def seed(self, node: Node, purpose: str = "") -> int:
        """The same in every method, so that they meet the same luck."""
        return seed_for(self.config.seed, self.order.round, node.id, purpose)

    def series(self, name: str) -> str:
        """Names releases in the ledger. None is reused by a later run, which would show if a row changed."""
        return f"{self.order.run_id}/{name}/"

    @property
    def allowance(self) -> Allowance:
        return allowance(self.config.privacy, self.dataset.reach, self.is_private)

    def epsilon(self, node: Node, *names: str) -> float:
        """Of a method that is made of these series, with what is set aside for its survey and its score."""
        spent = (node.state.spent(self.series(name)) for name in names)
        return sum(spent, self.allowance.set_aside).epsilon(self.config.privacy.delta)

    def secure_stream(self, node: Node, purpose: str = "") -> SecureStream:
        """Randomness for one DP release. Its key never leaves this process."""
        if self.options.simulated_dp:
            return SecureStream(str(self.seed(node, f"dp/{self.order.stage}/{purpose}")).encode())
        return SecureStream()

    def encoded(self, node: Node, encoding: Encoding) -> Encoded:
        """Kept until the node is asked for another encoding. Do not write to the arrays."""
        if id(encoding) not in self._encoding_json:
            self._encoding_json[id(encoding)] = encoding, encoding.model_dump_json()
        _, encoding_json = self._encoding_json[id(encoding)]
        holding = node.hold()
        if holding.encoded is None or holding.encoding_json != encoding_json:
            parts = []
            for rows in (holding.rows.train, holding.rows.validation):
                x, y = encoding.features(rows), encoding.labels(rows)
                parts.append(Examples(x, y) if (y >= 0).all() else Examples(x[y >= 0], y[y >= 0]))
            holding.encoding_json, holding.encoded = encoding_json, Encoded(*parts)
        return holding.encoded

    def train(self, blueprint: Blueprint, recipe: Recipe, jobs: "list[Job]") -> "list[Trained]":
        """Train the jobs as one stacked batch, on this agent's device and threads."""
        from fedlark_core.training.trainer import train  # imports torch

        return train(blueprint.architecture, recipe, jobs, self.options.device, self.options.threads)

    def each(self, answer: Callable[[Node], Reply]) -> Iterator[Reply]:
        """One reply a node. A FedlarkError concerns that node alone."""
        for node in self.nodes:
            try:
                yield answer(node)
            except FedlarkError as error:
                yield node.decline(error)

    def stacked(
        self,
        blueprint: Blueprint,
        recipe: Recipe,
        prepare: "Callable[[Node], Job]",
        answer: "Callable[[Node, Trained], Reply]",
    ) -> Iterator[Reply]:
        """Like `each`, around one stacked training of all the nodes whose job could be prepared."""
        jobs, errors = {}, {}
        for node in self.nodes:
            try:
                jobs[node.id] = prepare(node)
            except FedlarkError as error:
                errors[node.id] = error
        trained = dict(zip(jobs, self.train(blueprint, recipe, list(jobs.values())), strict=True))
        return self.each(
            lambda node: (
                node.decline(errors[node.id]) if node.id in errors else answer(node, trained[node.id])
            )
        )

    @cached_property
    def is_private(self) -> bool:
        """True if even statistics and scores may leave only as DP releases."""
        return self.options.share == "private"


Handler = Callable[[Work[T]], Iterable[Reply]]
HANDLERS: dict[str, tuple[type[Task], Handler[Any]]] = {}


def handles(task_type: type[T]) -> Callable[[Handler[T]], Handler[T]]:
    """Registers the node side of a task. It gives one reply for each of the work's nodes."""

    def register(handler: Handler[T]) -> Handler[T]:
        HANDLERS[task_type.__name__] = task_type, handler
        return handler

    return register
