"""Models as a user would write them, in plain torch. The peers' environments import this file too."""

from itertools import pairwise

import torch
from torch import nn


def student(inputs, outputs):
    """The built-in model of that name, for the peers."""
    widths = pairwise([inputs, 50, 50, 50, 50])
    hidden = [layer for shape in widths for layer in (nn.Linear(*shape), nn.SELU())]
    return nn.Sequential(*hidden, nn.AlphaDropout(0.5), nn.Linear(50, outputs))


def mlp(inputs, outputs, width=64):
    return nn.Sequential(
        *(nn.Linear(inputs, width), nn.LayerNorm(width), nn.ReLU()),
        *(nn.Linear(width, width), nn.ReLU(), nn.Dropout(0.1)),
        nn.Linear(width, outputs),
    )


class Recurrent(nn.Module):
    """Reads a row as steps of four values."""

    def __init__(self, inputs, outputs, layer=nn.GRU, width=32, **options):
        super().__init__()
        self.recurrent = layer(4, width, batch_first=True, **options)
        self.head = nn.Linear(width, outputs)

    def forward(self, x):
        states, _ = self.recurrent(x.view(len(x), -1, 4))
        return self.head(states[:, -1])


def iq_cnn(inputs, outputs, width=16):
    """Reads a row as a run of I and a run of Q samples."""
    return nn.Sequential(
        nn.Unflatten(1, (2, -1)),
        *(nn.Conv1d(2, width, 7, padding=3), nn.ReLU(), nn.MaxPool1d(2)),
        *(nn.Conv1d(width, width, 5, padding=2), nn.ReLU(), nn.MaxPool1d(2)),
        *(nn.Flatten(), nn.Linear(width * inputs // 8, outputs)),
    )


def image_cnn(inputs, outputs, width=8, pool=nn.MaxPool2d, norm=nn.Identity):
    side = round(inputs**0.5)
    return nn.Sequential(
        nn.Unflatten(1, (1, side, side)),
        *(nn.Conv2d(1, width, 3, padding=1), norm(width), nn.ReLU(), pool(2)),
        *(nn.Conv2d(width, 2 * width, 3, padding=1), norm(2 * width), nn.ReLU(), pool(2)),
        *(nn.Flatten(), nn.Linear(2 * width * (side // 4) ** 2, outputs)),
    )


class Attention(nn.Module):
    def __init__(self, inputs, outputs, width=32):
        super().__init__()
        self.embed, self.head = nn.Linear(4, width), nn.Linear(width, outputs)
        self.places = nn.Parameter(torch.zeros(inputs // 4, width))
        self.block = nn.TransformerEncoderLayer(width, 4, 2 * width, batch_first=True)

    def forward(self, x):
        return self.head(self.block(self.embed(x.view(len(x), -1, 4)) + self.places).mean(1))
