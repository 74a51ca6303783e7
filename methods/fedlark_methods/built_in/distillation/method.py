"""The three methods, on the cloud and on the nodes."""

from bisect import bisect_right
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedlark_methods import api
from fedlark_methods.built_in.distillation.objective import Distillation
from fedlark_methods.built_in.distillation.smote import smote
from fedlark_methods.built_in.distillation.teacher import TeacherSettings, train_teacher

MAX_UPLOADED_CELLS = 2**24
"""Of all nodes together: 64 MB. Past it, the largest nodes upload only some of their rows."""
_HEADER_BYTES = 160
_UPLOAD_DEADLINE_SHARE = 0.25
_VALIDATION_EVERY = 5
_SHARED: dict[str, Any] = {"settings": TeacherSettings, "section": "teacher"}


class Upload(api.Record):
    """How a node makes the rows that it offers the teacher."""

    level: api.Level
    """What it needs: `private` is SMOTE on a DP sample, `smote` is SMOTE on the rows, and `raw` the rows."""
    survey: api.Findings
    most_rows: int
    privacy: api.PrivacyConfig


class Uploaded(api.Record):
    x: api.Float32s
    y: NDArray[np.int16]


@api.method("kd-scr", ignores=[*api.ROUND_KEYS, "privacy"], **_SHARED)
def kd_scr(job: api.Job) -> api.Outcome:
    """The teacher learns from real rows."""
    return _distil(job, "raw", fine_tune=False)


@api.method("kd-smote", ignores=api.ROUND_KEYS, **_SHARED)
def kd_smote(job: api.Job, fine_tune: bool = False) -> api.Outcome:
    """The teacher learns from synthetic rows."""
    return _distil(job, "private" if job.config.privacy.synthesis == "private" else "smote", fine_tune)


@api.method("tf-kd", ignores=api.ROUND_KEYS, **_SHARED)
def tf_kd(job: api.Job) -> api.Outcome:
    """That teacher is distilled on the node's synthetic rows, and the student fine-tuned on its real ones."""
    return kd_smote(job, fine_tune=True)


def _distil(job: api.Job, level: api.Level, fine_tune: bool) -> api.Outcome:
    api.require_classes(job)
    if job.config.objective:
        raise api.RefusedError("distillation has its own objective, and cannot take another")
    if level == "private":
        api.check_budgets(job, "sample")
    config, survey = job.config, api.findings(job, private=level == "private")
    rows, most_in_all = (
        [own.train_rows for own in job.nodes.values()],
        MAX_UPLOADED_CELLS // survey.encoding.inputs,
    )
    most_rows = bisect_right(range(1, max(rows) + 1), most_in_all, key=lambda n: np.minimum(rows, n).sum())
    upload = Upload(level=level, survey=survey, most_rows=max(most_rows, 1), privacy=config.privacy)
    teacher = job.once(f"teacher/{level}", api.TrainedModel, lambda: _teach(job, upload))
    flops = api.row_flops(api.Blueprint(spec=config.model, encoding=teacher.encoding)).training
    students = job.alone(2 if fine_tune else 1, row_flops=flops, deadline_share=1 - _UPLOAD_DEADLINE_SHARE)
    students = students.with_more_flops(max(rows) * api.row_flops(teacher.blueprint).forward)
    return job.scored_round(distil(teacher, upload, config.model, config.alone.recipe, fine_tune), students)


def _teach(job: api.Job, upload: Upload) -> api.TrainedModel:
    encoding = upload.survey.encoding
    most_rows = {node: min(upload.most_rows, own.train_rows) for node, own in job.nodes.items()}

    def check(node: str, rows: Uploaded) -> None:
        is_sized = 0 < len(rows.x) == len(rows.y) <= most_rows[node]
        if not is_sized or not 0 <= rows.y.min() <= rows.y.max() < len(encoding.classes):
            raise api.FedlarkError("its upload has an impossible number of rows, or an unknown class")

    sizes = {node: _HEADER_BYTES + rows * (4 * encoding.inputs + 2) for node, rows in most_rows.items()}
    workload = api.Workload(
        sizes, most_rows, 1, dict.fromkeys(most_rows, 0), deadline_share=_UPLOAD_DEADLINE_SHARE
    )
    workload = workload.with_more_bytes(0, down=api.size_bytes(upload))
    state: dict[str, Any] = {}
    for round_ in job.rounds(state, workload):
        replies = round_.ask(
            upload_rows(upload),
            layout={"x": ("f4", (None, encoding.inputs)), "y": ("i2", (None,))},
            check=check,
        )
        parts = replies.at_least_one("the upload").values()
        state["sizes"] = np.array([len(part.y) for part in parts])
        state |= {name: np.concatenate([getattr(part, name) for part in parts]) for name in ("x", "y")}
    return train_teacher(job, encoding, api.Examples(state["x"], state["y"].astype(np.int64)), state["sizes"])


@api.task(level=lambda asked: asked.upload.level)
async def upload_rows(node: api.Node, upload: Upload) -> Uploaded:
    x, y = _offered(node, upload)
    if upload.level == "private":
        await node.written()  # Or else each node waits for the disk alone, to read its ledger.
        api.Releases(node, upload.privacy).report("sample")
    return Uploaded(x=x, y=y.astype(np.int16))


def _offered(node: api.Node, upload: Upload) -> api.Examples:
    """The same rows whenever the run asks, so that a repeated round reveals nothing new."""
    encoding, rows = upload.survey.encoding, node.rows.train
    if upload.level == "private":
        rows = api.Releases(node, upload.privacy).sample(encoding, upload.survey.quantiles)
    rows = rows[encoding.labels(rows) >= 0]
    if len(rows) > (most_rows := min(upload.most_rows, node.rows.sizes[0])):
        drawn = api.generator_for(node.run_seed, "upload", node.id).permutation(len(rows))
        rows = rows[np.sort(drawn[:most_rows])]
    x, y = encoding.features(rows), encoding.labels(rows)
    if upload.level != "raw":
        x, y = smote(x, y, upload.privacy.smote_neighbours, api.seed_for(node.run_seed, "smote", node.id))
    if not len(y):
        raise api.SkipError("it has too few distinct rows of any class to upload")
    return api.Examples(x, y)


@api.task(level=lambda asked: "sums" if asked.fine_tune else "private")
async def distil(
    node: api.Node,
    teacher: api.TrainedModel,
    upload: Upload,
    spec: api.ModelSpec,
    recipe: api.Recipe,
    fine_tune: bool,
) -> api.Score:
    """With `fine_tune`, half of the steps distil on the synthetic rows, and half train on the real ones."""
    if node.is_private:  # A student that had seen real rows would betray them by its score.
        x, y = _offered(node, upload.model_copy(update={"level": "private"}))
        held = np.arange(1, len(y) + 1) % _VALIDATION_EVERY == 0
        rows, validation = api.Examples(x[~held], y[~held]), api.Examples(x[held], y[held])
    else:
        rows, validation = node.examples(teacher.encoding)
    if fine_tune:
        with suppress(api.SkipError):  # A node with no synthetic rows can still learn from the teacher.
            rows = _offered(node, upload)
    objective, steps = Distillation(recipe.alpha, recipe.temperature), node.steps // (2 if fine_tune else 1)
    taught = api.Examples(rows.x, objective.taught(rows.y, node.outputs(teacher, rows.x)))
    student = api.Blueprint(spec=spec, encoding=teacher.encoding).initial(node.seed("initial"))
    student = await node.train(
        student, recipe, taught, steps=steps, validation=validation, objective=objective
    )
    if fine_tune:
        student = await node.train(student, recipe, steps=steps, validation=validation, purpose="fine-tuning")
    node.keep(student)
    return api.Releases(node, upload.privacy).score(student)
