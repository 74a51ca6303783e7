"""Folding a round's updates into a reducer as they arrive, and leaving out the implausibly long."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from fedlark_cloud.rounds.checks import MAX_MAGNITUDE, norm, oversized
from fedlark_cloud.rounds.reducers import Mean, Reducer
from fedlark_core.errors import FedlarkError
from fedlark_core.learning.trained_model import TrainedModel
from fedlark_core.tasks.basic import Update
from fedlark_core.wire.bundles import Bundle, Summing

FOLDED = np.zeros(0, np.float32)
"""Takes the place of an update that has gone to the reducer."""


class Folding:
    """An update no longer than the model is folded at once. A longer one must be compared with all others.

    Those wait in tiers, each twice as long as the last, and a tier goes if none of it is plausible.
    So a mean needs one sum a tier, however many nodes there are.
    """

    def __init__(self, model: TrainedModel, into: Reducer | None) -> None:
        self.norms: dict[str, float] = {}
        self._into, self._size, self._parameters = into, len(model.weights), model.parameter_count
        self._model_norm = norm(model.weights[: self._parameters])
        self._tiers: dict[int, dict[str, Update]] = defaultdict(dict)
        self._tier_means: dict[int, Mean] = {}

    @property
    def summing(self) -> Summing | None:
        """What agents may sum by themselves."""
        if type(self._into) is not Mean or not math.isfinite(self._model_norm):
            return None
        return Summing(
            size=self._size,
            parameter_count=self._parameters,
            longest=self._model_norm,
            by_rows=bool(self._into.weights),
        )

    def add(self, node: str, reply: Update) -> None:
        into = self._into
        length = self.norms[node] = norm(reply.update[: self._parameters])
        if length > self._model_norm:
            tier = math.frexp(length)[1]
            self._tiers[tier][node] = reply
            if type(into) is not Mean:
                return
            into = self._tier_means.setdefault(tier, replace(into, total=None, weight=0))
        _fold(into, node, reply)

    def add_sum(self, nodes: Sequence[str], bundle: Bundle) -> None:
        """Raises FedlarkError, with nothing added, if it is not the sum that was allowed."""
        into, total, norms = self._into, bundle.total, bundle.norms
        assert isinstance(into, Mean) and total is not None and norms is not None
        weight = sum(into.weights[node] for node in nodes) if into.weights else len(nodes)
        if not (
            (total.shape, bundle.weight) == ((self._size,), weight)
            and np.abs(total).max() <= MAX_MAGNITUDE * weight
            and 0 <= norms.min() <= norms.max() <= self._model_norm
        ):
            raise FedlarkError("the sum is not of plausible updates")
        into.merge(Mean(total=total, weight=weight))
        self.norms.update(zip(nodes, norms.tolist(), strict=True))

    def close(self, steps: Mapping[str, int]) -> dict[str, str]:
        """Folds the tiers that are plausible. Returns the nodes of the others, with the reason."""
        if not self._tiers:
            return {}
        suspect, rejected = (
            oversized(dict(sorted(self.norms.items())), steps, self._model_norm),
            dict[str, str](),
        )
        for tier, members in sorted(self._tiers.items()):
            if members.keys() <= suspect.keys():
                rejected |= {node: suspect[node] for node in members}
            elif isinstance(self._into, Mean) and tier in self._tier_means:
                self._into.merge(self._tier_means[tier])
            else:
                for node in sorted(members):
                    _fold(self._into, node, members[node])
        for node in rejected:
            del self.norms[node]
        return dict(sorted(rejected.items()))


def _fold(into: Reducer | None, node: str, reply: Update) -> None:
    if into is not None:
        into.add(node, reply.update)
        reply.update = FOLDED
