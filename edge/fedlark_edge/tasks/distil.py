"""A node's side of distillation: the upload for the teacher, and the student that learns from it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from fedlark_core.messages import Reply
from fedlark_core.tasks.private import Distil, UploadRows
from fedlark_core.trained_model import Blueprint, TrainedModel
from fedlark_core.training.trainer import Job, Trained
from fedlark_edge.own_model import keep_and_score, own_job
from fedlark_edge.privacy.uploads import upload_rows
from fedlark_edge.work import Encoded, Examples, Node, SkipError, Work, handles

_VALIDATION_EVERY = 5


@handles(UploadRows)
def upload(work: Work[UploadRows]) -> Iterator[Reply]:
    task = work.task

    def answer(node: Node) -> Reply:
        x, y = upload_rows(work, node, task)
        epsilon = None
        if task.source == "private":
            epsilon = work.epsilon(node, "sample")
        return node.reply({"x": x, "y": y.astype(np.int16)}, epsilon=epsilon)

    return work.each(answer)


@handles(Distil)
def distil(work: Work[Distil]) -> Iterator[Reply]:
    student = Blueprint(spec=work.config.model, encoding=work.task.teacher.encoding)
    if work.task.fine_tune:
        return _distil_then_fine_tune(work, student)

    def prepare(node: Node) -> Job:
        return _taught(work, node, student, _own_rows(work, node), node.steps)

    def answer(node: Node, trained: Trained) -> Reply:
        return keep_and_score(
            work, node, work.task.method, TrainedModel(student, trained.weights), trained.rows
        )

    return work.stacked(student, work.config.alone.recipe, prepare, answer)


def _distil_then_fine_tune(work: Work[Distil], student: Blueprint) -> Iterator[Reply]:
    recipe = work.config.alone.recipe
    distilled: dict[str, Trained] = {}

    def on_synthetic_rows(node: Node) -> Job:
        rows = work.encoded(node, student.encoding)
        with suppress(SkipError):  # A node with no synthetic rows can still learn from the teacher.
            rows = rows._replace(train=upload_rows(work, node, work.task.upload))
        return _taught(work, node, student, rows, node.steps // 2)

    def note(node: Node, trained: Trained) -> Reply:
        distilled[node.id] = trained
        return node.reply()

    def on_real_rows(node: Node) -> Job:
        rows = work.encoded(node, student.encoding)
        return own_job(distilled[node.id].weights, rows, node.steps // 2, work.seed(node, "fine-tuning"))

    def answer(node: Node, trained: Trained) -> Reply:
        rows = distilled[node.id].rows + trained.rows
        return keep_and_score(work, node, work.task.method, TrainedModel(student, trained.weights), rows)

    yield from (reply for reply in work.stacked(student, recipe, on_synthetic_rows, note) if reply.problem)
    taught = replace(work, nodes=[node for node in work.nodes if node.id in distilled])
    yield from taught.stacked(student, recipe, on_real_rows, answer)


def _taught(work: Work[Distil], node: Node, student: Blueprint, rows: Encoded, steps: int) -> Job:
    job = own_job(student.architecture.initial(work.seed(node, "initial")), rows, steps, work.seed(node))
    logits = work.task.teacher.architecture.logits(work.tensors["teacher"], job.x, work.options.device)
    return replace(job, teacher_logits=logits)


def _own_rows(work: Work[Distil], node: Node) -> Encoded:
    """The real rows; but at level `private` the DP ones, as a score would otherwise betray the real."""
    if not work.is_private:
        return work.encoded(node, work.task.teacher.encoding)
    x, y = upload_rows(work, node, work.task.upload.model_copy(update={"source": "private"}))
    held_out = np.arange(1, len(y) + 1) % _VALIDATION_EVERY == 0
    return Encoded(Examples(x[~held_out], y[~held_out]), Examples(x[held_out], y[held_out]))
