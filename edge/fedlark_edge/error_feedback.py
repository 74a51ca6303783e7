"""Error feedback (Seide et al., Interspeech 2014): what compression drops is sent with a later update."""

import hashlib
from typing import Any

import numpy as np

from fedlark_core import codec
from fedlark_core.arrays import Float32s
from fedlark_core.compression import Packed, Quantizer
from fedlark_edge.work import Node, Work


def pack_with_feedback(work: Work[Any], node: Node, quantizer: Quantizer, update: Float32s) -> Packed:
    """Packs the update with the node's residual, and stores the new residual before anything leaves.

    If the round is repeated, or the model has not moved, the last upload was not applied. The residual from
    before that upload then holds again.
    """
    order, key = work.order, f"residual/{work.order.stage}"
    origin = {
        "run": np.frombuffer(order.run_id.encode(), np.uint8),
        "round": np.array(order.round),
        "model": np.frombuffer(hashlib.sha256(order.payload).digest(), np.uint8),
    }
    stored = codec.decode(node.state.get(key) or b"")
    same = {name for name, value in origin.items() if stored and np.array_equal(stored[name], value)}
    residual = np.zeros_like(update)
    if "run" in same:
        residual = stored["before" if same & {"round", "model"} else "after"]
    packed = quantizer.pack(update + residual)
    after = update + residual - quantizer.unpack(packed)
    node.state.put(key, codec.encode({**origin, "before": residual, "after": after}))
    return packed
