"""Users' modules with all kinds of habits. Each takes rows of 16 columns, and gives 3 outputs."""

import random
import warnings
from functools import cache

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from fedlark_core.config.model import ModelSpec
from fedlark_core.learning.models.architecture import architecture
from fedlark_core.learning.models.registry import register_model

INPUTS, OUTPUTS = 16, 3


class Own(nn.Module):
    """`body(self, x)` gives 16 numbers a row. Parts that are plain tensors become buffers."""

    def __init__(self, body, **parts):
        super().__init__()
        self.body, self.first, self.last = body, nn.Linear(INPUTS, 16), nn.Linear(16, OUTPUTS)
        for name, part in parts.items():
            if type(part) is torch.Tensor:
                self.register_buffer(name, part)
            else:
                setattr(self, name, part)

    def forward(self, x):
        return self.last(self.body(self, self.first(x)))


def through(*layers):
    return Own(lambda m, x: m.layers(x).view(len(x), -1), layers=nn.Sequential(*layers))


def recurrent(layer):
    def body(m, x):
        states, last = m.rnn(x.view(-1, 4, 4) if layer.batch_first else x.view(-1, 4, 4).transpose(0, 1))
        last = last[0] + last[1][..., : last[0].shape[2]] if isinstance(last, tuple) else last
        return (states if layer.batch_first else states.transpose(0, 1)).flatten(1) * last.sum((0, 2))[
            :, None
        ]

    return Own(body, rnn=layer)


def cells(m, x):
    state, hidden = None, None
    for step in x.view(-1, 2, 8).unbind(1):
        state = m.lstm(step, state)
        hidden = m.gru(state[0], hidden)
    return hidden + state[1]


def looked_up(m, x):
    return x * m.table((x.detach() * 3 + 2).long().clamp(0, 3))[..., 0]


def tied():
    module = through(nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 16))
    module.layers[2].weight = module.layers[0].weight
    return module


def running_mean(m, x):
    if m.training:
        m.mean = 0.9 * m.mean + 0.1 * x.detach().mean(0)
    return x - m.mean


def in_16_bits(m, x):
    with torch.autocast(x.device.type, torch.bfloat16):
        return m.inner(x).float()


def counting(m, x):
    m.calls += m.training
    return x * (1 + m.calls / 10)


def hooked():
    module = Own(lambda m, x: x)
    module.first.weight.register_hook(lambda gradient: gradient.clamp(-0.01, 0.01))
    return module


def closed_over():
    module = Own(None)
    module.body = lambda _, x: module.first(x)
    return module


def quietly(make):
    with warnings.catch_warnings(action="ignore"):
        return make()


class Squeezing(Own):
    def forward(self, x):
        return self.last(self.first(x)[..., None].squeeze().softmax(1))[..., None].squeeze()


IMAGE, SIGNAL = (1, (1, 4, 4)), (1, (2, 8))
STACKED = {
    "layer norm": lambda: through(nn.LayerNorm(16), nn.GELU()),
    "gru": lambda: recurrent(nn.GRU(4, 4, batch_first=True)),
    "deep two-way gru": lambda: recurrent(nn.GRU(4, 2, 2, bidirectional=True, bias=False)),
    "lstm": lambda: recurrent(nn.LSTM(4, 2, 2, batch_first=True, bidirectional=True)),
    "rnn": lambda: recurrent(nn.RNN(4, 4)),
    "relu rnn": lambda: recurrent(nn.RNN(4, 4, nonlinearity="relu")),
    "cells": lambda: Own(cells, lstm=nn.LSTMCell(8, 16), gru=nn.GRUCell(16, 16)),
    "1-d cnn": lambda: through(
        nn.Unflatten(*SIGNAL),
        nn.Conv1d(2, 8, 3, padding="same"),
        nn.MaxPool1d(2),
        nn.GroupNorm(2, 8),
        nn.AvgPool1d(2),
    ),
    "2-d cnn": lambda: through(
        nn.Unflatten(*IMAGE),
        nn.Conv2d(1, 4, 3, padding=1),
        nn.MaxPool2d(2),
        nn.Conv2d(4, 4, 1, groups=4, bias=False),
        nn.ConvTranspose2d(4, 4, 2, 2),
        nn.AvgPool2d(2),
    ),
    "strided cnn": lambda: through(
        nn.Unflatten(*IMAGE),
        nn.Conv2d(1, 3, (2, 3), padding="same"),
        nn.ReLU(inplace=True),
        nn.Conv2d(3, 4, (3, 2), stride=(1, 2), padding=(2, 1), dilation=(2, 3), bias=False),
        nn.Flatten(2),
        nn.Conv1d(4, 4, 3, dilation=2, padding="valid"),
    ),
    "a convolution used twice": lambda: Own(
        lambda m, x: m.line(m.line(x.reshape(-1, 2, 4)).tanh()).reshape(len(x), -1),
        line=nn.Conv1d(2, 2, 3, padding=1),
    ),
    "attention": lambda: through(
        nn.Unflatten(1, (4, 4)), nn.TransformerEncoderLayer(4, 2, 8, 0, batch_first=True)
    ),
    "complex weights": lambda: Own(
        lambda m, x: m.mix(x * m.phase * m.gain).abs(),
        gain=nn.Parameter(torch.ones(1)),
        mix=nn.Linear(16, 16, dtype=torch.cfloat),
        phase=torch.randn(16, dtype=torch.cfloat),
    ),
    "sparse embedding": lambda: Own(looked_up, table=nn.Embedding(4, 1, padding_idx=2, sparse=True)),
    "tied": tied,
    "used twice": lambda: Own(lambda m, x: m.first(x.tanh()) @ m.first.weight),
    "frozen and unused": lambda: Own(
        lambda m, x: m.frozen(x), frozen=nn.GRUCell(16, 16).requires_grad_(False), unused=nn.Linear(2, 2)
    ),
    "infinite mask": lambda: Own(
        lambda m, x: (x + m.mask).softmax(1), mask=torch.tensor([0, -torch.inf] * 8)
    ),
    "odd constants": lambda: Own(
        lambda m, x: (x + m.prime % 7 + (m.epoch - 1.7e9).float())[:, m.all] * m.gap.isnan(),
        prime=torch.tensor(2**31 - 1),
        epoch=torch.tensor(1.7e9 + 0.25, dtype=torch.float64),
        all=torch.ones(16, dtype=torch.bool),
        gap=torch.tensor(torch.nan),
    ),
    "numpy buffer": lambda: Own(lambda m, x: x @ m.mix, mix=torch.tensor(np.eye(16))),
    "unit length": lambda: Own(lambda m, x: x / x.norm(dim=1, keepdim=True)),
    "squeeze": lambda: Squeezing(None),
}
"""Their rows are independent, so they take DP-SGD too."""
MIXING = {
    "batch norm": lambda: through(nn.Unflatten(*SIGNAL), nn.Conv1d(2, 2, 1, bias=False), nn.BatchNorm1d(2)),
    "batch power": lambda: Own(lambda m, x: x / x.square().mean().sqrt()),
    "running mean": lambda: Own(running_mean, mean=torch.zeros(16)),
}
ONE_AT_A_TIME = {
    "branch": lambda: Own(lambda m, x: x if x.isfinite().all() else x.nan_to_num()),
    "projected lstm": lambda: recurrent(nn.LSTM(4, 6, proj_size=4, batch_first=True)),
    "autocast": lambda: Own(in_16_bits, inner=nn.Linear(16, 16)),
    "script": lambda: quietly(lambda: torch.jit.script(nn.Linear(INPUTS, OUTPUTS))),
    "trace": lambda: quietly(lambda: torch.jit.trace(nn.Linear(INPUTS, OUTPUTS), torch.ones(2, INPUTS))),
    "old weight norm": lambda: through(quietly(lambda: nn.utils.weight_norm(nn.Linear(16, 16)))),
    "counter": lambda: Own(counting, calls=0),
    "hook": hooked,
    "closure": closed_over,
    "sparse buffer": lambda: Own(
        lambda m, x: torch.sparse.mm(m.graph, x.T).T, graph=torch.eye(16).to_sparse()
    ),
}
"""Where vmap happens to take one of these, it may be stacked."""
RANDOM = {
    "dropout": lambda: through(nn.Dropout(0.3), nn.Linear(16, 16), nn.Dropout(inplace=True)),
    "functional dropout": lambda: Own(lambda m, x: functional.dropout(x, 0.3, m.training)),
    "other dropouts": lambda: through(nn.AlphaDropout(), nn.Unflatten(*SIGNAL), nn.Dropout1d()),
    "noise": lambda: Own(lambda m, x: x + torch.randn_like(x) * torch.rand(len(x), 1, device=x.device)),
    "gru dropout": lambda: recurrent(nn.GRU(4, 4, 2, dropout=0.3, batch_first=True)),
    "attention dropout": lambda: through(
        nn.Unflatten(1, (4, 4)), nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    ),
}
OTHER_RANDOM = {
    "shuffle": lambda: Own(lambda m, x: x[:, torch.randperm(16)]),
    "checkpoint": lambda: Own(lambda m, x: checkpoint(m.drop, x, use_reentrant=False), drop=nn.Dropout()),
    "python": lambda: Own(lambda m, x: x * (1 + 0 * random.random())),
}
ALL = STACKED | MIXING | ONE_AT_A_TIME | RANDOM | OTHER_RANDOM


@cache
def own_model(name):
    register_model(f"own {name}", lambda inputs, outputs: ALL[name]())
    return architecture(ModelSpec(name=f"own {name}"), INPUTS, OUTPUTS)
