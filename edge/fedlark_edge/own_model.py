"""Training a model that stays on its node: the job, and the reply once it is done."""

from typing import Any

from fedlark_core.arrays import Float32s
from fedlark_core.messages import Reply
from fedlark_core.trained_model import TrainedModel
from fedlark_core.training.job import Job
from fedlark_edge.scoring import keep, score_model
from fedlark_edge.work import Encoded, Node, SkipError, Work


def own_job(weights: Float32s, rows: Encoded, steps: int, seed: int) -> Job:
    """Stops early on the validation rows, if there are any."""
    if not len(rows.train.y):
        raise SkipError("none of its training rows has a known class")
    return Job(
        weights, *rows.train, steps, seed, validation=rows.validation if len(rows.validation.y) else None
    )


def keep_and_score(
    work: Work[Any], node: Node, method: str, model: TrainedModel, rows_processed: int
) -> Reply:
    keep(work, node, method, model)
    return node.reply(facts=score_model(work, node, model), rows=rows_processed)
