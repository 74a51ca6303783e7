"""Workload W, which the peers and fedlark all train.

An MLP 3-50-50-50-50-2 with SELU and alpha dropout 0.5; SGD at 0.001 with momentum 0.9; batches of 128;
4,000 training rows a node; one local epoch a round; FedAvg over all nodes; no evaluation.
The peers' environments import this file, so it does not import fedlark.
"""

from functools import cache
from itertools import pairwise

import numpy as np

WIDTHS = (3, 50, 50, 50, 50)
TRAIN_ROWS, BATCH_ROWS = 4000, 128
SETTINGS = {
    "methods": ["fedavg"],
    "local_epochs": 1,
    "monitor": False,
    "scaling": "standard",
    "model": {"name": "student", "hidden": list(WIDTHS[1:]), "dropout": 0.5},
    "recipe": {"optimizer": "sgd", "learning_rate": 0.001, "momentum": 0.9, "batch_rows": BATCH_ROWS},
    "data": {"train_share": 0.8, "validation_share": 0.0},
}


def node_rows(index):
    """All of a node's rows; the first TRAIN_ROWS are for training."""
    generator = np.random.default_rng(index)
    x = generator.standard_normal((TRAIN_ROWS * 5 // 4, WIDTHS[0]), dtype=np.float32)
    return x, (x[:, 0] + generator.standard_normal(len(x)) > 0).astype(np.int64)


def node_table(index):
    import pandas as pd

    x, y = node_rows(index)
    return pd.DataFrame(x, columns=["snr", "mcs", "band"]).assign(error=y)


@cache
def training_tensors(index):
    import torch

    return tuple(torch.from_numpy(part[:TRAIN_ROWS]) for part in node_rows(index))


@cache
def torch_model():
    import torch
    from torch import nn

    torch.set_num_threads(1)
    hidden = [layer for shape in pairwise(WIDTHS) for layer in (nn.Linear(*shape), nn.SELU())]
    return nn.Sequential(*hidden, nn.AlphaDropout(0.5), nn.Linear(WIDTHS[-1], 2))


def current_weights():
    return [value.numpy().copy() for value in torch_model().state_dict().values()]


def torch_epoch(weights, index):
    """A node's round in plain torch, slicing its tensors, which is quicker than a DataLoader."""
    import torch

    model, (x, y) = torch_model(), training_tensors(index)
    model.load_state_dict(dict(zip(model.state_dict(), map(torch.tensor, weights), strict=True)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)
    for batch in torch.randperm(TRAIN_ROWS).split(BATCH_ROWS):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
        optimizer.step()
    return current_weights()
