"""Turning what nodes have made into replies: one for each node, or bundles where the order allows."""

import time
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fedlark_core.arrays import Floats, Tensors
from fedlark_core.tensors import save_tensors
from fedlark_core.wire.bundles import SUMMED, Bundle, Bundling, Summing
from fedlark_core.wire.messages import Reply
from fedlark_edge.node import Node

_SMALL_BYTES = 64 * 2**10
"""A node's tensors gain nothing from being stacked if they are larger."""
_HOLD_S = 1.0
_SOUND_NORM = 1e9


class Made(NamedTuple):
    """One node's result, before it is serialized."""

    node: Node
    facts_json: str
    tensors: Tensors

    def reply(self) -> Reply:
        node, payload = self.node, save_tensors(self.tensors)
        return Reply(node.id, payload, self.facts_json, node.rows_processed, node.epsilon, flops=node.flops)


@dataclass
class _Group:
    """Results with tensors of one layout."""

    members: list[Made] = field(default_factory=list)
    norms: list[float] = field(default_factory=list)

    def reply(self, summing: Summing | None) -> Reply:
        first, members = self.members[0], self.members
        if len(members) == 1:
            return first.reply()
        bundle = Bundle(
            facts_json=[each.facts_json for each in members],
            rows=np.array([each.node.rows_processed for each in members], np.int64),
            flops=np.array([each.node.flops for each in members], np.float64),
            epsilon=[each.node.epsilon for each in members],
            tensor_bytes=len(save_tensors(first.tensors)),
        )
        if summing and self.norms:
            bundle.total, bundle.weight = _summed(members, summing)
            bundle.norms = np.array(self.norms)
        names = [name for name in first.tensors if not (self.norms and name == SUMMED)]
        stacked = {name: np.array([each.tensors[name] for each in members]) for name in names}
        others = tuple(each.node.id for each in members[1:])
        return Reply(first.node.id, bundle.to_bytes(stacked), others=others)


def replies(results: Iterable[Made | Reply], bundling: Bundling | None) -> Iterator[Reply]:
    if bundling is None:
        yield from (each if isinstance(each, Reply) else each.reply() for each in results)
        return
    groups: dict[Hashable, _Group] = {}
    summing, since_s = bundling.summing, 0.0
    for made in results:
        if isinstance(made, Reply):
            yield made
            continue
        norm = _norm_if_summable(made.tensors, summing) if summing else None
        layout, size_bytes = [], 0
        for name, values in made.tensors.items():
            layout.append((name, values.dtype, values.shape))
            size_bytes += 0 if norm is not None and name == SUMMED else values.nbytes
        if size_bytes > _SMALL_BYTES:
            yield made.reply()
            continue
        since_s = since_s if groups else time.monotonic()
        group = groups.get(key := (norm is None, *layout)) or groups.setdefault(key, _Group())
        group.members.append(made)
        if norm is not None:
            group.norms.append(norm)
        if time.monotonic() - since_s > _HOLD_S:
            yield from (groups.pop(key).reply(summing) for key in list(groups))
    yield from (group.reply(summing) for group in groups.values())


def _norm_if_summable(tensors: Tensors, summing: Summing) -> float | None:
    update = tensors.get(SUMMED)
    if update is None or update.shape != (summing.size,) or update.dtype != np.float32:
        return None
    parameters, buffers = update[: summing.parameter_count], update[summing.parameter_count :]
    norm = float(np.sqrt(parameters @ parameters))
    is_sound = norm < _SOUND_NORM and (not len(buffers) or np.abs(buffers).max() < _SOUND_NORM)
    return norm if is_sound and norm <= summing.longest else None


def _summed(members: list[Made], summing: Summing) -> tuple[Floats, int]:
    """With the arithmetic of the cloud's mean."""
    total, weights = np.zeros(summing.size), 0
    for each in members:
        weight = each.node.rows.sizes[0] if summing.by_rows else 1
        total += each.tensors[SUMMED] * np.float32(weight) if weight != 1 else each.tensors[SUMMED]
        weights += weight
    return total, weights
