"""Which groups may be summed, so that no two sums of like vectors can be subtracted to single nodes out."""

import hashlib
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from fedlark_core.config.data import MAX_NODES
from fedlark_core.errors import FedlarkError
from fedlark_core.learning.trained_model import TrainedModel
from fedlark_core.tasks import Task
from fedlark_core.wire.codecs import Packed
from fedlark_core.wire.records import Record

Group = frozenset[int]
"""Nodes, by their places in the run."""


class Opened(Record):
    """The groups whose sums on one topic the cloud may have seen."""

    format: int = 1
    groups: list[Group] = []

    def admitted(self, present: Iterable[int], least: int) -> Group:
        """The largest part of these nodes that may be summed now.

        Nodes that were in just the same sums form a cell, and subtracting sums yields at best a cell's own.
        So a new sum must not cut fewer than `least` nodes off any cell.
        """
        present = frozenset(present)
        taken: list[int] = []
        for was_in, cell in _cells(present.union(*self.groups), self.groups).items():
            here = [place for place in cell if place in present]
            count = len(here) if len(here) == len(cell) else min(len(here), len(cell) - least)
            if count >= least or (count == len(cell) and any(was_in)):
                taken += here[:count]
        return frozenset(taken if len(taken) >= least else ())

    def to_bytes(self) -> bytes:
        return self.model_dump_json().encode()

    @classmethod
    def from_bytes(cls, stored: bytes | None) -> "Opened":
        found = cls.model_validate_json(stored or "{}")
        if found.format > 1:
            raise FedlarkError(f"the record of secure sums has format {found.format}, from a newer fedlark")
        return found


def topic_of(task: Task[Any]) -> str:
    """Updates of one model are alike in any round or method, and so are all counts of the rows."""
    digest = hashlib.sha256(task.sharing_level().encode())
    for value in vars(task).values():
        if isinstance(value, TrainedModel):
            digest.update(value.weights.tobytes())
    return digest.hexdigest()[:32]


def pack_group(group: Collection[int]) -> Packed:
    is_member = np.zeros(max(group) + 1, bool)
    is_member[list(group)] = True
    return np.frombuffer(zlib.compress(np.packbits(is_member).tobytes()), np.uint8)


def unpack_group(packed: bytes) -> Group:
    try:
        bits = zlib.decompressobj().decompress(packed, MAX_NODES // 8 + 1)
    except zlib.error:
        raise FedlarkError("the group of the secure sum is corrupt") from None
    return frozenset(np.flatnonzero(np.unpackbits(np.frombuffer(bits, np.uint8))).tolist())


def _cells(places: Group, groups: Sequence[Group]) -> dict[tuple[bool, ...], list[int]]:
    cells = defaultdict(list)
    for place in sorted(places):
        cells[tuple(place in group for group in groups)].append(place)
    return cells
