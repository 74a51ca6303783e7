"""FedAvg, FedProx, FedAdam and SCAFFOLD against their papers' pseudocode, in plain torch."""

import numpy as np
import pytest
import torch

from fedlark_core.learning.models.architecture import flatten
from fedlark_core.tensors import load_tensors
from fedlark_edge.data.datasets import open_dataset
from support.engine import Rig

RATE, STEPS, MU, SERVER_RATE = 0.1, 4, 0.5, 0.02
SETTINGS = {
    "local_epochs": STEPS,
    "recipe": {"batch_rows": None, "momentum": 0.0, "learning_rate": RATE},
    "fedprox.mu": MU,
    "scaffold.rate": RATE,
    "fedadam.rate": SERVER_RATE,
}


@pytest.mark.parametrize("method", ["fedavg", "fedprox", "fedadam", "scaffold"])
def test_it_follows_its_paper(tmp_path, method):
    rig = Rig(tmp_path, {**SETTINGS, "methods": [method]})
    rig.run()
    blueprint = rig.model(method).blueprint
    dataset = open_dataset("simulated", rig.config.data, rig.config.seed)
    tables = [dataset.read(node).train for node in dataset.nodes]

    def gradient(weights, rows):
        module = blueprint.architecture.module(weights.astype(np.float32))
        x, y = torch.tensor(blueprint.encoding.features(rows)), torch.tensor(rows.labels)
        parts = torch.autograd.grad(
            torch.nn.functional.cross_entropy(module(x), y), list(module.parameters())
        )
        return parts, module

    def descend(start, rows, shift):
        weights = start.copy()
        for _ in range(STEPS):
            parts, module = gradient(weights, rows)
            with torch.no_grad():
                for parameter, part in zip(module.parameters(), parts, strict=True):
                    parameter.copy_(part)
            slope = flatten(module)
            weights -= RATE * (slope + shift + (MU * (weights - start) if method == "fedprox" else 0))
        return weights

    x = load_tensors(rig.training(1)[0][0].payload)["model"].astype(np.float64)
    c, c_i, m, v = np.zeros_like(x), np.zeros((5, len(x))), 0, 1e-6
    for _ in range(3):
        ys = np.array([descend(x, rows, c - c_i[i]) for i, rows in enumerate(tables)])
        delta = (ys - x).mean(axis=0)
        if method == "scaffold":
            fresh = c_i - c + (x - ys) / (STEPS * RATE)
            c, c_i = c + (fresh - c_i).mean(axis=0), fresh
        if method == "fedadam":
            m, v = 0.9 * m + 0.1 * delta, 0.99 * v + 0.01 * delta**2
            delta = SERVER_RATE * m / (np.sqrt(v) + 1e-3)
        x = x + delta
    np.testing.assert_allclose(rig.weights(method), x, atol=2e-5)
