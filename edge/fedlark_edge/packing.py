"""A node's side of compression: rebuilding a model from its change, and carrying what an upload drops."""

import hashlib
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from fedlark_core.arrays import Float32s
from fedlark_core.errors import SkipError
from fedlark_core.secure.fixed_point import Masked
from fedlark_core.tasks import Task
from fedlark_core.wire.codecs import Change, Codec, Packed
from fedlark_edge.masking import masked
from fedlark_edge.node import RESIDUAL, Node

_HELD = "__held__"


class Rebuilder:
    """For a task whose model may be only a change. All nodes that hold its base get the same task."""

    def __init__(self, task: Task[Any], changes: Mapping[str, Change]) -> None:
        self._task, self._changes, self._is_rebuilt = task, changes, False

    def task_for(self, node: Node) -> Task[Any]:
        for name, change in self._changes.items():
            model, base = getattr(self._task, name), None
            if change.seed is None:
                base = node.state.get(_HELD, np.zeros(0, np.float32))
            elif not self._is_rebuilt:
                base = model.blueprint.initial(change.seed).weights
            if base is not None and zlib.crc32(base.data) != change.checksum:
                cause = (
                    "its state was lost" if change.seed is None else "its torch starts the model otherwise"
                )
                raise SkipError(f"it lacks the weights that the model's change is from: {cause}")
            if not self._is_rebuilt:
                model = model.with_weights(base + model.weights if model.weights.size else base)
                self._task, self._is_rebuilt = self._task.model_copy(update={name: model}), True
            if change.keep:
                node.state[_HELD] = model.weights
        return self._task


def packed(node: Node, task: Task[Any], name: str, codec: Codec, values: Float32s) -> Packed:
    """Error feedback (Seide et al., Interspeech 2014): what the codec drops joins the node's next reply.

    If the task's tensors have not changed since then, the cloud discarded that reply, and its rest goes too.
    """
    if isinstance(codec, Masked):
        return masked(node, task, codec, values)
    if not codec.feedback:
        return codec.pack(values)
    key = f"{RESIDUAL}/{node.order.stage}/{node.order.task_kind}/{name}"
    asked = np.frombuffer(hashlib.sha256(node.order.payload).digest(), np.uint8)
    if key in node.state and not np.array_equal(node.state[f"{key}/asked"], asked):
        values = values + node.state[key]
    sent = codec.pack(values)
    node.state.update({key: values - codec.unpack(sent), f"{key}/asked": asked})
    return sent
