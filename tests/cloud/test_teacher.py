import numpy as np
import pytest

from fedlark_cloud.teacher import fit_teacher
from fedlark_core.tensors import load_tensors, save_tensors
from fedlark_core.config.model import ModelSpec, TeacherConfig
from fedlark_core.errors import FedlarkError
from fedlark_core.learning.models.architecture import architecture

CBSDNN = architecture(ModelSpec(name="cbsdnn"), 3, 2)


class Memory:
    def __init__(self, blob=None):
        self.blobs = [blob]

    def load(self):
        return self.blobs[-1] and load_tensors(self.blobs[-1])

    def save(self, tensors):
        self.blobs.append(save_tensors(tensors))


def upload(rows, seed):
    """The label needs two columns together, and the rows come sorted by it."""
    x = np.random.default_rng(seed).standard_normal((rows, 3), np.float32)
    y = (x[:, 0] * x[:, 1] > 0).astype(np.int64)
    return x[np.argsort(y)], np.sort(y)


def test_the_teacher_learns_within_its_step_cap():
    memory, config = Memory(), TeacherConfig(batch_rows=64, max_steps=100)
    weights = fit_teacher(CBSDNN, config, [upload(900, 0), upload(300, 1), upload(0, 2)], 0, memory)
    x, y = upload(500, 9)
    assert (CBSDNN.logits(weights, x).argmax(1) == y).mean() > 0.85
    assert memory.load()["steps"] == [100]


def test_resuming_from_any_checkpoint_gives_the_same_weights():
    memory, config, uploads = Memory(), TeacherConfig(batch_rows=16, max_epochs=3), [upload(70, 0)]
    weights = fit_teacher(CBSDNN, config, uploads, 0, memory)
    assert len(memory.blobs) == 1 + 3 * 4  # 56 training rows are four steps an epoch
    for done in (2, 4, 9, 12):
        resumed = Memory(memory.blobs[done])
        assert np.array_equal(fit_teacher(CBSDNN, config, uploads, 0, resumed), weights)
        assert len(resumed.blobs) == len(memory.blobs) - done


def test_it_stops_early_on_labels_that_are_noise():
    memory, (x, y) = Memory(), upload(100, 0)
    noise = [(x, np.random.default_rng(0).permutation(y))]
    weights = fit_teacher(CBSDNN, TeacherConfig(patience=2, max_steps=None), noise, 0, memory)
    assert memory.load()["steps"] < 30
    assert not np.array_equal(weights, memory.load()["weights"])


def test_too_few_rows_to_hold_any_out_still_train_and_none_is_an_error():
    weights = fit_teacher(CBSDNN, TeacherConfig(max_epochs=2), [upload(3, 0)], 0, Memory())
    assert not np.array_equal(weights, CBSDNN.initial(0))
    with pytest.raises(FedlarkError, match="no node uploaded"):
        fit_teacher(CBSDNN, TeacherConfig(), [], 0, Memory())
