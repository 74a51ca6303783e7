"""Keyed randomness, so that a result does not depend on which agent held which node."""

import hashlib

import numpy as np


def seed_for(*key: int | str) -> int:
    """A 63-bit seed that depends on the key alone, such as (seed, method, round, node)."""
    return int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=8).digest()) >> 1


def generator_for(*key: int | str) -> np.random.Generator:
    return np.random.default_rng(seed_for(*key))
