"""The teacher of Mohamed, Jameel and El Gamal, "Knowledge Distillation for Wireless Edge Learning"."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn


class BidirectionalSru(nn.Module):
    """Simple recurrent units (Lei et al., 2018), from steps of (rows, inputs) to steps of (rows, 2 width).

        f = sigmoid(W_f x + v_f * c + b_f)      c' = f * c + (1 - f) * (W x)
        r = sigmoid(W_r x + v_r * c + b_r)      h  = r * c' + (1 - r) * skip(x)

    The state c starts at zero, and `skip` is a projection only where the widths differ. The first `width`
    units read the steps forwards and the others backwards; both advance in the same operations.
    """

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.width = width
        self.candidate = nn.Linear(inputs, 2 * width, bias=False)
        self.forget = nn.Linear(inputs, 2 * width)
        self.reset = nn.Linear(inputs, 2 * width)
        self.skip = nn.Identity() if inputs == 2 * width else nn.Linear(inputs, 2 * width, bias=False)
        self.peepholes = nn.Parameter(torch.empty(2, 2 * width).uniform_(-math.sqrt(1.5), math.sqrt(1.5)))
        for layer in self.children():
            if isinstance(layer, nn.Linear):
                nn.init.kaiming_uniform_(layer.weight, nonlinearity="linear")

    def forward(self, steps: Sequence[Tensor]) -> list[Tensor]:
        terms = [
            self._in_reading_order([layer(x) for x in steps])
            for layer in (self.candidate, self.forget, self.reset, self.skip)
        ]
        state, outputs = None, []
        for candidate, forget, reset, skip in zip(*terms, strict=True):
            if state is None:
                state = candidate * (1 - forget.sigmoid())
            else:
                reset = reset + self.peepholes[1] * state
                state = candidate.lerp(state, (forget + self.peepholes[0] * state).sigmoid())
            outputs.append(skip.lerp(state, reset.sigmoid()))
        return self._in_reading_order(outputs)

    def _in_reading_order(self, steps: list[Tensor]) -> list[Tensor]:
        """Reverse time for the backward units; doing it twice restores the order."""
        return [
            early if early is late else torch.cat([early[:, : self.width], late[:, self.width :]], dim=1)
            for early, late in zip(steps, reversed(steps), strict=True)
        ]


class Cbsdnn(nn.Module):
    """Convolutions over the features, two bidirectional SRU layers over that one step, and a dense head."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(
            nn.Unflatten(1, (1, inputs)),
            nn.Conv1d(1, 16, 3, padding=1),
            nn.ReLU(),
            nn.Conv1d(16, 16, 3, padding=1),
            nn.ReLU(),
            nn.Dropout(0.4),
            nn.Flatten(),
            nn.Linear(16 * inputs, 100),
        )
        self.recurrence = nn.Sequential(BidirectionalSru(100, 100), BidirectionalSru(200, 100))
        self.head = nn.Sequential(nn.Linear(200, 200), nn.ReLU(), nn.Dropout(0.4), nn.Linear(200, outputs))

    def forward(self, x: Tensor) -> Tensor:
        (step,) = self.recurrence([self.convolutions(x)])
        logits: Tensor = self.head(step)
        return logits
