"""The stacks that the trainer chooses, against the same trainer given one node at a time, on one thread.

    python benchmarks/stack_sizes.py [DEVICE]

No ratio should be below 1, but for noise. A dash means that the trainer chose not to stack.
"""

import sys
import time
from functools import partial

import numpy as np
import torch
from own_models import Attention, Recurrent, image_cnn, iq_cnn, mlp
from torch import nn

from fedlark_core.config.model import ModelSpec, Recipe
from fedlark_core.learning.models.architecture import architecture
from fedlark_core.learning.models.registry import register_model
from fedlark_core.learning.training.batches import Sampler
from fedlark_core.learning.training.grouping import groups
from fedlark_core.learning.training.trainer import Training, train

STEPS = 8
CASES = [(4, 16), (24, 16), (24, 128)]
"""Nodes, and the rows of a batch."""
MODELS = {
    **{f"MLP of width {width}": (partial(mlp, width=width), 64) for width in (64, 256, 1024)},
    **{
        f"{layer.__name__} of width {width}": (partial(Recurrent, layer=layer, width=width), 64)
        for layer in (nn.GRU, nn.LSTM)
        for width in (32, 64)
    },
    "1-D CNN": (iq_cnn, 256),
    "2-D CNN": (image_cnn, 784),
    "2-D CNN with BatchNorm": (partial(image_cnn, norm=nn.BatchNorm2d), 256),
    "2-D CNN with GroupNorm": (partial(image_cnn, norm=partial(nn.GroupNorm, 2), pool=nn.AvgPool2d), 256),
    "transformer": (Attention, 40),
}


def least_s(work):
    times = []
    for _ in range(3):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def gain(model, nodes, batch_rows, device):
    x = np.random.default_rng(0).standard_normal((STEPS * batch_rows, *model.example.shape), np.float32)
    training, recipe = (
        Training(model.initial(0), x, np.arange(len(x)) % 2, STEPS, 0),
        Recipe(batch_rows=batch_rows),
    )
    size = len(
        groups(model, dict.fromkeys(range(nodes), Sampler(training, batch_rows)), device, 1)[0].members
    )
    if size == 1:
        return "-"
    alone_s = least_s(lambda: train(model, recipe, [training], device))
    stacked_s = least_s(lambda: train(model, recipe, [training] * size, device))
    return f"{size * alone_s / stacked_s:.1f}x in stacks of {size}"


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(
        "| work |",
        " | ".join(f"{nodes} nodes, batch {rows}" for nodes, rows in CASES),
        "|\n|---|---|---|---|",
    )
    for name, (factory, inputs) in MODELS.items():
        register_model(name, factory)
        model = architecture(ModelSpec(name=name), inputs, 2)
        gains = [gain(model, *case, sys.argv[1] if sys.argv[1:] else "cpu") for case in CASES]
        print(f"| {name} |", " | ".join(gains), "|", flush=True)
