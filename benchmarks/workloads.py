"""What the peers and fedlark all train: FedAvg over all nodes, one local epoch a round, and no evaluation.

Nodes use SGD at 0.001 with momentum 0.9. The peers' environments import this file, so it imports no fedlark.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import own_models
import torch

RATE, MOMENTUM = 0.001, 0.9


@dataclass(frozen=True)
class Workload:
    name: str
    factory: Callable
    inputs: int
    batch_rows: int
    train_rows: int = 2000

    @property
    def settings(self):
        return {
            "methods": ["fedavg"],
            "local_epochs": 1,
            "monitor": False,
            "scaling": "standard",
            "model": {"name": self.name},
            "recipe": {
                "optimizer": "sgd",
                "learning_rate": RATE,
                "momentum": MOMENTUM,
                "batch_rows": self.batch_rows,
            },
            "data": {"train_share": 0.8, "validation_share": 0.0},
        }

    @property
    def epoch_steps(self):
        return -(-self.train_rows // self.batch_rows)

    def node_rows(self, index):
        """All of a node's rows; the first `train_rows` are for training."""
        generator = np.random.default_rng(index)
        x = generator.standard_normal((self.train_rows * 5 // 4, self.inputs), dtype=np.float32)
        return x, (x[:, 0] + generator.standard_normal(len(x)) > 0).astype(np.int64)

    def node_table(self, index):
        import pandas as pd

        x, y = self.node_rows(index)
        names = ["snr", "mcs", "band"] if self.inputs == 3 else [f"x{n:03}" for n in range(self.inputs)]
        return pd.DataFrame(x, columns=names).assign(error=y)


@cache
def training_tensors(workload, index):
    return tuple(torch.from_numpy(part[: workload.train_rows]) for part in workload.node_rows(index))


@cache
def torch_model(workload):
    return workload.factory(workload.inputs, 2)


def current_weights(workload):
    return [value.numpy().copy() for value in torch_model(workload).state_dict().values()]


def torch_epoch(workload, weights, index):
    """A node's round in plain torch on one thread. Slicing its tensors is quicker than a DataLoader."""
    torch.set_num_threads(1)
    model, (x, y) = torch_model(workload), training_tensors(workload, index)
    model.load_state_dict(dict(zip(model.state_dict(), map(torch.tensor, weights), strict=True)))
    optimizer = torch.optim.SGD(model.parameters(), lr=RATE, momentum=MOMENTUM, fused=True)
    for batch in torch.randperm(workload.train_rows).split(workload.batch_rows):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
        optimizer.step()
    return current_weights(workload)


W = Workload("student", own_models.student, inputs=3, batch_rows=128, train_rows=4000)
WORKLOADS = {
    "W": W,
    **{f"MLP-{rows}": Workload("mlp", own_models.mlp, 16, rows) for rows in (16, 32)},
    **{f"GRU-{rows}": Workload("gru", own_models.Recurrent, 40, rows) for rows in (16, 32)},
    **{f"CNN-{rows}": Workload("iq-cnn", own_models.iq_cnn, 128, rows) for rows in (16, 128)},
}
"""By model and batch size. W trains fedlark's built-in student, and the others a user's own models."""
