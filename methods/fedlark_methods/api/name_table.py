"""Counts by name in a form that can be summed over nodes, so that none shows which names it has.

It is an invertible Bloom lookup table (Goodrich and Mitzenmacher, Allerton 2011). A name is cut into pieces,
each piece is added to three cells, and the pieces are peeled off the sum from cells that hold only one.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from fedlark_core.arrays import Floats

Key = tuple[int, str]
"""A column's place, and a name in it."""
_TAG_BYTES, _TEXT_BYTES, _CHECK_BYTES = 8, 16, 4
_PARTS = 3
CELL_SIZE = 2 + (_TAG_BYTES + _TEXT_BYTES + _CHECK_BYTES) // 2
"""How many nodes added a piece, their counts, and the piece in 16-bit digits."""


def piece_count(counts: Mapping[Key, float]) -> int:
    return sum(1 for key in counts for _ in _pieces(key))


def tabulate(counts: Mapping[Key, float], cells: int) -> Floats:
    table = np.zeros((cells, CELL_SIZE))
    for key, count in counts.items():
        for piece in _pieces(key):
            check, places = _hashed(piece, cells)
            table[places] += [1, count, *np.frombuffer(piece + check, "<u2")]
    return table


def peel(table: Floats) -> dict[Key, float] | None:
    """The summed counts; None if the table is too full to be read."""
    table, waiting = table.copy(), list(range(len(table)))
    found: dict[bytes, dict[bytes, bytes]] = defaultdict(dict)
    counts = {}
    while waiting:
        cell = table[place := waiting.pop()].copy()
        if cell[0] < 1 or (cell[2:] % cell[0]).any():
            continue
        digits = (cell[2:] // cell[0]).astype(np.int64).astype("<u2").tobytes()
        piece = digits[:-_CHECK_BYTES]
        check, places = _hashed(piece, len(table))
        name, number = piece[: _TAG_BYTES - 2], piece[_TAG_BYTES - 2 : _TAG_BYTES]
        if digits.endswith(check) and place in places and number not in found[name]:
            found[name][number], counts[name] = piece[_TAG_BYTES:], float(cell[1])
            table[places] -= cell
            waiting += places
    if table[:, 0].any():
        return None
    try:
        texts = {name: b"".join(own[number] for number in sorted(own)) for name, own in found.items()}
        keys = {name: json.loads(text) for name, text in texts.items()}
        return {(int(column), str(text)): counts[name] for name, (column, text) in keys.items()}
    except (ValueError, TypeError):
        return None


def _pieces(key: Key) -> Iterator[bytes]:
    text = json.dumps(key, separators=(",", ":")).encode()
    name = hashlib.sha256(text).digest()[: _TAG_BYTES - 2]
    for number, start in enumerate(range(0, len(text), _TEXT_BYTES)):
        yield name + number.to_bytes(2) + text[start : start + _TEXT_BYTES].ljust(_TEXT_BYTES)


def _hashed(piece: bytes, cells: int) -> tuple[bytes, list[int]]:
    """Its checksum, and its cell in each third of the table."""
    digest, part = hashlib.sha256(piece).digest(), cells // _PARTS
    return digest[-_CHECK_BYTES:], [
        i * part + int.from_bytes(digest[8 * i : 8 * i + 8]) % part for i in range(3)
    ]
