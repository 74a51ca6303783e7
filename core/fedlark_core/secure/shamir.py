"""Shamir's secret sharing (CACM 1979) over a 16-bit prime, so that whole tables of shares are one product."""

import secrets
from functools import cache, lru_cache
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from fedlark_core.arrays import Floats, Ints

Digits = NDArray[np.uint16]
PRIME = 65_521
SECRET_DIGITS = 8
"""128 bits, the strength of X25519."""
NO_SHARE = 0xFFFF
"""It is no digit, so it can stand for a share that a node lacks."""
_GENERATOR = 17


def random_digits(*shape: int) -> Digits:
    words = np.frombuffer(secrets.token_bytes(8 * int(np.prod(shape))), "<u8")
    return np.asarray(words % np.uint64(PRIME), "<u2").reshape(shape)


def split_secret(secret: Digits, holders: int, threshold: int) -> Digits:
    """A row for each holder. Any `threshold` rows give the secret, and fewer say nothing of it."""
    coefficients = np.vstack([secret, random_digits(threshold - 1, len(secret))])
    # Products are below 2^32, so doubles add them exactly.
    return np.asarray(_powers(holders, threshold) @ coefficients % PRIME, "<u2")


def join_secret(holders: Ints, shares: Digits) -> Digits:
    """From the rows at these places of the table, by Lagrange's formula at zero."""
    power, logarithm = _tables()
    x = holders + 1
    below = logarithm[(x[None, :] - x[:, None]) % PRIME].sum(axis=1)
    weights = power[(logarithm[x].sum() - logarithm[x] - below) % (PRIME - 1)]
    return np.asarray(weights @ shares.astype(np.int64) % PRIME, "<u2")


@lru_cache(maxsize=4)
def _powers(holders: int, threshold: int) -> Floats:
    power, logarithm = _tables()
    return power[np.outer(logarithm[1 : holders + 1], np.arange(threshold)) % (PRIME - 1)].astype(np.float64)


@cache
def _tables() -> tuple[Ints, Ints]:
    """The generator's powers, and their inverse. The logarithm of 0 is 0, which leaves it out of products."""
    power = np.array(list(accumulate(range(PRIME - 2), lambda last, _: last * _GENERATOR % PRIME, initial=1)))
    logarithm = np.zeros(PRIME, np.int64)
    logarithm[power] = np.arange(PRIME - 1)
    return power, logarithm
