"""One node's training as an ordinary torch loop, on the batches that the trainer draws."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from fedlark_core.learning.models.architecture import flatten
from fedlark_core.learning.training.batches import Sampler


def torch_optimizer(recipe, parameters):
    shared = {"lr": recipe.learning_rate, "weight_decay": recipe.weight_decay}
    if recipe.optimizer == "adam":
        return torch.optim.Adam(parameters, betas=(recipe.momentum, 0.999), **shared)
    return torch.optim.SGD(parameters, momentum=recipe.momentum, **shared)


def drawn_batches(training, recipe):
    drawn = Sampler(training, recipe.batch_rows).draw(training.steps)
    return [rows[rows >= 0] for rows in np.broadcast_to(drawn, (training.steps, drawn.shape[1]))]


def ordinary_torch(arch, recipe, training, teacher_logits=None):
    module = arch.module(training.weights).train()
    optimizer = torch_optimizer(recipe, module.parameters())
    start = torch.tensor(training.weights[: arch.parameter_count])
    for rows in drawn_batches(training, recipe):
        logits = module(torch.tensor(training.x[rows]))
        loss = functional.cross_entropy(logits, torch.tensor(training.y[rows]))
        if teacher_logits is not None:
            heat = recipe.temperature
            teacher = (torch.tensor(teacher_logits[rows]) / heat).softmax(1)
            divergence = functional.kl_div((logits / heat).log_softmax(1), teacher, reduction="batchmean")
            loss = recipe.alpha * loss + (1 - recipe.alpha) * heat**2 * divergence
        flat = nn.utils.parameters_to_vector(module.parameters())
        loss = loss + recipe.proximal / 2 * (flat - start).square().sum()
        if training.correction is not None:
            loss = loss + flat @ torch.tensor(training.correction)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return flatten(module)
