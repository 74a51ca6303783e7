"""What a task's node side is given."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from fedlark_core.arrays import Float32s, Tensors
from fedlark_core.config.model import Recipe
from fedlark_core.errors import RefusedError, SkipError
from fedlark_core.learning import windows
from fedlark_core.learning.encoding import Encoding
from fedlark_core.learning.flops import RowFlops, row_flops
from fedlark_core.learning.objectives import Fit, Objective, Targets
from fedlark_core.learning.trained_model import Blueprint, TrainedModel
from fedlark_core.learning.training.inputs import DpSgd, Trained, Training
from fedlark_core.results import Score
from fedlark_core.seeds import seed_for
from fedlark_core.wire.messages import Order
from fedlark_edge.data.datasets import Dataset, NodeRows
from fedlark_edge.memory import Memory
from fedlark_edge.options import EdgeOptions
from fedlark_edge.serving.learner import WARMING_ROWS, online_metrics, scores_online, warmed_adapter
from fedlark_edge.serving.recent import newest
from fedlark_edge.serving.shelf import keep_model, model_key
from fedlark_edge.stacking import together
from fedlark_edge.state import NodeState

if TYPE_CHECKING:
    from fedlark_core.learning.models.architecture import Architecture

S = TypeVar("S")
T = TypeVar("T")
RESIDUAL = "__rest__"


class Examples(NamedTuple):
    """Rows as a model's inputs and targets."""

    x: Float32s
    y: Targets

    def picked(self, index: Any) -> "Examples":
        """Unlike `x[index]`, it leaves windows unmade."""
        return Examples(windows.picked(self.x, index), self.y[index])

    def joined(self, other: "Examples") -> "Examples":
        return Examples(windows.joined([self.x, other.x]), np.concatenate([self.y, other.y]))


class Traits(NamedTuple):
    """What follows from a blueprint."""

    architecture: "Architecture"
    objective: Objective
    flops: RowFlops

    @classmethod
    def of(cls, blueprint: Blueprint) -> "Traits":
        return cls(blueprint.architecture, blueprint.objective, row_flops(blueprint))


@dataclass
class Holding:
    """What the agent keeps in memory for a node between tasks."""

    rows: NodeRows
    encoding: Encoding | None = None
    encoding_json: str = ""
    examples: tuple[Examples, ...] = ()
    held_out: tuple[Encoding, Examples] | None = None
    """Kept by the node that scores those rows for a curve."""
    secure_session: object = None


@dataclass
class Node:
    """One node, while it works on one task. Its passes over rows are counted, and charged."""

    id: str
    steps: int
    """The plan's local steps; 0 outside a planned round."""
    run_seed: int
    order: Order
    options: EdgeOptions
    dataset: Dataset
    store: NodeState
    hold: Callable[[NodeState], Holding]
    unnarrowed: Callable[[], Dataset]
    rows_processed: int = 0
    flops: float = 0
    """Add to it for work that the methods here did not do."""
    epsilon: float | None = None
    memory: Memory | None = None
    known: dict[tuple[int, object], tuple[Any, Any]] = field(default_factory=dict)
    """What has been worked out about an object, by its id. The nodes of a batch share it."""

    @property
    def rows(self) -> NodeRows:
        """The training, validation and test rows, before any encoding."""
        return self.hold(self.store).rows

    @property
    def state(self) -> Tensors:
        """Arrays by name that last from task to task within the method, on whichever agent has the node."""
        self.memory = self.memory or Memory(self.store, self.order)
        return self.memory.arrays

    @property
    def is_private(self) -> bool:
        """True if even statistics and scores may leave only as DP releases."""
        return self.options.share == "private"

    def drop_residuals(self) -> None:
        """Forgets what codecs dropped of its earlier uploads, as when the cloud has thrown those away."""
        for key in [key for key in self.state if key.startswith(RESIDUAL)]:
            del self.state[key]

    def seed(self, purpose: str = "") -> int:
        """For this node and round. It is the same in every method, so that they meet the same luck."""
        return seed_for(self.run_seed, self.order.round, self.id, purpose)

    def traits(self, blueprint: Blueprint) -> Traits:
        return self.derived(blueprint, Traits.of)

    async def written(self) -> None:
        """Returns once all that it has stored is on disk. Nodes that await this wait together."""
        if self.store.commits and self.id in self.store.commits.latest:
            await together(_nothing, None, None)
            self.store.settle()

    def derived(self, source: S, derive: Callable[[S], T]) -> T:
        """`derive(source)`, worked out once for all the nodes of a batch."""
        if (key := (id(source), derive)) not in self.known:
            self.known[key] = source, derive(source)  # Holding the source keeps its id its own.
        found: T = self.known[key][1]
        return found

    def examples(self, encoding: Encoding) -> tuple[Examples, Examples]:
        """The training and validation rows, less those of an unknown class. Do not write to the arrays."""
        holding = self.hold(self.store)
        # The same task gives the same object. Comparing as JSON minds the order of the columns.
        if holding.encoding is not encoding and holding.encoding_json != (
            text := self.derived(encoding, Encoding.model_dump_json)
        ):
            parts = []
            for rows in (holding.rows.train, holding.rows.validation):
                x, y = encoding.features(rows), encoding.labels(rows)
                parts.append(
                    Examples(x, y) if encoding.targets or (y >= 0).all() else Examples(x, y).picked(y >= 0)
                )
            holding.examples, holding.encoding_json = tuple(parts), text
        holding.encoding = encoding
        return holding.examples[0], holding.examples[1]

    async def train(
        self,
        model: TrainedModel,
        recipe: Recipe,
        examples: Examples | None = None,
        *,
        steps: int | None = None,
        validation: Examples | None = None,
        correction: Float32s | None = None,
        objective: Objective | None = None,
        privacy: DpSgd | None = None,
        purpose: str = "",
    ) -> TrainedModel:
        """By default for the planned steps on the training rows, stacked with the agent's other nodes.

        With `validation`, the weights of its lowest loss are kept. `correction` is added to each gradient.
        Trainings of one round need distinct `purpose`s to draw distinct batches.
        """
        x, y = examples or self.examples(model.encoding)[0]
        if not len(y) and not privacy:
            raise SkipError("none of its training rows has a known class")
        steps = self.steps if steps is None else steps
        training = Training(model.weights, x, y, steps, self.seed(purpose), validation, correction, privacy)
        options, (architecture, usual, flops) = self.options, self.traits(model.blueprint)
        shared = architecture, recipe, options.device, options.threads, objective or usual
        trained = await together(_train_stacked, shared, training)
        epochs = math.ceil(trained.rows / max(len(y), 1))
        self.rows_processed += trained.rows
        self.flops += (
            trained.rows * flops.training + epochs * len(validation.y if validation else ()) * flops.forward
        )
        return model.with_weights(trained.weights)

    def outputs(self, model: TrainedModel, x: Float32s) -> Float32s:
        """For encoded rows."""
        self.flops += len(x) * self.traits(model.blueprint).flops.forward
        return model.outputs(x, self.options.device)

    def fit(self, model: TrainedModel, examples: Examples) -> Fit:
        return model.blueprint.objective.fit(self.outputs(model, examples.x), examples.y)

    def gradient(self, model: TrainedModel) -> Float32s:
        """Of the mean loss on the training rows."""
        from fedlark_core.learning.training.trainer import gradient  # imports torch

        x, y = self.examples(model.encoding)[0]
        self.rows_processed += len(y)
        self.flops += len(y) * row_flops(model.blueprint).training
        return gradient(model.blueprint.architecture, model.weights, x, y, model.blueprint.objective)

    def score(self, model: TrainedModel, online: bool = False) -> Score:
        """Exactly, on the test rows. `online` adds, free of charge, how it does if it learns from each."""
        if self.is_private:
            raise RefusedError("an exact score needs sharing level 'sums', and the edge allows 'private'")
        test, encoding = self.rows.test, model.encoding
        x = encoding.features(test)
        outputs = self.outputs(model, x)
        metrics = model.blueprint.metrics(outputs, test)
        if online and scores_online(encoding):
            past = newest((self.rows.train, self.rows.validation), WARMING_ROWS)
            metrics |= online_metrics(
                warmed_adapter(model, past), encoding, x, outputs, encoding.labels(test)
            )
        return Score.of(metrics, len(test))

    def keep(self, model: TrainedModel) -> None:
        """Makes it the node's own model for this method, to serve and export. It never leaves the edge."""
        keep_model(self.store, self.order.run_id, self.order.method, model, self.options.keep_global_models)

    def kept(self, method: str) -> TrainedModel:
        """The node's own model for a method of this run."""
        blob = self.store.get(model_key(self.order.run_id, method))
        if blob is None:
            raise SkipError(f"it has no {method} model")
        return TrainedModel.from_bytes(blob)


def _nothing(_: None, items: list[None]) -> list[None]:
    return items


def _train_stacked(shared: Any, trainings: list[Training]) -> list[Trained]:
    from fedlark_core.learning.training.trainer import train  # imports torch

    architecture, recipe, *rest = shared
    return train(architecture, recipe, trainings, *rest)
