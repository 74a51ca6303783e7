"""Shaped and complex examples, targets of any shape, and lazy views, through the trainer and evaluation."""

import tracemalloc
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import nn

from fedlark_core.config.model import ModelSpec, Recipe
from fedlark_core.errors import FedlarkError
from fedlark_core.learning.models.architecture import architecture, flatten
from fedlark_core.learning.models.registry import register_model
from fedlark_core.learning.objectives import CrossEntropy, Fit, Objective
from fedlark_core.learning.training import batches
from fedlark_core.learning.training.trainer import DpSgd, Training, gradient, train
from fedlark_core.secure_random import SecureStream
from support.plain_torch import drawn_batches, torch_optimizer


@dataclass(frozen=True)
class RelativeError(Objective):
    """NMSE, by autograd. A target of zeros would make it NaN, so padding must not be zeros."""

    def loss(self, outputs, targets):
        return (outputs - targets).square().sum(-2) / targets.square().sum(-2)

    def targets(self, y, outputs):
        return y.reshape(len(y), outputs).T.astype(np.float32)

    def gradient(self, outputs, targets):
        with torch.enable_grad():
            leaf = outputs.detach().requires_grad_()
            return torch.autograd.grad(self.loss(leaf, targets).sum(), leaf)[0]

    def row_losses(self, outputs, y):
        return self.loss(torch.tensor(outputs.T), torch.tensor(self.targets(y, outputs.shape[1]))).numpy()

    def fit(self, outputs, y):
        return Fit(float(self.row_losses(outputs, y).mean()), 0.0)

    def metrics(self, outputs, y):
        return {}


class Shaped(nn.Module):
    """Its output has the targets' shape, and it reads its input along each axis in another way."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.given, self.along, self.out = inputs, nn.LazyLinear(2), nn.LazyLinear(outputs)

    def forward(self, x):
        x = x.real + 2 * x.angle() if x.is_complex() else x
        return self.out(self.along(x).tanh().flatten(1)).view(len(x), 2, -1)


register_model("shaped", Shaped)
RECIPE, OBJECTIVE = Recipe(learning_rate=0.02, batch_rows=8), RelativeError()


def node(model, rows, seed):
    generator, shape = np.random.default_rng(seed), (rows, *model.example.shape)
    x = generator.normal(size=shape) + (1j * generator.normal(size=shape) if model.example.is_complex else 0)
    return Training(
        model.initial(seed), x.astype(model.example.dtype), generator.normal(3, 1, (rows, 2, 3)), 4, seed
    )


def test_a_factory_gets_a_number_for_flat_rows_and_otherwise_the_shape():
    for inputs, given in [(5, 5), ((5,), 5), ((5, 2), (5, 2))]:
        model = architecture(ModelSpec(name="shaped"), inputs, 6)
        assert model.module(model.initial(0)).given == given


@pytest.mark.parametrize(
    ("shape", "is_complex"), [((5, 4), False), ((2, 3, 4), False), ((6,), True), ((2, 6), True)]
)
@pytest.mark.parametrize("name", ["shaped", "student", "relu", "cnn"])
def test_any_examples_and_targets_train_as_in_ordinary_torch(name, shape, is_complex):
    spec = {"hidden": (7, 33), "activation": name} if name == "relu" else {"name": name, "hidden": (7,)}
    model = architecture(ModelSpec(**spec, dropout=0), shape, 6, is_complex)
    trainings = [node(model, 17 + seed, seed) for seed in range(5)]
    results = train(model, RECIPE, trainings, objective=OBJECTIVE)
    for training, result in zip(trainings[:2], results, strict=False):
        module = model.module(training.weights)
        optimizer = torch_optimizer(RECIPE, module.parameters())
        for rows in drawn_batches(training, RECIPE):
            optimizer.zero_grad()
            outputs = module(torch.tensor(training.x[rows])).flatten(1)
            OBJECTIVE.loss(outputs.T, torch.tensor(training.y[rows]).flatten(1).T).mean().backward()
            optimizer.step()
        np.testing.assert_allclose(result.weights, flatten(module), atol=1e-5)
        expected = module(torch.tensor(training.x)).flatten(1).detach()
        np.testing.assert_allclose(model.logits(result.weights, training.x), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["shaped", "student", "cbsdnn"])
def test_dp_sgd_with_nothing_clipped_follows_the_objectives_gradient(name):
    model = architecture(ModelSpec(name=name, dropout=0), (2, 6), 6, is_complex=True)
    full = replace(node(model, 9, 0), steps=1, privacy=DpSgd(0, 1, 1e6, SecureStream(), public_rows=9))
    found, empty = train(
        model, Recipe(learning_rate=1), [full, replace(full, x=full.x[:0], y=full.y[:0])], objective=OBJECTIVE
    )
    assert np.array_equal(empty.weights, full.weights)
    slope, step = gradient(model, full.weights, full.x, full.y, OBJECTIVE), full.weights - found.weights
    if name == "cbsdnn":  # its dropout is off in `gradient`
        assert step @ slope > 0.5 * np.linalg.norm(step) * np.linalg.norm(slope)
    else:
        np.testing.assert_allclose(step, slope, atol=1e-6)


def test_one_output_may_come_without_its_axis():
    register_model("one", lambda inputs, outputs: nn.Sequential(nn.Linear(inputs, outputs), nn.Flatten(0)))
    model = architecture(ModelSpec(name="one"), 1, 1)
    x = np.linspace(1, 2, 20, dtype=np.float32)[:, None]
    (result,) = train(
        model,
        Recipe(learning_rate=0.5),
        [Training(model.initial(0), x, 3 * x[:, 0], 300, 0)],
        objective=OBJECTIVE,
    )
    np.testing.assert_allclose(model.logits(result.weights, x), 3 * x, rtol=0.01)


def test_rows_of_another_type_are_refused():
    model = architecture(ModelSpec(), (2, 6), 6)
    training = node(model, 4, 0)
    for x, found in [
        (training.x * 1j, r"complex rows of shape \(2, 6\)"),
        (training.x.reshape(4, -1), "rows of 12 columns"),
    ]:
        with pytest.raises(FedlarkError, match=rf"takes rows of shape \(2, 6\), but got {found}"):
            train(model, RECIPE, [replace(training, x=x)], objective=OBJECTIVE)
        with pytest.raises(FedlarkError, match=found):
            model.logits(training.weights, x)


class OnlyRows:
    """The least that a lazy view has to offer."""

    def __init__(self, view):
        self._view, self.shape, self.dtype = view, view.shape, view.dtype

    def __len__(self):
        return len(self._view)

    def __getitem__(self, rows):
        assert isinstance(rows, slice) or rows.ndim == 1
        return self._view[rows]

    def __array__(self, *_, **__):
        raise AssertionError("it was copied whole")


@pytest.mark.parametrize("name", ["shaped", "student"])
@pytest.mark.parametrize("way", ["batches", "full batch", "private"])
def test_a_lazy_view_gives_what_its_copy_gives(name, way, monkeypatch):
    model = architecture(ModelSpec(name=name), (5, 4), 6)
    windows = sliding_window_view(np.random.default_rng(0).standard_normal((64, 4), np.float32), 5, 0).mT
    y, recipe = (
        node(model, 60, 0).y,
        Recipe(learning_rate=0.1, batch_rows=None if way == "full batch" else 32),
    )

    def trained(x):
        more = (
            {"privacy": DpSgd(1, 0.5, 1, SecureStream(b"a"))} if way == "private" else {"validation": (x, y)}
        )
        return train(model, recipe, [Training(model.initial(0), x, y, 4, 0, **more)], objective=OBJECTIVE)[
            0
        ].weights

    expected = trained(windows.copy())
    monkeypatch.setattr(batches, "_PART_FLOATS", 16 * 26)  # so that each step is gathered in parts
    for x in (OnlyRows(windows), windows.copy()):
        np.testing.assert_allclose(trained(x), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["shaped", "softmax"])
def test_windows_over_a_log_are_never_copied_whole(name):
    model = architecture(ModelSpec(name=name), (100, 8), 6)
    windows = sliding_window_view(np.ones((40_099, 8), np.float32), 100, 0).mT
    weights, y = model.initial(0), np.ones((len(windows), 6), np.float32)
    tracemalloc.start()
    try:
        train(
            model, RECIPE, [Training(weights, windows, y, 2, 0, validation=(windows, y))], objective=OBJECTIVE
        )
        gradient(model, weights, windows, y, OBJECTIVE)
        assert tracemalloc.get_traced_memory()[1] < windows.nbytes / 4
    finally:
        tracemalloc.stop()


def test_an_objective_made_from_a_built_in_one_may_use_autograd():
    class ByAutograd(CrossEntropy):
        def gradient(self, outputs, targets):
            with torch.enable_grad():
                outputs = outputs.clone().requires_grad_()
                return torch.autograd.grad(-(outputs.log_softmax(-2) * targets).sum(), outputs)[0]

    model, x = architecture(ModelSpec(hidden=(4,)), 3, 2), np.random.default_rng(0).random((40, 3), "f4")
    training = Training(model.initial(0), x, (x[:, 0] > 0.5).astype(int), steps=5, seed=0)
    found, expected = (
        train(model, Recipe(learning_rate=0.1), [training], objective=each)[0].weights
        for each in (ByAutograd(), CrossEntropy())
    )
    np.testing.assert_allclose(found, expected, atol=1e-6)
