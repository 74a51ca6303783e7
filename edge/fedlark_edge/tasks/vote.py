"""Scoring a majority vote of several models."""

from collections.abc import Iterator

import numpy as np

from fedlark_core.messages import Reply
from fedlark_core.tasks.private import Vote
from fedlark_core.trained_model import TrainedModel
from fedlark_edge.scoring import kept, predict, score
from fedlark_edge.work import Node, Work, handles


@handles(Vote)
def vote(work: Work[Vote]) -> Iterator[Reply]:
    task = work.task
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
        epsilon = work.epsilon(node, task.global_method, "sample")
        return node.reply(
            facts=score(node, votes / votes.sum(axis=1, keepdims=True), classes), epsilon=epsilon
        )

    return work.each(answer)
