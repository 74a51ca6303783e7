"""A node's side of distillation: the upload for the teacher, and the student that learns from it."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from fedlark_core.messages import Reply
from fedlark_core.tasks.private import Distil, UploadRows
from fedlark_core.trained_model import Blueprint, TrainedModel
from fedlark_core.training.trainer import Job, Trained
from fedlark_edge.privacy.budget import survey_cost
from fedlark_edge.privacy.uploads import sample_series, upload_rows
from fedlark_edge.scoring import keep, score_model
from fedlark_edge.work import Encoded, Examples, Node, SkipError, Work, handles

_VALIDATION_EVERY = 5


@handles(UploadRows)
def upload(work: Work[UploadRows]) -> Iterator[Reply]:
    task, privacy = work.task, work.config.privacy

    def answer(node: Node) -> Reply:
        x, y = upload_rows(work, node, task)
        epsilon = None
        if task.source == "private":
            sample = node.state.spent(sample_series(node.rows.train, task.encoding, privacy))
            epsilon = (survey_cost(privacy) + sample).epsilon(privacy.delta)
        return node.reply({"x": x, "y": y.astype(np.int16)}, epsilon=epsilon)

    return work.each(answer)


@handles(Distil)
def distil(work: Work[Distil]) -> Iterator[Reply]:
    task, recipe = work.task, work.config.alone.recipe
    student = Blueprint(spec=work.config.model, encoding=task.teacher.encoding)

    def taught(node: Node, rows: Encoded, steps: int) -> Job:
        x, y = rows.train
        if not len(y):
            raise SkipError("none of its training rows has a known class")
        logits = task.teacher.architecture.logits(work.tensors["teacher"], x, work.options.device)
        weights = student.architecture.initial(work.seed(node, "initial"))
        validation = rows.validation if len(rows.validation.y) else None
        return Job(weights, x, y, steps, work.seed(node), teacher_logits=logits, validation=validation)

    def keep_and_score(node: Node, trained: Trained, earlier_rows: int = 0) -> Reply:
        model = TrainedModel(student, trained.weights)
        keep(work, node, task.method, model)
        return node.reply(facts=score_model(work, node, model), rows=earlier_rows + trained.rows)

    if not task.fine_tune:
        return work.stacked(
            student, recipe, lambda node: taught(node, _own_rows(work, node), node.steps), keep_and_score
        )

    distilled: dict[str, Trained] = {}

    def on_synthetic_rows(node: Node) -> Job:
        real = work.encoded(node, student.encoding)
        try:
            return taught(node, real._replace(train=upload_rows(work, node, task.upload)), node.steps // 2)
        except SkipError:  # It has no synthetic rows, and can still learn from the teacher.
            return taught(node, real, node.steps // 2)

    def note(node: Node, trained: Trained) -> Reply:
        distilled[node.id] = trained
        return node.reply()

    def on_real_rows(node: Node) -> Job:
        (x, y), validation = work.encoded(node, student.encoding)
        seed, held_out = work.seed(node, "fine-tuning"), validation if len(validation.y) else None
        return Job(distilled[node.id].weights, x, y, node.steps // 2, seed, validation=held_out)

    declined = [reply for reply in work.stacked(student, recipe, on_synthetic_rows, note) if reply.problem]
    tuned = replace(work, nodes=[node for node in work.nodes if node.id in distilled]).stacked(
        student,
        recipe,
        on_real_rows,
        lambda node, trained: keep_and_score(node, trained, distilled[node.id].rows),
    )
    return chain(declined, tuned)


def _own_rows(work: Work[Distil], node: Node) -> Encoded:
    """The real rows; but at level `private` the DP ones, as a score would otherwise betray the real."""
    if not work.is_private:
        return work.encoded(node, work.task.teacher.encoding)
    x, y = upload_rows(work, node, work.task.upload.model_copy(update={"source": "private"}))
    held_out = np.arange(1, len(y) + 1) % _VALIDATION_EVERY == 0
    return Encoded(Examples(x[~held_out], y[~held_out]), Examples(x[held_out], y[held_out]))
