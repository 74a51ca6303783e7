"""Federated averaging in which every node trains by DP-SGD, so that each update is private by itself.

A node fixes its noise from the steps of the first plan, and leaves when its budget is spent.
"""

import math
import statistics
from dataclasses import replace

import numpy as np

from fedlark_cloud.aggregation import aggregate
from fedlark_cloud.asking import Answers, Question
from fedlark_cloud.job import Job, Outcome
from fedlark_cloud.registry import method
from fedlark_cloud.rounds import Round
from fedlark_cloud.scheduling import Clock
from fedlark_cloud.survey import check_budgets, survey
from fedlark_cloud.workload import Workload, federated
from fedlark_core import codec
from fedlark_core.arrays import Tensors
from fedlark_core.config.model import Recipe
from fedlark_core.tasks.private import Budget, CheckBudget, TrainPrivately
from fedlark_core.trained_model import TrainedModel

_BUDGET_BYTES = 64
_MOST_NOISE = 0.25
"""The noise that a weight may gather in all rounds, as a share of the first weights' deviation."""


@method("dp-fed")
def dp_fed(job: Job) -> Outcome:
    config = job.config
    epochs = (
        config.rounds
        and config.local_epochs
        and config.local_epochs * math.ceil(config.rounds * config.participation)
    )
    check_budgets(job, job.method, CheckBudget(batch_rows=config.recipe.batch_rows, epochs=epochs))
    model = job.new_model(survey(job, private=True))
    model.blueprint.architecture.check_private()
    recipe = config.recipe.model_copy(update={"learning_rate": config.privacy.learning_rate})
    everyone = federated(job.account, recipe, len(codec.encode({"update": model.weights})) + _BUDGET_BYTES)
    position = {node: i for i, node in enumerate(job.nodes)}
    state: Tensors = {"weights": model.weights, "spent": np.zeros(len(position), bool)}

    def unspent(_: Clock) -> Workload:
        step_rows = {
            node: rows for node, rows in everyone.step_rows.items() if not state["spent"][position[node]]
        }
        return replace(everyone, step_rows=step_rows)

    for round_ in job.rounds(state, unspent):
        plan = round_.schedule.plan
        rounds, steps = state.setdefault(
            "first_plan", np.array([plan.rounds_left, plan.steps.max()])
        ).tolist()
        task = TrainPrivately(
            blueprint=model.blueprint,
            recipe=recipe,
            expected_rounds=rounds * config.participation,
            expected_steps=None if config.local_epochs else steps,
        )
        answers = round_.updates(Question(task, Budget, {"weights": state["weights"]}), model)
        update = aggregate(job, {answer.node: answer.tensors["update"] for answer in answers})
        if answers and config.privacy.noise_multiplier is None:
            update = update * _damping(round_, answers, recipe, rounds, model)
        state["weights"] = state["weights"] + update
        for answer in answers:
            state["spent"][position[answer.node]] = answer.facts.is_spent
        round_.is_last |= bool(state["spent"].all())
    return job.evaluate(model.with_weights(state["weights"]))


def _damping(
    round_: Round, answers: Answers[Budget], recipe: Recipe, rounds: int, start: TrainedModel
) -> float:
    """Shortens the server's step where the noise of all rounds would drown the model, as in a small fleet."""
    clip = round_.account.session.config.privacy.clip
    gain = recipe.learning_rate * clip / (1 - recipe.momentum)
    variances = [
        (gain * answer.facts.noise_multiplier / round_.workload.step_rows[answer.node]) ** 2
        * round_.steps[answer.node]
        for answer in answers
    ]
    noise = math.sqrt(rounds * statistics.median(variances) / len(answers))
    allowed = _MOST_NOISE * float(start.weights.std())
    return allowed / noise if 0 < allowed < noise else 1.0
