"""Who masks with whom (Bell et al., CCS 2020), and how the masks come off a sum."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from fedlark_core.secure.masks import KEY_BYTES, agreed_key, masking_key, own_mask_key
from fedlark_core.secure.shamir import PRIME, Digits, join_secret
from fedlark_core.wire.codecs import Packed

_NEIGHBOURS_A_DOUBLING = 12
"""With 30% of the nodes gone at random, under one sum in a thousand then lacks a majority somewhere."""


def holder_count(nodes: int, least: int, neighbours: int | None) -> int:
    """A node and its neighbours, who lie evenly on both its sides."""
    wanted = max(neighbours or _NEIGHBOURS_A_DOUBLING * math.log2(max(nodes, 1)), 2 * least - 2)
    return min(2 * math.ceil(wanted / 2) + 1, nodes)


class Ring:
    """Nodes, by their places in the run, stand in a circle in the order given."""

    def __init__(self, circle: Sequence[int], holders: int, least: int) -> None:
        offsets = np.arange(holders) - holders // 2
        around = np.asarray(circle)[(np.arange(len(circle))[:, None] + offsets) % len(circle)]
        self.holders: dict[int, list[int]] = dict(zip(circle, np.sort(around).tolist(), strict=True))
        """Those who hold a share of each node's secrets, itself included, in the order of the shares."""
        self.threshold = max(holders // 2 + 1, least)
        self._row = {node: {held: row for row, held in enumerate(own)} for node, own in self.holders.items()}

    def delivered(self, sealed: Mapping[int, Packed], node: int) -> Packed:
        """What its holders sealed for this node."""
        nothing = np.zeros_like(sealed[node][0])
        return np.array(
            [sealed[one][self._row[one][node]] if one in sealed else nothing for one in self.holders[node]]
        )

    def can_unmask(self, sharers: Collection[int], voters: Collection[int]) -> bool:
        return all(sum(one in voters for one in self.holders[node]) >= self.threshold for node in sharers)

    def secrets(self, sharers: Collection[int], votes: Mapping[int, Digits]) -> dict[int, Digits] | None:
        """One secret of each node that shared its own; None if too few shares of any have come."""
        found = {}
        for node in sharers:
            rows = [(row, one) for row, one in enumerate(self.holders[node]) if one in votes]
            shares = np.array([votes[one][self._row[one][node]] for _, one in rows])
            if (
                len(rows) < self.threshold
                or len(good := np.flatnonzero(shares[:, 0] < PRIME)) < self.threshold
            ):
                return None
            used = good[: self.threshold]
            found[node] = join_secret(np.array([row for row, _ in rows])[used], shares[used])
        return found

    def remedies(
        self, secrets: Mapping[int, Digits], group: Collection[int], keys: Mapping[int, Packed]
    ) -> Iterator[tuple[bytes, bool]]:
        """The masks that undo those left in the group's sum: its own, and those shared with the absent."""
        for node, secret in secrets.items():
            if node in group:
                yield own_mask_key(secret), False
                continue
            key = masking_key(secret)
            for one in self.holders[node]:
                if one in group:
                    yield agreed_key(key, keys[one][KEY_BYTES:].tobytes()), node < one
