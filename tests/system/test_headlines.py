"""A small form of each result in the README's table. Speed is for benchmarks/; here the fast way is right."""

import numpy as np
import pytest
from workloads import W

import fedlark
from fedlark_cloud.runs.comparison import gains_points, harmed
from fedlark_core.config.model import ModelSpec, Recipe
from fedlark_core.learning.models.architecture import architecture
from fedlark_core.learning.training.trainer import Training, train
from support import shared
from support.plain_torch import ordinary_torch


@pytest.mark.parametrize("seed", range(3))
def test_personal_beats_training_alone_on_simulated_links_and_harms_no_node(seed):
    settings = {"methods": ["local", "personal"], "data.nodes": 12, "data.rows": 1500}
    result = fedlark.run(seed=seed, settings=settings)
    local, personal = result.methods.values()
    assert len(personal.nodes) == 12
    assert personal.edge_accuracy > local.edge_accuracy + 0.005
    assert personal.log_loss < local.log_loss
    assert harmed(gains_points(result)["personal"]) == 0


def test_lean_matches_the_published_schemes_accuracy_on_far_less_of_a_whole_devices_energy():
    shortened = {"devices": "embedded", "planning.progress": 10, "pictures": False, "test_every": 0}
    result = fedlark.run("vehicles", seed=0, methods=["bs-uav-dyni", "lean"], settings=shortened)
    published, lean = result.methods.values()
    assert lean.test_accuracy > published.test_accuracy - 0.005 > 0.8
    assert 0 < lean.energy_j < published.energy_j / 100
    assert not lean.missed_deadline and not published.missed_deadline


def test_a_stacked_epoch_of_the_timed_workload_equals_a_plain_torch_loop():
    """Without dropout, whose masks torch would draw otherwise."""
    student = architecture(ModelSpec(dropout=0), W.inputs, 2)
    recipe, start = Recipe(**W.settings["recipe"]), student.initial(0)
    steps = W.epoch_steps
    nodes = [
        Training(start, *(part[: W.train_rows] for part in W.node_rows(index)), steps, seed=index)
        for index in range(8)
    ]
    for node, stacked in zip(nodes, train(student, recipe, nodes), strict=True):
        expected = ordinary_torch(student, recipe, node) - start
        assert stacked.rows == W.train_rows
        assert np.linalg.norm(stacked.weights - start - expected) < 1e-3 * np.linalg.norm(expected)


@pytest.mark.long
def test_personal_learns_on_past_a_nodes_own_regression_on_the_measured_logs():
    data = shared("data/colosseum")
    runs = [fedlark.run(data=data, seed=seed, methods=["personal"]) for seed in range(3)]
    names = "online_accuracy", "online_regression_accuracy"
    online, own = (np.mean([run.methods["personal"].metrics[name] for run in runs]) for name in names)
    assert online > max(0.8555, own + 0.002)
