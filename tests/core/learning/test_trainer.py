"""The trainer against ordinary per-node torch, and against Opacus."""

import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn
from torch.nn import functional

from fedlark_core.config.model import ModelSpec, Recipe
from fedlark_core.errors import FedlarkError
from fedlark_core.learning.models.architecture import architecture, flatten
from fedlark_core.learning.models.registry import register_model
from fedlark_core.learning.objectives import CLASSIFICATION
from fedlark_core.learning.training.batches import Feed, Sampler
from fedlark_core.learning.training.trainer import DpSgd, Moments, Training, gradient, train
from fedlark_core.secure_random import SecureStream
from fedlark_methods.built_in.distillation.objective import Distillation
from support.plain_torch import drawn_batches, ordinary_torch, torch_optimizer

INPUTS, CLASSES = 4, 3


def dense(*middle):
    return lambda inputs, classes: nn.Sequential(
        nn.Linear(inputs, 8), *(layer() for layer in middle), nn.Tanh(), nn.Linear(8, classes)
    )


register_model("tanh", dense())
register_model("batch-norm", dense(lambda: nn.BatchNorm1d(8)))
register_model("dropout", dense(nn.Dropout))
register_model("alpha-dropout", dense(nn.AlphaDropout))


def model(name, dropout=0.0):
    return architecture(ModelSpec(name=name, hidden=(33, 7, 32), dropout=dropout), INPUTS, CLASSES)


def training_for(arch, rows, steps, seed, **extra):
    generator = np.random.default_rng(seed)
    x = generator.standard_normal((rows, INPUTS), np.float32)
    y = (x[:, :CLASSES] + generator.normal(0, 0.5, (rows, CLASSES))).argmax(1)
    return Training(arch.initial(seed), x, y, steps, seed, **extra)


def private(seed, noise=0.0, rate=0.2, clip=0.7):
    return DpSgd(noise, rate, clip, SecureStream(bytes([seed])))


RECIPES = {
    "momentum": Recipe(learning_rate=0.05, batch_rows=16, alpha=0.4, temperature=4),
    "adam": Recipe(optimizer="adam", learning_rate=0.01, batch_rows=16, weight_decay=0.01),
    "full batch": Recipe(learning_rate=0.2, momentum=0, batch_rows=None, proximal=0.3, weight_decay=0.02),
}


@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
@pytest.mark.parametrize("name", ["student", "softmax", "tanh", "batch-norm"])
def test_every_kind_of_training_matches_ordinary_torch(name, recipe):
    arch, generator = model(name), np.random.default_rng(0)
    trainings = [
        training_for(arch, *shape)
        for shape in [(40, 37, 0), (700, 5, 1), (7, 9, 2), (44, 12, 3), (42, 34, 4)]
    ]
    trainings += [
        replace(trainings[3], correction=generator.normal(0, 0.1, arch.parameter_count).astype("f4"))
    ]
    for training, result in zip(trainings, train(arch, recipe, trainings), strict=True):
        np.testing.assert_allclose(result.weights, ordinary_torch(arch, recipe, training), atol=5e-5)
        assert (result.steps, result.rows) == (training.steps, sum(map(len, drawn_batches(training, recipe))))


@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
@pytest.mark.parametrize("name", ["student", "softmax", "tanh", "batch-norm"])
def test_another_objective_matches_its_loss_in_ordinary_torch(name, recipe):
    arch, generator = model(name), np.random.default_rng(0)
    objective = Distillation(recipe.alpha, recipe.temperature)
    plain = [training_for(arch, *shape) for shape in [(40, 37, 0), (700, 5, 1), (44, 12, 3)]]
    teachers = [generator.normal(0, 3, (len(each.y), CLASSES)).astype("f4") for each in plain]
    taught = [
        replace(each, y=objective.taught(each.y, logits))
        for each, logits in zip(plain, teachers, strict=True)
    ]
    results = train(arch, recipe, taught, objective=objective)
    for training, logits, result in zip(plain, teachers, results, strict=True):
        np.testing.assert_allclose(result.weights, ordinary_torch(arch, recipe, training, logits), atol=5e-5)
        assert (result.steps, result.rows) == (training.steps, sum(map(len, drawn_batches(training, recipe))))


def test_an_epoch_visits_every_row_once_in_a_new_order():
    batches = drawn_batches(training_for(model("softmax"), 37, 6, 0), Recipe(batch_rows=16))
    assert [len(rows) for rows in batches] == [16, 16, 5] * 2
    first, second = np.concatenate(batches).reshape(2, -1).tolist()
    assert sorted(first) == sorted(second) == list(range(37))
    assert first != second


@pytest.mark.parametrize("rate", [0.5, 0.25])
def test_alpha_dropout_matches_torch_on_the_same_mask(rate):
    arch = model("student", rate)
    training = training_for(arch, 400, 1, 5)
    (batch,) = Feed(arch, CLASSIFICATION, [Sampler(training, None)], 400, "cpu").parts(0)
    kept = batch.kept[0].T
    assert kept.float().mean() == pytest.approx(1 - rate, abs=0.03)
    # Torch's own layer shows its constants: what a dropped unit becomes, and what a kept 0 and 1 become.
    (floor, at_zero), (_, at_one) = (
        functional.alpha_dropout(torch.full((999,), value), rate, training=True).unique()
        for value in (0.0, 1.0)
    )
    module = arch.module(training.weights)
    hidden = torch.where(
        kept.bool(), at_zero + (at_one - at_zero) * module[:-2](torch.tensor(training.x)), floor
    )
    functional.cross_entropy(module[-1](hidden), torch.tensor(training.y)).backward()
    (result,) = train(arch, Recipe(learning_rate=1, batch_rows=None), [training])
    expected = torch.cat([parameter.grad.ravel() for parameter in module.parameters()])
    np.testing.assert_allclose(training.weights - result.weights, expected, atol=1e-6)


@pytest.mark.filterwarnings("ignore:Full backward hook")
@pytest.mark.parametrize("name", ["student", "softmax", "tanh"])
def test_dp_sgd_clips_each_row_as_opacus_does(name):
    from opacus import GradSampleModule
    from opacus.optimizers import DPOptimizer

    arch, recipe = model(name), Recipe(learning_rate=0.1)
    shapes = [(60, 8, 0), (70, 5, 1), (6, 12, 2)]
    results = train(arch, recipe, [training_for(arch, *s, privacy=private(s[2], clip=1.3)) for s in shapes])
    for shape, result in zip(shapes, results, strict=True):
        training = training_for(arch, *shape, privacy=private(shape[2]))
        module = arch.module(training.weights).train()
        wrapped = GradSampleModule(module)
        optimizer = DPOptimizer(
            torch_optimizer(recipe, module.parameters()),
            noise_multiplier=0,
            max_grad_norm=1.3,
            expected_batch_size=0.2 * shape[0],
        )
        batches = drawn_batches(training, recipe)
        for rows in batches:
            optimizer.zero_grad()
            functional.cross_entropy(
                wrapped(torch.tensor(training.x[rows])), torch.tensor(training.y[rows])
            ).backward()
            optimizer.step()
        np.testing.assert_allclose(result.weights, flatten(module), atol=1e-5)
        assert result.rows == round(0.2 * shape[0] * shape[1])
    assert min(map(len, batches)) == 0


@pytest.mark.parametrize("name", ["student", "cbsdnn"])
def test_an_empty_batch_still_gets_noise_of_the_stated_size(name):
    arch = architecture(ModelSpec(name=name), INPUTS, CLASSES)
    settings = [(1.5, 2.0), (0.5, 1.0)]
    trainings = [
        training_for(arch, 10, 1, 0, privacy=private(n, sigma, 1e-6, clip))
        for n, (sigma, clip) in enumerate(settings)
    ]
    for training, result, (sigma, clip) in zip(
        trainings, train(arch, Recipe(learning_rate=1), trainings), settings, strict=True
    ):
        noise = (result.weights - training.weights) * 10 * 1e-6 / (sigma * clip)
        assert stats.kstest(noise, "norm").pvalue > 0.001


def test_the_seed_tells_nothing_about_private_batches_or_masks():
    arch = model("student", 0.5)
    for rate in (0.3, 1.0):
        trainings = [
            training_for(arch, 50, 1, 0, privacy=DpSgd(0, rate, 1, SecureStream())) for _ in range(2)
        ]
        first, second = train(arch, Recipe(learning_rate=1), trainings)
        assert not np.allclose(first.weights, second.weights, atol=1e-4)


@pytest.mark.parametrize("name", ["student", "dropout", "alpha-dropout"])
def test_a_result_does_not_depend_on_the_other_trainings_or_on_threads(name):
    arch, recipe = model(name, 0.5), Recipe(learning_rate=0.02, batch_rows=32, patience=2)

    def trainings():
        held_out = training_for(arch, 30, 0, 99)
        plain = [training_for(arch, rows, 40 + n, n) for n, rows in enumerate([20, 25, 90, 2500])]
        stopping = [
            training_for(arch, 70 + 30 * n, 80, n, validation=(held_out.x, held_out.y)) for n in range(3)
        ]
        return (
            plain
            + stopping
            + [training_for(arch, 90 + n, 33 + n, n, privacy=private(n, 1.0)) for n in range(3)]
        )

    state = torch.get_rng_state()
    alone = [train(arch, recipe, [training])[0] for training in trainings()]
    for threads in (1, 2):
        for single, grouped in zip(alone, train(arch, recipe, trainings(), threads=threads), strict=True):
            np.testing.assert_allclose(grouped.weights, single.weights, atol=1e-5)
            assert grouped.steps == single.steps
    assert torch.equal(state, torch.get_rng_state())
    assert not np.allclose(
        train(arch, recipe, [replace(trainings()[0], seed=7)])[0].weights, alone[0].weights
    )


def test_a_diverged_node_leaves_its_group_alone():
    arch, recipe = model("student", 0.5), Recipe(batch_rows=16)
    healthy, broken = training_for(arch, 50, 9, 0), training_for(arch, 50, 6, 1)
    broken.x[3] = np.inf
    results = train(arch, recipe, [broken, healthy])
    assert np.isnan(results[0].weights).any()
    np.testing.assert_allclose(results[1].weights, train(arch, recipe, [healthy])[0].weights, atol=1e-6)


def test_early_stopping_keeps_the_epoch_of_the_lowest_validation_loss():
    arch, recipe = model("student"), Recipe(optimizer="adam", learning_rate=0.03, batch_rows=8, patience=3)
    training, held_out = training_for(arch, 24, 600, 0), training_for(arch, 60, 0, 1)
    unknown_class = np.r_[held_out.y, -1]
    (result,) = train(
        arch, recipe, [replace(training, validation=(np.r_[held_out.x, training.x[:1]], unknown_class))]
    )
    epochs = train(arch, recipe, [replace(training, steps=steps) for steps in range(3, result.steps + 1, 3)])
    logits = [torch.tensor(arch.logits(epoch.weights, held_out.x)) for epoch in epochs]
    losses = [functional.cross_entropy(each, torch.tensor(held_out.y)).item() for each in logits]
    right = [(each.argmax(1).numpy() == held_out.y).sum() for each in logits]
    assert max(np.argmin(losses), np.argmax(right)) == len(epochs) - 4
    np.testing.assert_allclose(result.weights, epochs[np.argmin(losses)].weights, atol=1e-5)


@pytest.mark.parametrize("name", ["student", "tanh"])
def test_moments_carry_training_from_one_training_to_the_next(name):
    arch, recipe = model(name), Recipe(optimizer="adam", learning_rate=0.01, batch_rows=None)
    zeros = np.zeros(arch.parameter_count, np.float32)
    training = training_for(arch, 30, 5, 0, moments=Moments(zeros, zeros))
    (half,) = train(arch, recipe, [training])
    (resumed,) = train(arch, recipe, [replace(training, weights=half.weights, moments=half.moments)])
    np.testing.assert_allclose(
        resumed.weights, ordinary_torch(arch, recipe, replace(training, steps=10)), atol=1e-5
    )


@pytest.mark.parametrize("name", ["student", "softmax", "dropout", "batch-norm"])
def test_gradients_match_autograd_in_evaluation_mode(name):
    arch = model(name, 0.5)
    weights, tables = arch.initial(0), [training_for(arch, rows, 0, rows) for rows in (5, 5000, 1)]
    for table in tables:
        loss = CLASSIFICATION.fit(arch.logits(weights, table.x), table.y).loss
        found = gradient(arch, weights, table.x, table.y)
        module = arch.module(weights)
        expected = functional.cross_entropy(module(torch.tensor(table.x)), torch.tensor(table.y))
        slopes = torch.autograd.grad(expected, list(module.parameters()))
        assert loss == pytest.approx(expected.item(), rel=1e-5)
        np.testing.assert_allclose(found, torch.cat([slope.ravel() for slope in slopes]), atol=1e-6)


def test_batch_norm_survives_a_last_batch_of_one_row():
    arch = model("batch-norm")
    (result,) = train(arch, Recipe(batch_rows=16), [training_for(arch, 17, 4, 0)])
    assert np.isfinite(result.weights).all()
    assert arch.module(result.weights)[1].num_batches_tracked == 2


def test_no_rows_or_no_steps_is_no_work_and_inputs_are_never_changed():
    arch = model("student")
    trainings = [training_for(arch, 0, 5, 0), training_for(arch, 9, 0, 0), training_for(arch, 9, 2, 0)]
    for training in trainings:
        training.weights.flags.writeable = training.x.flags.writeable = False
    results = train(arch, Recipe(), trainings)
    assert [(result.steps, result.rows) for result in results] == [(0, 0), (0, 0), (2, 18)]
    assert np.array_equal(results[0].weights, trainings[0].weights)
    assert train(arch, Recipe(), []) == []


def test_a_trainings_rows_are_freed_without_waiting_for_the_cycle_collector():
    training = training_for(model("student"), 50, 3, 0)
    rows = weakref.ref(training.x)
    gc.disable()
    try:
        train(model("student"), Recipe(batch_rows=8), [training])
        del training
        assert rows() is None
    finally:
        gc.enable()


def test_bad_trainings_are_refused():
    arch = model("student")
    training = training_for(arch, 9, 1, 0)
    for change, message in [
        ({"weights": training.weights[1:]}, "weights"),
        ({"x": training.x[:, 1:]}, "4 columns"),
        ({"y": training.y - 1}, "label"),
        ({"privacy": private(0), "validation": (training.x, training.y)}, "cannot stop early"),
    ]:
        with pytest.raises(FedlarkError, match=message):
            train(arch, Recipe(), [replace(training, **change)])
    with pytest.raises(FedlarkError, match="BatchNorm"):
        train(model("batch-norm"), Recipe(), [training_for(model("batch-norm"), 9, 1, 0, privacy=private(0))])
    with pytest.raises(FedlarkError, match="unknown device 'gpu'"):
        train(arch, Recipe(), [training], device="gpu")
