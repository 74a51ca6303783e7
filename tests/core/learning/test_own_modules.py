"""Users' modules, stacked and alone, against ordinary torch on a module straight from its factory."""

import os
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from fedlark_core.config.model import ModelSpec, Recipe
from fedlark_core.errors import FedlarkError
from fedlark_core.learning.models.architecture import architecture
from fedlark_core.learning.models.randomness import seeded_torch
from fedlark_core.learning.models.registry import register_model
from fedlark_core.learning.training import batches, grouping, vmap_stack
from fedlark_core.learning.training.batches import Sampler
from fedlark_core.learning.training.trainer import DpSgd, Training, gradient, train
from fedlark_core.secure_random import SecureStream
from support import modules
from support.modules import INPUTS, OUTPUTS, Own, own_model
from support.plain_torch import drawn_batches

DEVICE = os.environ.get("FEDLARK_TEST_DEVICE", "cpu")
RECIPE = Recipe(learning_rate=0.05, batch_rows=4)


@pytest.fixture(autouse=True)
def stack_whatever_can_be(monkeypatch):
    sizes = grouping._sizes
    monkeypatch.setattr(
        grouping,
        "_sizes",
        lambda model, kind, device: (
            (2, 9) if model.stack_costs(kind.private, device) else sizes(model, kind, device)
        ),
    )


def node(model, rows, steps, seed, **more):
    generator = np.random.default_rng(seed)
    x, y = generator.standard_normal((rows, INPUTS), np.float32), generator.integers(OUTPUTS, size=rows)
    weights = model.initial(0)
    weights[: model.parameter_count] += generator.normal(0, 0.02, model.parameter_count)
    return Training(weights, x, y, steps, seed, **more)


def uneven_nodes(model):
    """Short last batches of three sizes, and nodes that leave the stack at different times."""
    return [node(model, 34, 11, 0), node(model, 35, 10, 1), node(model, 32, 10, 2), node(model, 34, 2, 3)]


def private(seed=0, rate=0.3, noise=0.0):
    return DpSgd(noise, rate, 0.5, SecureStream(bytes([seed])))


def plain_module(name, weights):
    """Straight from its factory. Only the trainable parameters are taken from the vector."""
    own_model(name)
    torch.manual_seed(0)
    module = modules.ALL[name]()
    module = (module.float() if name == "numpy buffer" else module).train()
    parameters = [each for each in module.parameters() if each.requires_grad]
    pieces = [
        torch.view_as_real(each.detach()) if each.is_complex() else each.detach() for each in parameters
    ]
    for piece, values in zip(pieces, np.split(weights, np.cumsum([p.numel() for p in pieces])), strict=False):
        piece.copy_(torch.tensor(values).view(piece.shape))
    return module, parameters


def loss_of(module, training, rows):
    return functional.cross_entropy(module(torch.tensor(training.x[rows])), torch.tensor(training.y[rows]))


def assert_same_state(model, weights, module, tolerance=2e-5):
    expected = module.state_dict()
    for key, found in model.module(weights).state_dict().items():
        torch.testing.assert_close(found, expected[key], atol=tolerance, rtol=0, equal_nan=True)


@pytest.mark.parametrize("name", modules.STACKED | modules.MIXING | modules.ONE_AT_A_TIME)
def test_a_module_trains_as_in_ordinary_torch(name):
    model = own_model(name)
    assert model.stack_costs(False, DEVICE) or name in modules.ONE_AT_A_TIME
    trainings = uneven_nodes(model)
    for training, result in zip(trainings, train(model, RECIPE, trainings, DEVICE), strict=True):
        module, parameters = plain_module(name, training.weights)
        optimizer = torch.optim.SGD(parameters, RECIPE.learning_rate, RECIPE.momentum)
        for rows in drawn_batches(training, RECIPE):
            optimizer.zero_grad()
            loss_of(module, training, rows).backward()
            optimizer.step()
        assert np.isfinite(result.weights - training.weights).all()
        assert_same_state(model, result.weights, module, 0.01 if name == "autocast" else 2e-5)
    if name != "counter":
        expected = module.eval()(torch.tensor(training.x)).detach()
        np.testing.assert_allclose(
            model.logits(result.weights, training.x, DEVICE),
            expected,
            atol=0.02 if name == "autocast" else 1e-4,
        )


@pytest.mark.parametrize("name", [*modules.STACKED, "autocast"])
def test_dp_sgd_clips_each_rows_own_gradient(name):
    model, recipe = own_model(name), Recipe(learning_rate=0.3, momentum=0)
    assert model.stack_costs(True, DEVICE) or name == "autocast"
    shapes = [(9, 2, 0), (10, 1, 1)]
    results = train(model, recipe, [node(model, *each, privacy=private(each[2])) for each in shapes], DEVICE)
    for shape, result in zip(shapes, results, strict=True):
        training = node(model, *shape, privacy=private(shape[2]))
        module, parameters = plain_module(name, training.weights)
        for rows in drawn_batches(training, recipe):
            # The row is given twice, since one of these modules cannot take one.
            by_row = [
                [
                    slope.to_dense()
                    for slope in torch.autograd.grad(
                        loss_of(module, training, [row, row]), parameters, materialize_grads=True
                    )
                ]
                for row in rows
            ]
            for slopes in by_row:
                factor = min(1, 0.5 / torch.stack([slope.norm() for slope in slopes]).norm().item())
                for parameter, slope in zip(parameters, slopes, strict=True):
                    parameter.data -= recipe.learning_rate * factor * slope / (0.3 * shape[0])
        assert not np.array_equal(result.weights, training.weights)
        assert_same_state(model, result.weights, module, 0.002 if name == "autocast" else 2e-5)


@pytest.mark.parametrize("name", modules.RANDOM | modules.OTHER_RANDOM)
def test_a_random_module_follows_its_nodes_seed_in_any_stack(name):
    model, state = own_model(name), torch.get_rng_state()
    assert bool(model.stack_costs(False, DEVICE)) == (name in modules.RANDOM) or DEVICE != "cpu"
    trainings = uneven_nodes(model)
    together = train(model, RECIPE, trainings, DEVICE)
    for training, result in zip(trainings[1:], together[1:], strict=True):
        np.testing.assert_allclose(
            train(model, RECIPE, [training], DEVICE)[0].weights, result.weights, atol=2e-5
        )
    assert torch.equal(state, torch.get_rng_state())
    one, other = train(
        model,
        Recipe(learning_rate=1, batch_rows=None),
        [replace(trainings[3], seed=seed) for seed in (0, 1)],
        DEVICE,
    )
    assert np.allclose(one.weights, other.weights, atol=1e-4) == (name == "python")


@pytest.mark.parametrize(
    ("draw", "mean", "deviation"),
    [
        (lambda x: functional.dropout(x, 0.2), 1, 0.5),
        (nn.Dropout(0.2), 1, 0.5),
        (nn.Dropout(1), 0, 0),
        (torch.randn_like, 0, 1),
        (lambda x: torch.randn(x.shape, dtype=torch.cfloat).imag, 0, 0.5**0.5),
        (lambda x: torch.empty_like(x).normal_(2, 3), 2, 3),
        (torch.rand_like, 0.5, 12**-0.5),
        (lambda x: torch.empty_like(x).uniform_(-1, 2), 0.5, 3 * 12**-0.5),
    ],
)
def test_a_nodes_own_draws_follow_torchs_laws(draw, mean, deviation):
    register_model("own", lambda *_: Own(lambda m, x: x * m.draw(x), draw=draw))
    template = architecture(ModelSpec(name="own"), INPUTS, OUTPUTS).template
    module, drawn = template.copy().train(), []
    module.body = lambda m, x: drawn.append(m.draw(torch.ones(200, 200))) or x
    for _ in range(2):
        template.alone(module, np.random.default_rng(0))(torch.ones(2, INPUTS))
    assert torch.equal(*drawn)
    assert (drawn[0].mean(), drawn[0].std()) == pytest.approx((mean, deviation), abs=0.02 * deviation)


def test_a_module_that_is_noisy_in_evaluation_too_gets_the_same_score_each_time():
    model, state = own_model("noise"), torch.get_rng_state()
    rows = node(model, 4, 0, 0)
    assert np.array_equal(*(model.logits(rows.weights, rows.x, DEVICE) for _ in range(2)))
    assert np.array_equal(*(gradient(model, rows.weights, rows.x, rows.y) for _ in range(2)))
    assert torch.equal(state, torch.get_rng_state())


def test_a_checkpoint_meets_the_same_dropout_mask_on_the_way_back():
    """A dropped unit gives the next layer no gradient, and must get none itself."""
    model = own_model("checkpoint")
    training = node(model, 1, 1, 0)
    change = model.module(train(model, RECIPE, [training], DEVICE)[0].weights - training.weights)
    assert torch.equal(change.first.bias == 0, change.last.weight[0] == 0)
    assert 0 < (change.first.bias == 0).sum() < 16


@pytest.mark.parametrize("name", [*modules.RANDOM, "shuffle"])
def test_under_dp_sgd_a_rows_gradient_depends_on_neither_its_place_nor_the_stack(name, monkeypatch):
    model, recipe = own_model(name), Recipe(learning_rate=1)
    monkeypatch.setattr(
        vmap_stack, "_PER_ROW_FLOATS", 3 * model.parameter_count
    )  # so a step takes three passes
    first = node(model, 8, 2, 0)
    backwards = replace(first, x=first.x[::-1], y=first.y[::-1])

    def trained(*trainings):
        noisy = [replace(each, privacy=private(rate=1, noise=0.1)) for each in trainings]
        return [result.weights for result in train(model, recipe, noisy, DEVICE)]

    stacked, other_seed = trained(first, replace(first, seed=1))
    np.testing.assert_allclose(trained(backwards)[0], stacked, atol=1e-5)
    assert not np.allclose(stacked, other_seed, atol=1e-3)


@pytest.mark.parametrize("value", [3e38, np.inf, np.nan])
@pytest.mark.parametrize("name", ["student", "layer norm", "gru", "1-d cnn", "2-d cnn", "complex weights"])
def test_under_dp_sgd_a_row_that_overflows_counts_as_zero(name, value):
    model = own_model(name) if name in modules.ALL else architecture(ModelSpec(dropout=0), INPUTS, OUTPUTS)
    healthy, broken = node(model, 6, 1, 0), node(model, 6, 1, 0)
    broken.x[0] = value
    without = replace(healthy, x=healthy.x[1:], y=healthy.y[1:])
    trainings = [replace(each, privacy=replace(private(rate=1), public_rows=6)) for each in (broken, without)]
    with_it, without_it = train(model, Recipe(learning_rate=1), trainings, DEVICE)
    assert not np.allclose(with_it.weights, healthy.weights)
    np.testing.assert_allclose(with_it.weights, without_it.weights, atol=1e-6, equal_nan=False)


@pytest.mark.parametrize("name", ["gru", "2-d cnn", "batch norm"])
def test_a_diverged_node_leaves_its_stack_alone(name):
    model = own_model(name)
    trainings = [node(model, 8, 3, seed) for seed in range(3)]
    expected = train(model, RECIPE, trainings, DEVICE)
    trainings[1].x[:] = np.nan
    found = train(model, RECIPE, trainings, DEVICE)
    assert np.isnan(found[1].weights).any()
    for place in (0, 2):
        np.testing.assert_allclose(found[place].weights, expected[place].weights, atol=1e-6)


def test_nodes_keep_their_own_constants():
    model = own_model("frozen and unused")
    trainings = [replace(node(model, 8, 3, 0), weights=model.initial(seed)) for seed in (0, 1, 1)]
    for training, result in zip(trainings, train(model, RECIPE, trainings, DEVICE), strict=True):
        np.testing.assert_allclose(
            result.weights, train(model, RECIPE, [training], DEVICE)[0].weights, atol=1e-6
        )


def test_a_lone_row_trains_all_but_batch_norms_statistics():
    """cuDNN cannot differentiate an RNN in evaluation mode, and dropout must stay on."""
    seen = []

    def body(m, x):
        seen.append((m.rnn.training, m.norm.training))
        return m.norm(m.rnn(x[:, None])[0][:, 0])

    register_model("own", lambda *_: Own(body, rnn=nn.GRU(16, 16, batch_first=True), norm=nn.BatchNorm1d(16)))
    model = architecture(ModelSpec(name="own"), INPUTS, OUTPUTS)
    training = node(model, 5, 3, 0)
    (result,) = train(model, RECIPE, [training], DEVICE)
    assert seen[-3:] == [(True, True), (True, False), (True, True)]
    assert model.module(result.weights).norm.num_batches_tracked == 2
    assert model.logits(result.weights, training.x[:1], DEVICE).shape == (1, OUTPUTS)
    assert model.stack_costs(False, DEVICE)
    nodes = [node(model, rows, 10, rows) for rows in (33, 34)]
    alone, stacked = (train(model, RECIPE, nodes[:count], DEVICE)[0].weights for count in (1, 2))
    np.testing.assert_allclose(stacked, alone, atol=1e-3)


def test_batch_norm_sees_a_whole_batch_of_large_examples(monkeypatch):
    model = own_model("batch norm")
    training, recipe = node(model, 32, 2, 0), Recipe(batch_rows=16)
    (expected,) = train(model, recipe, [training], DEVICE)
    monkeypatch.setattr(batches, "_PART_FLOATS", INPUTS)
    np.testing.assert_allclose(
        train(model, recipe, [training], DEVICE)[0].weights, expected.weights, atol=1e-6
    )


def test_a_stored_vector_that_holds_its_odd_constants_still_loads_them():
    model = own_model("infinite mask")
    weights = model.initial(0)
    assert not weights[-16:].any()
    weights[-16:] = [-np.inf, 0] * 8
    assert model.module(weights).mask[:2].tolist() == [-np.inf, 0]


def in_training(body):
    return Own(lambda m, x: body(m, x) if m.training else x)


def least(m, x):
    if m.training:
        m.least = torch.minimum(m.least, x.detach().min())
    return x


def growing(m, x):
    m.seen = torch.cat([m.seen, x.detach()[0]]) if m.training else m.seen
    return x


@pytest.mark.parametrize(
    ("factory", "cause"),
    [
        (lambda: 1 / 0, "fails to be built for rows of .* outputs: division by zero"),
        (lambda: "net", "must be a torch.nn.Module"),
        (lambda: nn.GRU(INPUTS, OUTPUTS), "must give one tensor, but gave a tuple"),
        (lambda: in_training(lambda m, x: x[:, 1:]), "fails in training: mat1 and mat2"),
        (
            lambda: in_training(lambda m, x: x.sigmoid().mul_(2)),
            "fails in training: .*modified by an inplace",
        ),
        (lambda: Own(lambda m, x: x.double(), last=nn.Linear(16, 3).double()), "float64 weights are cast"),
        (lambda: Own(lambda m, x: x.cfloat(), last=nn.Linear(16, 3, dtype=torch.cfloat)), "real outputs"),
        (lambda: Own(lambda m, x: x, last=nn.Sequential(nn.Linear(16, 3), nn.Flatten(0))), "3 outputs a row"),
        (lambda: Own(lambda m, x: x.detach()[:, :3], last=nn.Identity()), "no gradient leads"),
        (lambda: Own(lambda m, x: x, p=nn.Parameter(torch.eye(2).to_sparse())), "sparse parameter, 'p'"),
        (lambda: Own(lambda m, x: x, p=nn.Parameter(torch.tensor(-np.inf))), "not finite, 'p'"),
        (lambda: Own(least, least=torch.tensor(np.inf)), "buffer 'least' changes in training"),
        (lambda: Own(growing, seen=torch.zeros(0)), "buffer 'seen' changes shape"),
        (lambda: modules.quietly(lambda: torch.jit.script(nn.Linear(5, 3))), "16 columns: .*mat1 and mat2"),
    ],
)
def test_a_module_that_cannot_train_is_refused_in_one_line(factory, cause):
    register_model("own", lambda *_: factory())
    with pytest.raises(FedlarkError, match=f"^model 'own' .*{cause}") as refusal:
        architecture(ModelSpec(name="own"), INPUTS, OUTPUTS)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("batch power", "depend on the other rows"),
        ("running mean", "buffer 'mean' changes"),
        ("counter", "changes 'calls'"),
        ("script", "TorchScript"),
        ("hook", "hook"),
        ("branch", "row by row .*control flow"),
    ],
)
def test_dp_sgd_names_what_it_cannot_take(name, cause):
    with pytest.raises(FedlarkError, match=cause):
        own_model(name).check_private()


def test_a_fault_that_only_real_rows_show_is_one_line_too():
    register_model("own", lambda *_: Own(lambda m, x: x if x.abs().max() < 99 else x[:, 99]))
    model = architecture(ModelSpec(name="own"), INPUTS, OUTPUTS)
    training = node(model, 4, 1, 0)
    training.x[:] = 1e6
    with pytest.raises(FedlarkError, match="fails in training: index 99"):
        train(model, RECIPE, [training], DEVICE)
    with pytest.raises(FedlarkError, match="fails on these rows: index 99"):
        model.logits(training.weights, training.x, DEVICE)


def test_a_stack_that_vmap_fails_on_after_the_trial_trains_one_node_at_a_time():
    register_model("own", lambda *_: Own(lambda m, x: x * (x.max() > -99).item() if len(x) == 7 else x))
    model, recipe = architecture(ModelSpec(name="own"), INPUTS, OUTPUTS), Recipe(batch_rows=7)
    assert model.stack_costs(False, DEVICE)
    trainings = [node(model, 14, 3, seed) for seed in range(2)]
    for training, result in zip(trainings, train(model, recipe, trainings, DEVICE), strict=True):
        np.testing.assert_array_equal(result.weights, train(model, recipe, [training], DEVICE)[0].weights)


@pytest.mark.parametrize(
    "body", [lambda m, x: m.wide(x), lambda m, x: checkpoint(m.wide, x, use_reentrant=False)]
)
def test_large_layers_give_torchs_own_results(body):
    register_model(
        "own",
        lambda *_: Own(body, wide=nn.Sequential(nn.Linear(16, 200), nn.Linear(200, 200), nn.Linear(200, 16))),
    )
    model = architecture(ModelSpec(name="own"), INPUTS, OUTPUTS)
    training = node(model, 128, 1, 0)
    module = model.module(training.weights)
    slopes = torch.autograd.grad(loss_of(module, training, slice(None)), list(module.parameters()))
    (result,) = train(model, Recipe(learning_rate=1), [training], DEVICE)
    np.testing.assert_allclose(
        training.weights - result.weights, nn.utils.parameters_to_vector(slopes), atol=1e-6
    )


@pytest.mark.parametrize(
    ("width", "nodes", "stacks"), [(16, 40, [20, 20]), (16, 2, [1, 1]), (1024, 40, [1] * 40)]
)
def test_only_stacks_that_pay_are_made(monkeypatch, width, nodes, stacks):
    monkeypatch.undo()
    register_model(
        "own", lambda i, o: nn.Sequential(nn.Linear(i, width), nn.Linear(width, width), nn.Linear(width, o))
    )
    model = architecture(ModelSpec(name="own"), INPUTS, OUTPUTS)
    samplers = dict.fromkeys(range(nodes), Sampler(node(model, 64, 4, 0), 16))
    assert [len(group.members) for group in grouping.groups(model, samplers, "cpu", threads=2)] == stacks


def test_a_gpu_is_seeded_before_its_first_use(monkeypatch):
    """As in torch, these stand-ins have no generator until CUDA starts, which reading its state does."""
    generators = []

    def state(device):
        generators[:] = generators or [torch.Generator()]
        return generators[0].get_state()

    monkeypatch.setattr(torch.cuda, "default_generators", generators)
    monkeypatch.setattr(torch.cuda, "get_rng_state", state)
    monkeypatch.setattr(torch.cuda, "set_rng_state", lambda state, device: generators[0].set_state(state))
    with seeded_torch(7, "cuda"):
        assert generators[0].initial_seed() == 7
    assert generators[0].initial_seed() != 7
