import sys

import numpy as np
import pytest
import torch
from scipy.special import expit
from torch import nn

from fedlark_core.config.model import ModelSpec, Recipe
from fedlark_core.errors import FedlarkError
from fedlark_core.learning.models.architecture import architecture, flatten
from fedlark_core.learning.models.cbsdnn import BidirectionalSru
from fedlark_core.learning.models.registry import register_model
from fedlark_core.learning.training.trainer import Training, train


def own(factory, inputs=4, classes=2):
    register_model("own", factory)
    return architecture(ModelSpec(name="own"), inputs, classes)


def rows(count, inputs):
    return np.random.default_rng(0).standard_normal((count, inputs), np.float32)


@pytest.mark.parametrize(("inputs", "steps"), [(5, 1), (5, 4), (6, 3)])
def test_sru_follows_its_recurrence(inputs, steps):
    width, layer = 3, BidirectionalSru(inputs, 3)
    w = {name: value.detach().numpy().astype(float) for name, value in layer.named_parameters()}
    x = rows(steps, inputs)
    expected = np.zeros((steps, 2 * width))
    for unit in range(2 * width):
        c = 0.0
        for t in range(steps) if unit < width else reversed(range(steps)):
            f = expit(w["forget.weight"][unit] @ x[t] + w["peepholes"][0, unit] * c + w["forget.bias"][unit])
            r = expit(w["reset.weight"][unit] @ x[t] + w["peepholes"][1, unit] * c + w["reset.bias"][unit])
            c = f * c + (1 - f) * (w["candidate.weight"][unit] @ x[t])
            skip = x[t, unit] if inputs == 2 * width else w["skip.weight"][unit] @ x[t]
            expected[t, unit] = r * c + (1 - r) * skip
    np.testing.assert_allclose(torch.cat(layer(torch.tensor(x).split(1))).detach(), expected, atol=1e-5)


def test_the_student_is_the_published_one():
    arch = architecture(ModelSpec(), 3, 2)
    layers = [type(layer).__name__ for layer in arch.module(arch.initial(0))]
    assert layers == [*["Linear", "SELU"] * 4, "AlphaDropout", "Linear"]
    assert arch.size == arch.parameter_count == 4 * 50 + 3 * 51 * 50 + 51 * 2


@pytest.mark.parametrize(("name", "inputs"), [("student", 3), ("softmax", 784), ("cbsdnn", 3), ("cnn", 784)])
def test_a_vector_stands_for_its_module(name, inputs):
    arch, x = architecture(ModelSpec(name=name), inputs, 10), rows(1100, inputs)
    weights = arch.initial(2**62)
    assert weights.dtype == np.float32
    assert np.array_equal(weights, arch.initial(2**62))
    assert not np.array_equal(weights, arch.initial(1))
    assert np.array_equal(flatten(arch.module(weights)), weights)
    np.testing.assert_allclose(
        arch.logits(weights, x), arch.module(weights)(torch.tensor(x)).detach(), atol=1e-5
    )
    assert arch.logits(weights, x[:0]).shape == (0, 10)
    arch.check_private()


def test_the_cnn_learns_where_a_spot_is():
    arch, y = architecture(ModelSpec(name="cnn"), 784, 2), np.arange(200) % 2
    x = rows(200, 784) * 0.1
    x[np.arange(200), 100 + 500 * y] += 3
    recipe = Recipe(optimizer="adam", learning_rate=0.01, batch_rows=20)
    (result,) = train(arch, recipe, [Training(arch.initial(0), x[:100], y[:100], 30, 0)])
    assert (arch.logits(result.weights, x[100:]).argmax(1) == y[100:]).all()


def test_batch_norm_statistics_and_counters_average():
    arch = own(lambda inputs, classes: nn.Sequential(nn.BatchNorm1d(inputs), nn.Linear(inputs, classes)))
    x, y = rows(20, 4), np.arange(20) % 2
    trainings = [
        Training(arch.initial(0), x + shift, y, steps, 0) for shift, steps in [(0, 1), (5, 2), (-2, 2)]
    ]
    trained = [result.weights for result in train(arch, Recipe(), trainings)]
    layers = [arch.module(weights)[0] for weights in trained]
    mean = arch.module(np.mean(trained, axis=0))[0]
    assert arch.size - arch.parameter_count == 4 + 4 + 1
    torch.testing.assert_close(mean.running_mean, sum(layer.running_mean for layer in layers) / 3)
    assert (mean.num_batches_tracked.dtype, mean.num_batches_tracked.item()) == (torch.int64, 2)


def test_frozen_parameters_stay_and_lazy_layers_work():
    arch = own(
        lambda inputs, classes: nn.Sequential(
            nn.Linear(inputs, 3).requires_grad_(False), nn.LazyLinear(classes)
        )
    )
    training = Training(arch.initial(0), rows(20, 4), np.arange(20) % 2, 3, 0)
    (result,) = train(arch, Recipe(weight_decay=0.1), [training])
    assert (result.weights != training.weights).tolist() == [True] * 8 + [False] * 15


def test_a_module_that_writes_to_its_input_leaves_the_rows_alone():
    arch, x = (
        own(lambda inputs, classes: nn.Sequential(nn.ReLU(inplace=True), nn.Linear(inputs, classes))),
        rows(9, 4),
    )
    arch.logits(arch.initial(0), x)
    assert np.array_equal(x, rows(9, 4))


class RunningMean(nn.Linear):
    def __init__(self, inputs, classes):
        super().__init__(inputs, classes)
        self.register_buffer("seen", torch.zeros(inputs))

    def forward(self, x):
        if self.training:
            self.seen += x.mean(0)
        return super().forward(x - self.seen)


class Branching(nn.Linear):
    def forward(self, x):
        return super().forward(x if x.isfinite().all() else x.nan_to_num())


@pytest.mark.parametrize(
    ("factory", "cause"),
    [
        (lambda i, c: nn.Sequential(nn.Linear(i, c), nn.BatchNorm1d(c)), "BatchNorm layer '1'"),
        (RunningMean, "buffer 'seen' changes"),
        (Branching, "row by row"),
    ],
)
def test_dp_refuses_what_would_void_it(factory, cause):
    with pytest.raises(FedlarkError, match=cause):
        own(factory).check_private()


@pytest.mark.parametrize(
    ("factory", "cause"),
    [
        (lambda i, c: nn.Linear(i, 1), "must give 2 outputs a row"),
        (lambda i, c: nn.Linear(i + 1, c), "fails on rows of 4 columns"),
        (lambda i, c: nn.AdaptiveAvgPool1d(c), "no trainable parameters"),
    ],
)
def test_an_unusable_model_is_named_before_training(factory, cause):
    with pytest.raises(FedlarkError, match=cause):
        own(factory)


def test_bad_names_and_shapes_are_explained():
    with pytest.raises(FedlarkError, match=r"unknown model 'os:system'.*student"):
        architecture(ModelSpec(name="os:system"), 4, 2)
    with pytest.raises(FedlarkError, match="built in"):
        register_model("student", nn.Linear)
    with pytest.raises(FedlarkError, match="square images"):
        architecture(ModelSpec(name="cnn"), 12, 2)


def test_an_installed_package_can_offer_a_model(tmp_path, monkeypatch):
    (info := tmp_path / "lab-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: lab\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[fedlark.models]\nlab-linear = torch.nn:Linear\n")
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    assert architecture(ModelSpec(name="lab-linear"), 4, 2).size == 10


def test_models_in_one_pass_give_what_their_modules_do_and_keep_a_nan_to_themselves():
    arch = architecture(ModelSpec(), 4, 3)
    weights, xs = [arch.initial(seed) for seed in range(3)], [rows(count, 4) for count in (5, 40, 1)]
    weights[2][0] = np.nan
    *sound, diverged = arch.logits_of_each(weights, xs, "cpu")
    for own_weights, x, found in zip(weights, xs, sound, strict=False):
        expected = arch.module(own_weights).eval()(torch.from_numpy(x)).detach()
        np.testing.assert_allclose(found, expected, atol=1e-5)
    assert np.isnan(diverged).all()
