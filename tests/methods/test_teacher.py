import numpy as np

from fedlark_core.config.run import RunConfig
from fedlark_core.learning.encoding import Encoding, Scale
from fedlark_core.wire.messages import Reply
from fedlark_core.wire.records import pack, unpack
from fedlark_edge.node import Examples
from fedlark_methods.built_in.distillation.teacher import Progress, TeacherSettings, train_teacher
from support.engine import Rig

ENCODING = Encoding(scaling="standard", numeric=dict.fromkeys("abc", Scale(0, 1)), classes=("0", "1"))


class Cloud:
    """As much of a job as the teacher uses. It keeps every checkpoint."""

    config, device = RunConfig(), "cpu"

    def __init__(self, blob=None, **settings):
        self.settings, self.blobs = TeacherSettings(**settings), [blob]

    def load(self, kind=Progress):
        return self.blobs[-1] and unpack(kind, self.blobs[-1])

    def save(self, activity, state):
        self.blobs.append(pack(state))

    def teach(self, *uploads):
        rows = Examples(*map(np.concatenate, zip(*uploads, strict=True)))
        return train_teacher(self, ENCODING, rows, [len(y) for _, y in uploads])


def upload(rows, seed):
    """The label needs two columns together, and the rows come sorted by it."""
    x = np.random.default_rng(seed).standard_normal((rows, 3), np.float32)
    y = (x[:, 0] * x[:, 1] > 0).astype(np.int64)
    return x[np.argsort(y)], np.sort(y)


def test_the_teacher_learns_within_its_step_cap():
    cloud = Cloud(batch_rows=64, max_steps=100)
    teacher = cloud.teach(upload(900, 0), upload(300, 1), upload(0, 2))
    assert teacher.fit(*upload(500, 9)).accuracy > 0.85
    assert cloud.load().steps == 100


def test_resuming_from_any_checkpoint_gives_the_same_weights():
    settings = {"batch_rows": 16, "max_epochs": 3}
    cloud = Cloud(**settings)
    weights = cloud.teach(upload(70, 0)).weights
    saved = cloud.blobs[1:]
    assert [unpack(Progress, blob).steps for blob in saved] == list(range(13))  # 56 rows: four steps an epoch
    for done in (0, 2, 4, 9, 12):
        resumed = Cloud(saved[done], **settings)
        assert np.array_equal(resumed.teach(upload(70, 0)).weights, weights)
        assert resumed.blobs[1:] == saved[done:]


def test_it_stops_early_on_labels_that_are_noise():
    cloud, (x, y) = Cloud(patience=2, max_steps=None), upload(100, 0)
    teacher = cloud.teach((x, np.random.default_rng(0).permutation(y)))
    assert cloud.load().steps < 30
    assert not np.array_equal(teacher.weights, cloud.load().weights)


def test_too_few_rows_to_hold_any_out_still_train():
    cloud = Cloud(max_epochs=2)
    teacher = cloud.teach(upload(3, 0))
    assert not np.array_equal(teacher.weights, unpack(Progress, cloud.blobs[1]).weights)


def test_with_no_upload_at_all_the_method_is_refused(tmp_path):
    def withhold(order, reply):
        is_upload = order.task_kind == "upload_rows"
        return Reply(reply.node, absence="skipped", reason="no rows") if is_upload else reply

    result = Rig(tmp_path, {"methods": ["kd-scr", "local"]}, withhold, share="raw").run()
    assert "no node took part in the upload" in result.refused["kd-scr"]
