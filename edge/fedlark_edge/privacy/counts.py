"""Counts with Gaussian noise: plain ones, and those of names that nobody declared."""

from collections.abc import Mapping

import numpy as np
from scipy.special import ndtri

from fedlark_core.arrays import Floats, Ints
from fedlark_core.secure_random import SecureStream


def noisy(counts: Floats | Ints, noise: float, stream: SecureStream) -> Floats:
    """Adds Gaussian noise and rounds, since a float's low bits can betray what was added (Mironov, 2012)."""
    return np.rint(counts + noise * stream.normal(counts.shape))


def frequent_names(
    counts: Mapping[str, float], noise: float, failure: float, reach: int, stream: SecureStream
) -> dict[str, float]:
    """The names whose noisy count is so high that one record brings any there with chance `failure`."""
    names = sorted(counts)
    released = noisy(np.array([counts[name] for name in names]), noise, stream)
    threshold = reach + 0.5 - noise * ndtri(failure / reach)
    return {name: float(count) for name, count in zip(names, released, strict=True) if count > threshold}
