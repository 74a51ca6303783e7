"""Training the teacher on all uploaded rows, in short stretches with a checkpoint after each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np

from fedlark_cloud.job import Job
from fedlark_cloud.session import Session
from fedlark_core import codec
from fedlark_core.arrays import Float32s, Ints, Tensors
from fedlark_core.config.model import Recipe, TeacherConfig
from fedlark_core.encoding import Encoding
from fedlark_core.errors import FedlarkError
from fedlark_core.seeds import generator_for, seed_for
from fedlark_core.trained_model import TrainedModel
from fedlark_core.training.job import Job as TrainingJob
from fedlark_core.training.job import Moments

if TYPE_CHECKING:
    from fedlark_core.models.architecture import Architecture

Table = tuple[Float32s, Ints]

_HELD_OUT_SHARE = 0.2
_MOST_HELD_OUT_ROWS = 100_000
"""These measure accuracy to about 0.15 points; scoring more would only cost time."""
_ROWS_PER_THREAD = 512
"""With fewer, threads gain little, and on a busy machine they spend far longer waiting for each other."""
_LEAST_STRETCHES = 16
"""The rate changes only between stretches, so annealing needs a fair number."""
_MOST_STRETCH_ROWS = 2**17
"""A few seconds of work: what a crash loses, and how long a cancellation waits."""


class Checkpoint(Protocol):
    def load(self) -> Tensors | None: ...

    def save(self, tensors: Tensors) -> None: ...


@dataclass(frozen=True)
class _RunCheckpoint:
    session: Session
    key: str

    def load(self) -> Tensors | None:
        blob = self.session.load(self.key)
        return codec.decode(blob) if blob else None

    def save(self, tensors: Tensors) -> None:
        self.session.save({self.key: codec.encode(tensors)})
        self.session.check()


def train_teacher(job: Job, encoding: Encoding, uploads: Sequence[Table]) -> TrainedModel:
    """The run's teacher for these encoded uploads. After a crash it resumes from the run's store."""
    session, config = job.session, job.config.teacher
    session.say("training the teacher")
    model = job.new_model(encoding, config.model)
    checkpoint = _RunCheckpoint(session, f"training/{job.scope}")
    seed = seed_for(job.config.seed, "teacher")
    weights = fit_teacher(
        model.blueprint.architecture, config, uploads, seed, checkpoint, session.services.device
    )
    return model.with_weights(weights)


def fit_teacher(
    architecture: "Architecture",
    config: TeacherConfig,
    uploads: Sequence[Table],
    seed: int,
    checkpoint: Checkpoint,
    device: str = "cpu",
) -> Float32s:
    """The weights of the lowest held-out loss. They are the same however often training was resumed."""
    import torch

    from fedlark_core.training.early_stopping import EarlyStopping
    from fedlark_core.training.trainer import train

    (x, y), (held_x, held_y) = _split(uploads, seed)
    epoch_steps = -(-len(y) // config.batch_rows)
    last_step = min(config.max_epochs * epoch_steps, config.max_steps or config.max_epochs * epoch_steps)
    stretch = max(1, min(last_step // _LEAST_STRETCHES, _MOST_STRETCH_ROWS // config.batch_rows))
    state = checkpoint.load() or _start(architecture, seed)
    weights, moments = state["weights"], Moments(state["first"], state["second"], int(state["steps"][0]))
    loss, accuracy, stale_epochs = state["scores"]
    stopping = EarlyStopping(config.patience, state.get("best"), loss, accuracy, int(stale_epochs))
    order = None
    threads = min(torch.get_num_threads(), max(config.batch_rows // _ROWS_PER_THREAD, 1))
    while (step := moments.steps) < last_step and not stopping.exhausted:
        epoch, done = divmod(step, epoch_steps)
        if order is None or done == 0:
            order = generator_for(seed, "order", epoch).permutation(len(y))
        steps = min(stretch, epoch_steps - done, last_step - step)
        rows = order[done * config.batch_rows : (done + steps) * config.batch_rows]
        rate = config.learning_rate * (1 - (step + steps / 2) / last_step if config.anneal else 1)
        recipe = Recipe(optimizer="adam", learning_rate=rate, batch_rows=config.batch_rows)
        job = TrainingJob(weights, x[rows], y[rows], steps, seed_for(seed, step), moments=moments)
        (trained,) = train(architecture, recipe, [job], device, threads)
        assert trained.moments is not None
        weights, moments = trained.weights, trained.moments
        if not np.isfinite(weights).all():
            raise FedlarkError("the teacher diverged: lower teacher.learning_rate")
        if len(held_y) and (done + steps == epoch_steps or moments.steps == last_step):
            stopping.observe(weights, architecture.logits(weights, held_x, device), held_y)
        scores = [stopping.loss, stopping.accuracy, stopping.stale_epochs]
        best = {} if stopping.best is None else {"best": stopping.best}
        checkpoint.save(_state(weights, moments, scores) | best)
    return weights if stopping.best is None else stopping.best


def _start(architecture: "Architecture", seed: int) -> Tensors:
    zeros = np.zeros(architecture.parameter_count, np.float32)
    return _state(architecture.initial(seed), Moments(zeros, zeros), [np.inf, -np.inf, 0])


def _state(weights: Float32s, moments: Moments, scores: list[float]) -> Tensors:
    return {
        "weights": weights,
        "first": moments.first,
        "second": moments.second,
        "steps": np.array([moments.steps]),
        "scores": np.array(scores),
    }


def _split(uploads: Sequence[Table], seed: int) -> tuple[Table, Table]:
    """Training rows, and a random fifth of each upload; an upload may be sorted by class."""
    if not any(len(y) for _, y in uploads):
        raise FedlarkError("no node uploaded any rows, so there is nothing to train the teacher on")
    generator = generator_for(seed, "split")
    x, y = (np.concatenate(part) for part in zip(*uploads, strict=True))
    held = np.concatenate(
        [generator.permutation(len(own)) < int(_HELD_OUT_SHARE * len(own)) for _, own in uploads]
    )
    scored = generator.permutation(np.flatnonzero(held))[:_MOST_HELD_OUT_ROWS]
    return (x[~held], y[~held]), (x[scored], y[scored])
