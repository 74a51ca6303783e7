"""Arrays that a node keeps from task to task within a method, and takes back when a task is repeated."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np

from fedlark_core.arrays import Tensors
from fedlark_core.tensors import load_tensors, save_tensors
from fedlark_core.wire.messages import Order
from fedlark_edge.state import Blobs, NodeState


class Memory:
    """Stores one version for each exchange that the cloud may yet repeat, and the one before those."""

    def __init__(self, state: NodeState, order: Order) -> None:
        self._state, self._order, self._key = state, order, f"memory/{order.method}"
        self._versions: dict[int, Tensors] = defaultdict(dict)
        stored = load_tensors(state.get(self._key) or b"")
        if stored and stored.pop("run").tobytes() == order.run_id.encode():
            for number in stored.pop("versions").tolist():
                self._versions[number] = {}
            for path, array in stored.items():
                exchange, _, name = path.partition("/")
                self._versions[int(exchange)][name] = array
        self._before = self._versions.get(self._latest_before(order.exchange), {})
        self.arrays: Tensors = {name: array.copy() for name, array in self._before.items()}

    def save(self) -> None:
        """Called before the reply leaves, so that the cloud never gets ahead of the node."""
        order = self._order
        if order.exchange not in self._versions and save_tensors(self.arrays) == save_tensors(self._before):
            return
        self._versions[order.exchange] = self.arrays
        kept = [number for number in self._versions if number >= self._latest_before(order.safe_exchange)]
        tensors = {f"{n}/{name}": array for n in kept for name, array in self._versions[n].items()}
        tensors |= {"run": np.frombuffer(order.run_id.encode(), np.uint8), "versions": np.array(kept)}
        self._state.put(self._key, save_tensors(tensors))

    def _latest_before(self, exchange: int) -> int:
        return max((number for number in self._versions if number < exchange), default=-1)


def forget_runs(blobs: Blobs, runs: Collection[str]) -> None:
    """A method's arrays outlast its run, until the next replaces them, and may hold a model."""
    for key in blobs.names("memory/"):
        if load_tensors(blobs.get(key) or b"").get("run", np.zeros(0)).tobytes().decode() in runs:
            blobs.put(key, b"")
