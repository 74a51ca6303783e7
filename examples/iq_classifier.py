"""Receivers learn together to tell modulations apart from complex I/Q samples. The signals are simulated."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

import fedlark

QAM = np.add.outer([-3, -1, 1, 3], [-3j, -1j, 1j, 3j]).ravel() / np.sqrt(10)
SYMBOLS = {"bpsk": np.array([1, -1]), "qpsk": 1j ** np.arange(4), "16qam": QAM}


def bursts(receiver: int, count: int = 600, samples: int = 64) -> dict[str, np.ndarray]:
    """Each burst has a phase of its own, and each receiver an SNR."""
    rng = np.random.default_rng(receiver)
    names = rng.choice(list(SYMBOLS), count)
    sent = np.array([rng.choice(SYMBOLS[name], samples) for name in names])
    noise = rng.normal(size=(count, samples, 2)) @ [1, 1j] * np.sqrt(10 ** (-(14 + receiver) / 10) / 2)
    return {"iq": sent * np.exp(2j * np.pi * rng.random((count, 1))) + noise, "modulation": names}


class Classifier(nn.Module):
    def __init__(self, samples: int, outputs: int) -> None:
        super().__init__()
        self.each = nn.Sequential(nn.Linear(3, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU())
        self.head = nn.Linear(32, outputs)

    def forward(self, iq: Tensor) -> Tensor:
        turn = iq[:, 1:] * iq[:, :-1].conj()  # The burst's phase cancels.
        return self.head(self.each(torch.stack([turn.real, turn.imag, turn.abs()], -1)).mean(1))


fedlark.register_model("iq", Classifier)

if __name__ == "__main__":
    recipe = {"optimizer": "adam", "learning_rate": 0.01, "batch_rows": 16}
    settings = {"data.label": "modulation", "model.name": "iq", "recipe": recipe}
    with tempfile.TemporaryDirectory() as folder:
        for receiver in range(6):
            np.savez(Path(folder, f"receiver{receiver}.npz"), allow_pickle=False, **bursts(receiver))
        result = fedlark.run(data=folder, methods=["fedavg"], rounds=5, local_epochs=2, settings=settings)
    print(f"Accuracy: {result.methods['fedavg'].metrics['accuracy']:.1%}")
