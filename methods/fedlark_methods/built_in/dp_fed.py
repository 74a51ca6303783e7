"""Federated averaging in which every node trains by DP-SGD, so that each update is private by itself.

A node fixes its noise from the steps of the first plan, and leaves when its budget is spent.
"""

import math
import statistics
from dataclasses import replace

from fedlark_methods import api

_MOST_NOISE = 0.25
"""The noise that a weight may gather in all rounds, as a share of the first weights' deviation."""
_FACTS_BYTES = 64


class Server(api.State):
    model: api.TrainedModel
    spent: set[str] = set()
    first_plan: tuple[int, int] | None = None
    """Its rounds, and its steps in each."""


@api.task(level="private")
async def train_privately(
    node: api.Node,
    model: api.TrainedModel,
    recipe: api.Recipe,
    privacy: api.PrivacyConfig,
    rounds: int,
    steps: int | None,
) -> api.PrivateUpdate:
    """The node can expect `rounds` of `steps`, or else of its own planned steps."""
    return await api.Releases(node, privacy).train(model, recipe, rounds * (steps or node.steps))


@api.method("dp-fed", ignores=["alone", "update_bits", "monitor", "recipe.learning_rate"])
def dp_fed(job: api.Job) -> api.Outcome:
    config, privacy = job.config, job.config.privacy
    epochs = (config.local_epochs or 0) * math.ceil((config.rounds or 0) * config.participation)
    api.check_budgets(job, job.method, config.recipe.batch_rows, epochs or None)
    start = job.new_model(api.survey(job, private=True))
    start.blueprint.architecture.check_private()
    recipe = config.recipe.model_copy(update={"learning_rate": privacy.learning_rate})
    everyone = job.federated(
        start, recipe, upload_bytes=api.size_bytes(api.Update(update=start.weights)) + _FACTS_BYTES
    )
    state, down = Server(model=start), {"model": everyone.down} if everyone.down else {}

    def unspent(_: api.Clock) -> api.Workload:
        return replace(
            everyone, step_rows={n: rows for n, rows in everyone.step_rows.items() if n not in state.spent}
        )

    for round_ in job.rounds(state, unspent):
        rounds, steps = state.first_plan = state.first_plan or (
            round_.plan.rounds_left,
            int(round_.plan.steps.max()),
        )
        own_rounds = math.ceil(rounds * config.participation)
        task = train_privately(
            state.model, recipe, privacy, own_rounds, None if config.local_epochs else steps
        )
        replies = round_.updates(task, start, reducer := job.reducer(), down=down)
        update = reducer.result()
        if replies and privacy.noise_multiplier is None:
            update = update * _damping(
                round_, replies, recipe.learning_rate * privacy.clip / (1 - recipe.momentum), rounds, start
            )
        state.model = start.with_weights(state.model.weights + update)
        state.spent |= {node for node, reply in replies.items() if reply.is_spent}
        round_.is_last |= state.spent >= everyone.step_rows.keys()
    return job.evaluate(state.model)


def _damping(
    round_: api.Round,
    replies: api.Replies[api.PrivateUpdate],
    gain: float,
    rounds: int,
    start: api.TrainedModel,
) -> float:
    """Shortens the server's step where the noise of all rounds would drown the model, as in a small fleet."""
    variances = [
        (gain * reply.noise_multiplier / round_.workload.step_rows[node]) ** 2 * round_.steps[node]
        for node, reply in replies.items()
    ]
    noise = math.sqrt(rounds * statistics.median(variances) / len(replies))
    allowed = _MOST_NOISE * float(start.weights.std())
    return allowed / noise if 0 < allowed < noise else 1.0
