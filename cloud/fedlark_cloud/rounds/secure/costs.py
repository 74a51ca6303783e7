"""What masking adds to a node's round. Plans count on these sizes; nodes pay for the bytes really sent."""

from fedlark_core.secure.masks import KEY_BYTES
from fedlark_core.secure.shamir import SECRET_DIGITS
from fedlark_core.secure.steps import SEALED_BYTES

_AGREEMENT_FLOPS = 4e5
"""An assumption: one X25519 takes about 200,000 cycles, and a device does 2 FLOPs a cycle."""
_WORD_FLOPS = 16
"""Likewise: AES in hardware takes about a cycle a byte."""
_FRAMING_UP_BYTES = 320
_FRAMING_DOWN_BYTES = 600


def masking_flops(holders: int, words: int) -> float:
    return holders * (2 * _AGREEMENT_FLOPS + words * _WORD_FLOPS)


def upload_bytes(holders: int) -> int:
    return _FRAMING_UP_BYTES + holders * (SEALED_BYTES + 2 * SECRET_DIGITS)


def download_bytes(holders: int) -> int:
    return _FRAMING_DOWN_BYTES + holders * (4 + 2 * KEY_BYTES + SEALED_BYTES + 1)
