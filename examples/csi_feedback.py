"""CSI feedback: terminals learn together to squeeze a simulated channel of 256 numbers into 32."""

import tempfile
from pathlib import Path

import numpy as np
from torch import Tensor, nn

import fedlark


def channels(terminal: int, count: int = 1000) -> np.ndarray:
    """(count, real or imaginary, 8 antennas x 16 subcarriers), of 4 paths from about one direction."""
    rng = np.random.default_rng(terminal)
    shape = count, 4, 1, 1
    sine, delay = rng.normal(terminal / 20, 0.1, shape), rng.exponential(0.02, shape)
    phase = np.pi * sine * np.arange(8)[:, None] - 2 * np.pi * delay * np.arange(16)
    h = ((rng.normal(size=shape) + 1j * rng.normal(size=shape)) * np.exp(1j * phase)).sum(axis=1)
    return np.stack([h.real, h.imag], axis=1).reshape(count, 2, 128)


def autoencoder(shape: tuple[int, ...], outputs: int) -> nn.Module:
    encoder = nn.Sequential(nn.Flatten(), nn.Linear(outputs, 32))
    return nn.Sequential(encoder, nn.Linear(32, 128), nn.LeakyReLU(0.3), nn.Linear(128, outputs))


def nmse(rebuilt: Tensor, true: Tensor) -> Tensor:
    return (rebuilt - true).square().sum((1, 2)) / true.square().sum((1, 2))


fedlark.register_model("autoencoder", autoencoder)
fedlark.register_objective("nmse", nmse)

if __name__ == "__main__":
    settings = {
        "data.task": "regression",
        "data.label": "y",
        "model.name": "autoencoder",
        "objective": "nmse",
        "recipe": {"optimizer": "adam", "learning_rate": 0.002, "batch_rows": 32},
    }
    with tempfile.TemporaryDirectory() as folder:
        for terminal in range(6):
            h = channels(terminal)
            np.savez(Path(folder, f"terminal{terminal}.npz"), x=h, y=h)
        result = fedlark.run(data=folder, methods=["fedavg"], rounds=10, local_epochs=3, settings=settings)
    print(f"NMSE: {10 * np.log10(result.methods['fedavg'].metrics['nmse']):.1f} dB")
