"""Randomness for differential privacy: an AES-256 key stream, which nobody without the key can predict."""

import hashlib
import math
import secrets
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from fedlark_core.arrays import Float32s, Floats, Ints

Shape = int | tuple[int, ...]
Real = TypeVar("Real", np.float32, np.float64)


class SecureStream:
    """Draws from one key stream. With no key, the operating system supplies a fresh one.

    A given key, of any length, repeats its stream: that is for simulations and tests only.
    A stream belongs to one thread at a time.
    """

    def __init__(self, key: bytes | None = None) -> None:
        secret = secrets.token_bytes(32) if key is None else hashlib.sha256(key).digest()
        self._cipher = Cipher(algorithms.AES(secret), modes.CTR(bytes(16))).encryptor()

    def uniform(self, shape: Shape) -> Floats:
        """Uniform on [0, 1), with 53 random bits each."""
        words = np.frombuffer(self.random_bytes(8 * _count(shape)), "<u8")
        return np.asarray((words >> 11).view(np.int64) * 2.0**-53).reshape(shape)

    def normal(self, shape: Shape) -> Floats:
        """Standard normal."""
        count = _count(shape)
        radial, angular = self.uniform((2, (count + 1) // 2))
        return _box_muller(1 - radial, angular * (2 * math.pi))[:count].reshape(shape)

    def poisson_sample(self, rows: int, rate: float) -> Ints:
        """Ascending indices of the rows kept, when each is kept independently with probability `rate`.

        The gaps between kept rows are geometric, so the cost follows the sample and not the table.
        """
        if rate >= 1:
            return np.arange(rows)
        draws = int(rows * rate + 4 * math.sqrt(rows * rate)) + 4
        kept = np.array([-1.0])
        while kept[-1] < rows:
            gaps = np.floor(np.log1p(-self.uniform(draws)) / math.log1p(-rate)) + 1
            kept = np.concatenate([kept, kept[-1] + gaps.cumsum()])
        return kept[1 : kept.searchsorted(rows)].astype(np.int64)

    def random_bytes(self, count: int) -> bytes:
        return self._cipher.update(bytes(count))


def normals32(streams: Sequence[SecureStream], count: int) -> Float32s:
    """(streams, count) standard normals in single precision, several times faster: noise for gradients."""
    zeros = bytes(12 * ((count + 1) // 2))
    words = np.empty((len(streams), len(zeros)), np.uint8)
    for stream, own in zip(streams, words, strict=True):
        stream._cipher.update_into(zeros, own.data)
    radial, fine, angular = (
        words.view("<u4").reshape(len(streams), 3, -1).swapaxes(0, 1).astype(np.float32, "C")
    )
    # A second word fills in below the first, so that the tail reaches 9 deviations and not just 6.
    fine += 0.5
    fine *= 2.0**-32
    radial += fine
    radial *= 2.0**-32
    angular *= 2 * math.pi * 2.0**-32
    return _box_muller(radial, angular)[:, :count]


def _count(shape: Shape) -> int:
    return math.prod(shape) if isinstance(shape, tuple) else int(shape)


def _box_muller(radial: NDArray[Real], angle: NDArray[Real]) -> NDArray[Real]:
    """Two independent normals from each uniform in (0, 1] and its uniform angle. It uses `radial` up."""
    pairs = np.empty((*angle.shape[:-1], 2, angle.shape[-1]), angle.dtype)
    np.cos(angle, out=pairs[..., 0, :])
    np.sin(angle, out=pairs[..., 1, :])
    np.log(radial, out=radial)
    radial *= -2
    pairs *= np.sqrt(radial, out=radial)[..., None, :]
    return pairs.reshape(*angle.shape[:-1], 2 * angle.shape[-1])
