"""Training the teacher on all uploaded rows, in short stretches with a checkpoint after each."""

import numpy as np
from pydantic import Field

from fedlark_methods import api

_HELD_OUT_SHARE = 0.2
_MOST_HELD_OUT_ROWS = 100_000
"""These measure accuracy to about 0.15 points; scoring more would only cost time."""
_ROWS_PER_THREAD = 512
"""With fewer, threads gain little, and on a busy machine they spend far longer waiting for each other."""
_LEAST_STRETCHES = 16
"""The rate changes only between stretches, so annealing needs a fair number."""
_MOST_STRETCH_ROWS = 2**17
"""A few seconds of work: what a crash loses, and how long a cancellation waits."""


class TeacherSettings(api.Section):
    """The large model that the cloud trains on uploaded rows, with Adam."""

    model: api.ModelSpec = api.ModelSpec(name="cbsdnn")
    """The teacher's model."""
    learning_rate: float = Field(0.004, gt=0, le=1)
    """Adam's step size."""
    batch_rows: int = Field(256, ge=1, le=1_000_000)
    """Rows of one step."""
    max_epochs: int = Field(100, ge=1, le=10_000)
    """Most passes over the uploaded rows."""
    patience: int = Field(5, ge=1, le=10_000)
    """Stop after this many epochs with no gain in accuracy or loss on a fifth of each upload."""
    max_steps: int | None = Field(500, ge=1, le=1_000_000_000)
    """Most steps, whatever the number of rows; unset, only `max_epochs` and `patience` end training."""
    anneal: bool = True
    """Lower the rate steadily towards zero, over the steps that these limits allow."""


class Progress(api.State):
    weights: api.Float32s
    first: api.Float32s
    second: api.Float32s
    steps: int = 0
    best: api.Float32s | None = None
    scores: tuple[float, float, int] = (np.inf, -np.inf, 0)
    """The lowest loss, the highest accuracy, and the epochs since either."""


def train_teacher(
    job: api.Job, encoding: api.Encoding, rows: api.Examples, sizes: api.Ints
) -> api.TrainedModel:
    """The weights of the lowest held-out loss. They are the same however often training was resumed."""
    settings: TeacherSettings = job.settings
    seed, blueprint = (
        api.seed_for(job.config.seed, "teacher"),
        api.Blueprint(spec=settings.model, encoding=encoding),
    )
    model, batch_rows = blueprint.initial(seed), settings.batch_rows
    (x, y), held = _split(rows, sizes, seed)
    epoch_steps = -(-len(y) // batch_rows)
    last_step = min(
        settings.max_epochs * epoch_steps, settings.max_steps or settings.max_epochs * epoch_steps
    )
    stretch = max(1, min(last_step // _LEAST_STRETCHES, _MOST_STRETCH_ROWS // batch_rows))
    zeros = np.zeros(model.parameter_count, np.float32)
    now = job.load(Progress) or Progress(weights=model.weights, first=zeros, second=zeros)
    job.save("training the teacher", now)
    stopping, order = api.EarlyStopping(settings.patience, now.best, *now.scores), None
    while now.steps < last_step and not stopping.exhausted:
        epoch, done = divmod(now.steps, epoch_steps)
        if order is None or done == 0:
            order = api.generator_for(seed, "order", epoch).permutation(len(y))
        steps = min(stretch, epoch_steps - done, last_step - now.steps)
        drawn = order[done * batch_rows : (done + steps) * batch_rows]
        rate = settings.learning_rate * (1 - (now.steps + steps / 2) / last_step if settings.anneal else 1)
        recipe = api.Recipe(optimizer="adam", learning_rate=rate, batch_rows=batch_rows)
        moments = api.Moments(now.first, now.second, now.steps)
        training = api.Training(
            now.weights, x[drawn], y[drawn], steps, api.seed_for(seed, now.steps), moments=moments
        )
        trained = blueprint.train(recipe, training, job.device, max(batch_rows // _ROWS_PER_THREAD, 1))
        if trained.moments is None or not np.isfinite(trained.weights).all():
            raise api.FedlarkError("the teacher diverged: lower teacher.learning_rate")
        if len(held.y) and (done + steps == epoch_steps or trained.moments.steps == last_step):
            stopping.observe(trained.weights, model.with_weights(trained.weights).fit(*held, job.device))
        scores = stopping.loss, stopping.accuracy, stopping.stale_epochs
        now = Progress(weights=trained.weights, **vars(trained.moments), best=stopping.best, scores=scores)
        job.save("training the teacher", now)
    return model.with_weights(now.weights if stopping.best is None else stopping.best)


def _split(rows: api.Examples, sizes: api.Ints, seed: int) -> tuple[api.Examples, api.Examples]:
    """Training rows, and a random fifth of each upload; an upload may be sorted by class."""
    generator = api.generator_for(seed, "split")
    held = np.concatenate([generator.permutation(size) < int(_HELD_OUT_SHARE * size) for size in sizes])
    scored = generator.permutation(np.flatnonzero(held))[:_MOST_HELD_OUT_ROWS]
    return api.Examples(rows.x[~held], rows.y[~held]), api.Examples(rows.x[scored], rows.y[scored])
