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

    A repeated round starts from the same residual, and so sends the same bytes. If the model has not moved
    since the last round, the cloud discarded that round, and its residual goes with it.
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
    if same >= {"run", "round"}:
        residual = stored["before"]
    elif same == {"run"}:
        residual = stored["after"]
    packed = quantizer.pack(update + residual)
    after = update + residual - quantizer.unpack(packed)
    node.state.put(key, codec.encode({**origin, "before": residual, "after": after}))
    return packed
