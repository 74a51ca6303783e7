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
from fedlark_core.secure_random import SecureStream
from fedlark_core.learning.training.batches import Feed, Sampler
from fedlark_core.learning.training.loss import Loss
from fedlark_core.learning.training.mlp_stack import dropout_of
from fedlark_core.learning.training.trainer import DpSgd, Job, Moments, gradients, train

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


def job_for(arch, rows, steps, seed, **extra):
    generator = np.random.default_rng(seed)
    x = generator.standard_normal((rows, INPUTS), np.float32)
    y = (x[:, :CLASSES] + generator.normal(0, 0.5, (rows, CLASSES))).argmax(1)
    return Job(arch.initial(seed), x, y, steps, seed, **extra)


def private(seed, noise=0.0, rate=0.2, clip=0.7):
    return DpSgd(noise, rate, clip, SecureStream(bytes([seed])))


def torch_optimizer(recipe, parameters):
    shared = {"lr": recipe.learning_rate, "weight_decay": recipe.weight_decay}
    if recipe.optimizer == "adam":
        return torch.optim.Adam(parameters, betas=(recipe.momentum, 0.999), **shared)
    return torch.optim.SGD(parameters, momentum=recipe.momentum, **shared)


def drawn_batches(job, recipe):
    drawn = Sampler(job, recipe.batch_rows).draw(job.steps)
    return [rows[rows >= 0] for rows in np.broadcast_to(drawn, (job.steps, drawn.shape[1]))]


def ordinary_torch(arch, recipe, job):
    module = arch.module(job.weights).train()
    optimizer = torch_optimizer(recipe, module.parameters())
    start = torch.tensor(job.weights[: arch.parameter_count])
    for rows in drawn_batches(job, recipe):
        logits = module(torch.tensor(job.x[rows]))
        loss = functional.cross_entropy(logits, torch.tensor(job.y[rows]))
        if job.teacher_logits is not None:
            heat = recipe.temperature
            teacher = (torch.tensor(job.teacher_logits[rows]) / heat).softmax(1)
            divergence = functional.kl_div((logits / heat).log_softmax(1), teacher, reduction="batchmean")
            loss = recipe.alpha * loss + (1 - recipe.alpha) * heat**2 * divergence
        flat = nn.utils.parameters_to_vector(module.parameters())
        loss = loss + recipe.proximal / 2 * (flat - start).square().sum()
        if job.correction is not None:
            loss = loss + flat @ torch.tensor(job.correction)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return flatten(module)


RECIPES = {
    "momentum": Recipe(learning_rate=0.05, batch_rows=16, alpha=0.4, temperature=4),
    "adam": Recipe(optimizer="adam", learning_rate=0.01, batch_rows=16, weight_decay=0.01),
    "full batch": Recipe(learning_rate=0.2, momentum=0, batch_rows=None, proximal=0.3, weight_decay=0.02),
}


@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
@pytest.mark.parametrize("name", ["student", "softmax", "tanh", "batch-norm"])
def test_every_kind_of_job_matches_ordinary_torch(name, recipe):
    arch, generator = model(name), np.random.default_rng(0)
    jobs = [
        job_for(arch, *shape) for shape in [(40, 37, 0), (700, 5, 1), (7, 9, 2), (44, 12, 3), (42, 34, 4)]
    ]
    jobs += [
        replace(job, teacher_logits=generator.normal(0, 3, (len(job.y), 3)).astype("f4")) for job in jobs[:2]
    ]
    jobs += [replace(jobs[3], correction=generator.normal(0, 0.1, arch.parameter_count).astype("f4"))]
    for job, result in zip(jobs, train(arch, recipe, jobs), strict=True):
        np.testing.assert_allclose(result.weights, ordinary_torch(arch, recipe, job), atol=5e-5)
        assert (result.steps, result.rows) == (job.steps, sum(map(len, drawn_batches(job, recipe))))


def test_an_epoch_visits_every_row_once_in_a_new_order():
    batches = drawn_batches(job_for(model("softmax"), 37, 6, 0), Recipe(batch_rows=16))
    assert [len(rows) for rows in batches] == [16, 16, 5] * 2
    first, second = np.concatenate(batches).reshape(2, -1).tolist()
    assert sorted(first) == sorted(second) == list(range(37))
    assert first != second


@pytest.mark.parametrize("rate", [0.5, 0.25])
def test_alpha_dropout_matches_torch_on_the_same_mask(rate):
    arch = model("student", rate)
    job = job_for(arch, 400, 1, 5)
    kept = Feed([Sampler(job, None)], Loss(), CLASSES, dropout_of(arch.mlp), 1, "cpu").batch(0).kept[0].T
    assert kept.float().mean() == pytest.approx(1 - rate, abs=0.03)
    # Torch's own layer shows its constants: what a dropped unit becomes, and what a kept 0 and 1 become.
    (floor, at_zero), (_, at_one) = (
        functional.alpha_dropout(torch.full((999,), value), rate, training=True).unique()
        for value in (0.0, 1.0)
    )
    module = arch.module(job.weights)
    hidden = torch.where(kept.bool(), at_zero + (at_one - at_zero) * module[:-2](torch.tensor(job.x)), floor)
    functional.cross_entropy(module[-1](hidden), torch.tensor(job.y)).backward()
    (result,) = train(arch, Recipe(learning_rate=1, batch_rows=None), [job])
    expected = torch.cat([parameter.grad.ravel() for parameter in module.parameters()])
    np.testing.assert_allclose(job.weights - result.weights, expected, atol=1e-6)


@pytest.mark.filterwarnings("ignore:Full backward hook")
@pytest.mark.parametrize("name", ["student", "softmax", "tanh"])
def test_dp_sgd_clips_each_row_as_opacus_does(name):
    from opacus import GradSampleModule
    from opacus.optimizers import DPOptimizer

    arch, recipe = model(name), Recipe(learning_rate=0.1)
    shapes = [(60, 8, 0), (70, 5, 1), (6, 12, 2)]
    results = train(arch, recipe, [job_for(arch, *s, privacy=private(s[2], clip=1.3)) for s in shapes])
    for shape, result in zip(shapes, results, strict=True):
        job = job_for(arch, *shape, privacy=private(shape[2]))
        module = arch.module(job.weights).train()
        wrapped = GradSampleModule(module)
        optimizer = DPOptimizer(
            torch_optimizer(recipe, module.parameters()),
            noise_multiplier=0,
            max_grad_norm=1.3,
            expected_batch_size=0.2 * shape[0],
        )
        batches = drawn_batches(job, recipe)
        for rows in batches:
            optimizer.zero_grad()
            functional.cross_entropy(wrapped(torch.tensor(job.x[rows])), torch.tensor(job.y[rows])).backward()
            optimizer.step()
        np.testing.assert_allclose(result.weights, flatten(module), atol=1e-5)
        assert result.rows == round(0.2 * shape[0] * shape[1])
    assert min(map(len, batches)) == 0


@pytest.mark.parametrize("name", ["student", "cbsdnn"])
def test_an_empty_batch_still_gets_noise_of_the_stated_size(name):
    arch = architecture(ModelSpec(name=name), INPUTS, CLASSES)
    settings = [(1.5, 2.0), (0.5, 1.0)]
    jobs = [
        job_for(arch, 10, 1, 0, privacy=private(n, sigma, 1e-6, clip))
        for n, (sigma, clip) in enumerate(settings)
    ]
    for job, result, (sigma, clip) in zip(
        jobs, train(arch, Recipe(learning_rate=1), jobs), settings, strict=True
    ):
        noise = (result.weights - job.weights) * 10 * 1e-6 / (sigma * clip)
        assert stats.kstest(noise, "norm").pvalue > 0.001


def test_the_seed_tells_nothing_about_private_batches_or_masks():
    arch = model("student", 0.5)
    for rate in (0.3, 1.0):
        jobs = [job_for(arch, 50, 1, 0, privacy=DpSgd(0, rate, 1, SecureStream())) for _ in range(2)]
        first, second = train(arch, Recipe(learning_rate=1), jobs)
        assert not np.allclose(first.weights, second.weights, atol=1e-4)


@pytest.mark.parametrize("name", ["student", "dropout", "alpha-dropout"])
def test_a_result_does_not_depend_on_the_other_jobs_or_on_threads(name):
    arch, recipe = model(name, 0.5), Recipe(learning_rate=0.02, batch_rows=32, patience=2)

    def jobs():
        held_out = job_for(arch, 30, 0, 99)
        plain = [job_for(arch, rows, 40 + n, n) for n, rows in enumerate([20, 25, 90, 2500])]
        stopping = [job_for(arch, 70 + 30 * n, 80, n, validation=(held_out.x, held_out.y)) for n in range(3)]
        return (
            plain + stopping + [job_for(arch, 90 + n, 33 + n, n, privacy=private(n, 1.0)) for n in range(3)]
        )

    state = torch.get_rng_state()
    alone = [train(arch, recipe, [job])[0] for job in jobs()]
    for threads in (1, 2):
        for single, grouped in zip(alone, train(arch, recipe, jobs(), threads=threads), strict=True):
            np.testing.assert_allclose(grouped.weights, single.weights, atol=1e-5)
            assert grouped.steps == single.steps
    assert torch.equal(state, torch.get_rng_state())
    assert not np.allclose(train(arch, recipe, [replace(jobs()[0], seed=7)])[0].weights, alone[0].weights)


def test_a_diverged_node_leaves_its_group_alone():
    arch, recipe = model("student", 0.5), Recipe(batch_rows=16)
    healthy, broken = job_for(arch, 50, 9, 0), job_for(arch, 50, 6, 1)
    broken.x[3] = np.inf
    results = train(arch, recipe, [broken, healthy])
    assert np.isnan(results[0].weights).any()
    np.testing.assert_allclose(results[1].weights, train(arch, recipe, [healthy])[0].weights, atol=1e-6)


def test_early_stopping_keeps_the_epoch_of_the_lowest_validation_loss():
    arch, recipe = model("student"), Recipe(optimizer="adam", learning_rate=0.03, batch_rows=8, patience=3)
    job, held_out = job_for(arch, 24, 600, 0), job_for(arch, 60, 0, 1)
    unknown_class = np.r_[held_out.y, -1]
    (result,) = train(arch, recipe, [replace(job, validation=(np.r_[held_out.x, job.x[:1]], unknown_class))])
    epochs = train(arch, recipe, [replace(job, steps=steps) for steps in range(3, result.steps + 1, 3)])
    logits = [torch.tensor(arch.logits(epoch.weights, held_out.x)) for epoch in epochs]
    losses = [functional.cross_entropy(each, torch.tensor(held_out.y)).item() for each in logits]
    right = [(each.argmax(1).numpy() == held_out.y).sum() for each in logits]
    assert max(np.argmin(losses), np.argmax(right)) == len(epochs) - 4
    np.testing.assert_allclose(result.weights, epochs[np.argmin(losses)].weights, atol=1e-5)


@pytest.mark.parametrize("name", ["student", "tanh"])
def test_moments_carry_training_from_one_job_to_the_next(name):
    arch, recipe = model(name), Recipe(optimizer="adam", learning_rate=0.01, batch_rows=None)
    zeros = np.zeros(arch.parameter_count, np.float32)
    job = job_for(arch, 30, 5, 0, moments=Moments(zeros, zeros))
    (half,) = train(arch, recipe, [job])
    (resumed,) = train(arch, recipe, [replace(job, weights=half.weights, moments=half.moments)])
    np.testing.assert_allclose(
        resumed.weights, ordinary_torch(arch, recipe, replace(job, steps=10)), atol=1e-5
    )


@pytest.mark.parametrize("name", ["student", "softmax", "dropout", "batch-norm"])
def test_gradients_match_autograd_in_evaluation_mode(name):
    arch = model(name, 0.5)
    weights, tables = arch.initial(0), [job_for(arch, rows, 0, rows) for rows in (5, 5000, 1)]
    for table, (loss, gradient) in zip(
        tables, gradients(arch, weights, [(t.x, t.y) for t in tables]), strict=True
    ):
        module = arch.module(weights)
        expected = functional.cross_entropy(module(torch.tensor(table.x)), torch.tensor(table.y))
        slopes = torch.autograd.grad(expected, list(module.parameters()))
        assert loss == pytest.approx(expected.item(), rel=1e-5)
        np.testing.assert_allclose(gradient, torch.cat([slope.ravel() for slope in slopes]), atol=1e-6)


def test_batch_norm_survives_a_last_batch_of_one_row():
    arch = model("batch-norm")
    (result,) = train(arch, Recipe(batch_rows=16), [job_for(arch, 17, 4, 0)])
    assert np.isfinite(result.weights).all()
    assert arch.module(result.weights)[1].num_batches_tracked == 2


def test_no_rows_or_no_steps_is_no_work_and_inputs_are_never_changed():
    arch = model("student")
    jobs = [job_for(arch, 0, 5, 0), job_for(arch, 9, 0, 0), job_for(arch, 9, 2, 0)]
    for job in jobs:
        job.weights.flags.writeable = job.x.flags.writeable = False
    results = train(arch, Recipe(), jobs)
    assert [(result.steps, result.rows) for result in results] == [(0, 0), (0, 0), (2, 18)]
    assert np.array_equal(results[0].weights, jobs[0].weights)
    assert train(arch, Recipe(), []) == []


def test_a_jobs_rows_are_freed_without_waiting_for_the_cycle_collector():
    job = job_for(model("student"), 50, 3, 0)
    rows = weakref.ref(job.x)
    gc.disable()
    try:
        train(model("student"), Recipe(batch_rows=8), [job])
        del job
        assert rows() is None
    finally:
        gc.enable()


def test_bad_jobs_are_refused():
    arch = model("student")
    job = job_for(arch, 9, 1, 0)
    for change, message in [
        ({"weights": job.weights[1:]}, "weights"),
        ({"x": job.x[:, 1:]}, "4 columns"),
        ({"y": job.y - 1}, "label"),
        ({"privacy": private(0), "validation": (job.x, job.y)}, "cannot stop early"),
    ]:
        with pytest.raises(FedlarkError, match=message):
            train(arch, Recipe(), [replace(job, **change)])
    with pytest.raises(FedlarkError, match="BatchNorm"):
        train(model("batch-norm"), Recipe(), [job_for(model("batch-norm"), 9, 1, 0, privacy=private(0))])
    with pytest.raises(FedlarkError, match="unknown device 'gpu'"):
        train(arch, Recipe(), [job], device="gpu")
