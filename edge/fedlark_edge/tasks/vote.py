"""Scoring a majority vote of several models."""

from collections.abc import Iterator

import numpy as np

from fedlark_core.messages import Reply
from fedlark_core.tasks.private import Vote
from fedlark_core.trained_model import TrainedModel
from fedlark_edge.privacy.budget import survey_cost, training_series
from fedlark_edge.privacy.uploads import sample_series
from fedlark_edge.scoring import kept, predict, score
from fedlark_edge.work import Node, Work, handles


@handles(Vote)
def vote(work: Work[Vote]) -> Iterator[Reply]:
    task, privacy = work.task, work.config.privacy
    shared = TrainedModel(task.blueprint, work.tensors["weights"])

    def answer(node: Node) -> Reply:
        models = [shared, *(kept(work, node, method) for method in task.own_methods)]
        classes = sorted({name for model in models for name in model.blueprint.encoding.classes})
        test = node.rows.test
        votes = np.zeros((len(test), len(classes)))
        for model in models:
            own = np.searchsorted(classes, model.blueprint.encoding.classes)
            probabilities = predict(model, test)
            votes[np.arange(len(test)), own[probabilities.argmax(axis=1)]] += 1
            votes[:, own] += probabilities / (len(models) + 1)  # less than one vote in all: it breaks ties
        series = (
            training_series(work.order.run_id, task.global_method),
            sample_series(node.rows.train, task.blueprint.encoding, privacy),
        )
        epsilon = (survey_cost(privacy) + node.state.spent(*series)).epsilon(privacy.delta)
        return node.reply(
            facts=score(work, node, votes / votes.sum(axis=1, keepdims=True), classes), epsilon=epsilon
        )

    return work.each(answer)
