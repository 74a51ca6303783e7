"""Scoring a global model."""

from collections.abc import Iterator

from fedlark_core.messages import Reply
from fedlark_core.tasks.basic import Evaluate
from fedlark_core.trained_model import TrainedModel
from fedlark_edge.scoring import keep, score_model
from fedlark_edge.work import Node, Work, handles


@handles(Evaluate)
def evaluate(work: Work[Evaluate]) -> Iterator[Reply]:
    model = TrainedModel(work.task.blueprint, work.tensors["weights"])

    def answer(node: Node) -> Reply:
        if work.options.keep_global_models:
            keep(work, node, work.task.method, model)
        return node.reply(facts=score_model(work, node, model))

    return work.each(answer)
