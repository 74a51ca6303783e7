"""Which agent holds which node."""

import time
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from fedlark_cloud.storage.store import Store

A = TypeVar("A", bound=Hashable)
_FENCES_PER_START = 2**28


@dataclass(frozen=True, slots=True)
class Lease(Generic[A]):
    holder: A
    fence: int


def first_fence(store: Store) -> int:
    """Above every fence of an earlier start, even if either the store was wiped or the clock set back."""
    (stored,) = store.get("meta", ["epoch"])
    epoch = max(int(stored or 0) + 1, int(time.time()))
    store.write({("meta", "epoch"): str(epoch).encode()})
    return epoch * _FENCES_PER_START


class Leases(Generic[A]):
    def __init__(self, fence: int) -> None:
        self.by_node: dict[str, Lease[A]] = {}
        self._fence = fence

    def update(self, offers: Mapping[A, frozenset[str]], rebalance: bool) -> dict[A, list[str]]:
        """Leases each offered node to one agent that offers it, and returns each agent's nodes.

        A node stays where it is unless `rebalance` evens out replicas: agents with the same offer.
        """
        held: dict[A, list[str]] = {agent: [] for agent in offers}
        for node, lease in self.by_node.items():
            if node in offers.get(lease.holder, ()):
                held[lease.holder].append(node)
        replicas = defaultdict(list)
        for agent, nodes in offers.items():
            replicas[nodes].append(agent)
        taken = {node for nodes in held.values() for node in nodes}
        # Narrow offers choose first, so that a device gets its own node before a pool that also has it.
        for nodes in sorted(replicas, key=len):
            free = sorted(nodes - taken)
            taken.update(free)
            _deal(free, [held[agent] for agent in replicas[nodes]], rebalance)

        self._fence += 1
        before, self.by_node = self.by_node, {}
        for agent, kept in held.items():
            fresh = Lease(agent, self._fence)
            for node in kept:
                self.by_node[node] = (
                    before[node] if node in before and before[node].holder == agent else fresh
                )
        return held


def _deal(free: list[str], hands: list[list[str]], rebalance: bool) -> None:
    """The fullest hands get the larger shares, so the fewest nodes move."""
    hands = sorted(hands, key=len, reverse=True)
    share, larger = divmod(len(free) + sum(map(len, hands)), len(hands))
    quotas = [share + (rank < larger) for rank in range(len(hands))]
    for hand, quota in zip(hands, quotas, strict=True):
        while rebalance and len(hand) > quota:
            free.append(hand.pop())
    for hand, quota in zip(reversed(hands), reversed(quotas), strict=True):
        while free and len(hand) < quota:
            hand.append(free.pop())
