"""Masks: AES key streams, from a node's own seed or from a key that two nodes agree on by X25519."""

import hashlib
from collections.abc import Iterable

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from fedlark_core.errors import FedlarkError
from fedlark_core.secure.shamir import Digits

Words = NDArray[np.uint64]
"""They add modulo 2^64."""
KEY_BYTES = 32


def masking_key(secret: Digits) -> X25519PrivateKey:
    return X25519PrivateKey.from_private_bytes(_derived(b"masking key", secret.tobytes()))


def own_mask_key(seed: Digits) -> bytes:
    return _derived(b"own mask", seed.tobytes())


def agreed_key(own: X25519PrivateKey, public: bytes) -> bytes:
    try:
        return _derived(b"pair", own.exchange(X25519PublicKey.from_public_bytes(public)))
    except ValueError:
        raise FedlarkError("a public key of the secure sum is not valid") from None


def add_masks(words: Words, masks: Iterable[tuple[bytes, bool]]) -> None:
    """In place. Each is a key, and whether its stream is added or else subtracted."""
    zeros, stream = bytes(words.nbytes), np.empty(len(words), "<u8")
    for key, is_added in masks:
        cipher = Cipher(algorithms.AES(key[:16]), modes.CTR(bytes(16))).encryptor()
        cipher.update_into(zeros, stream.view(np.uint8).data)
        (np.add if is_added else np.subtract)(words, stream, out=words)


def _derived(purpose: bytes, secret: bytes) -> bytes:
    return hashlib.sha256(b"fedlark secure sum 1/" + purpose + b"/" + secret).digest()
