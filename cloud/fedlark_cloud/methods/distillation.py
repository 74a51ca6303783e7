"""Distillation (Mohamed, Jameel and El Gamal, "Knowledge Distillation for Wireless Edge Learning").

Nodes upload rows once, the cloud trains a large teacher on them all, and each node distils it into a small
student of its own. Methods whose uploads are of the same kind share one upload and one teacher.
"""

from bisect import bisect_right
from dataclasses import replace

import numpy as np

from fedlark_cloud import workload
from fedlark_cloud.asking import Answer, NoFacts, Question
from fedlark_cloud.checks import Layout
from fedlark_cloud.job import Job, Outcome
from fedlark_cloud.registry import method
from fedlark_cloud.survey import answered, check_budgets, findings
from fedlark_cloud.teacher import train_teacher
from fedlark_cloud.workload import Workload
from fedlark_core.arrays import Floats, Tensors
from fedlark_core.errors import FedlarkError
from fedlark_core.results import Score
from fedlark_core.tasks.private import CheckBudget, Distil, Source, UploadRows
from fedlark_core.trained_model import TrainedModel

MAX_UPLOADED_CELLS = 2**24
"""Of all nodes together: 64 MB. Past it, the largest nodes upload only some of their rows."""
_HEADER_BYTES = 160
_UPLOAD_DEADLINE_SHARE = 0.25


@method("kd-scr")
def kd_scr(job: Job) -> Outcome:
    """The teacher learns from real rows."""
    return _distil(job, "raw", fine_tune=False)


@method("kd-smote")
def kd_smote(job: Job) -> Outcome:
    """The teacher learns from synthetic rows."""
    return _distil(job, _synthetic(job), fine_tune=False)


@method("tf-kd")
def tf_kd(job: Job) -> Outcome:
    """That teacher is distilled on the node's synthetic rows, and the student fine-tuned on its real ones."""
    return _distil(job, _synthetic(job), fine_tune=True)


def _synthetic(job: Job) -> Source:
    return "private" if job.config.privacy.synthesis == "private" else "smote"


def _distil(job: Job, source: Source, fine_tune: bool) -> Outcome:
    if source == "private":
        check_budgets(job, "sample", CheckBudget())
    found = findings(job, private=source == "private")
    rows = [summary.train_rows for summary in job.nodes.values()]
    most_rows = _fair_share(rows, MAX_UPLOADED_CELLS // found.encoding.inputs)
    upload = UploadRows(source=source, encoding=found.encoding, most_rows=most_rows)
    students = workload.alone(job.account, deadline_share=1 - _UPLOAD_DEADLINE_SHARE)
    if fine_tune and students.steps:
        students = replace(students, steps={node: 2 * steps for node, steps in students.steps.items()})
    job.expect(students)
    teacher = TrainedModel.from_bytes(
        job.once(f"teacher/{source}", lambda inner: _teacher(inner, upload, found.quantiles).to_bytes())
    )
    task = Distil(method=job.method, teacher=teacher.blueprint, upload=upload, fine_tune=fine_tune)
    tensors: Tensors = {"teacher": teacher.weights, "quantiles": found.quantiles}
    return job.scored_round(Question(task, Score, tensors), students)


def _fair_share(rows: list[int], total: int) -> int:
    """The highest limit on each node's rows that keeps their sum within the total."""
    limits = range(1, max(rows) + 1)
    return max(bisect_right(limits, total, key=lambda limit: np.minimum(rows, limit).sum()), 1)


def _teacher(job: Job, upload: UploadRows, quantiles: Floats) -> TrainedModel:
    inputs, classes = upload.encoding.inputs, len(upload.encoding.classes)
    most_rows = {node: min(upload.most_rows, summary.train_rows) for node, summary in job.nodes.items()}

    def check(answer: Answer[NoFacts]) -> None:
        x, y = answer.tensors["x"], answer.tensors["y"]
        if not 0 < len(x) == len(y) <= most_rows[answer.node] or not 0 <= y.min() <= y.max() < classes:
            raise FedlarkError("its upload has an impossible number of rows, or an unknown class")

    layout: Layout = {"x": (np.dtype(np.float32), (None, inputs)), "y": (np.dtype(np.int16), (None,))}
    question = Question(upload, NoFacts, {"quantiles": quantiles}, layout=layout, check=check)
    work = Workload(
        upload_bytes={node: _HEADER_BYTES + rows * (4 * inputs + 2) for node, rows in most_rows.items()},
        step_rows=most_rows,
        rounds=1,
        steps=dict.fromkeys(most_rows, 0),
        deadline_share=_UPLOAD_DEADLINE_SHARE,
    )
    state: Tensors = {}
    for round_ in job.rounds(state, work):
        answers = answered(round_.ask(question), "the upload")
        state["sizes"] = np.array([len(answer.tensors["y"]) for answer in answers])
        state |= {name: np.concatenate([answer.tensors[name] for answer in answers]) for name in layout}
    ends = np.cumsum(state["sizes"])[:-1]
    uploads = list(zip(np.split(state["x"], ends), np.split(state["y"].astype(np.int64), ends), strict=True))
    return train_teacher(job, upload.encoding, uploads)
