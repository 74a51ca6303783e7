"""Error feedback (Seide et al., Interspeech 2014): what compression drops is sent with a later update."""

from typing import Any

import numpy as np

from fedlark_core import codec
from fedlark_core.arrays import Float32s, Tensors
from fedlark_core.compression import Packed, Quantizer
from fedlark_edge.work import Node, Work


def pack_with_feedback(work: Work[Any], node: Node, quantizer: Quantizer, update: Float32s) -> Packed:
    """The state also keeps the residual from before the round, so a repeated round sends the same bytes."""
    order = work.order
    key, run = f"residual/{order.stage}", np.frombuffer(order.run_id.encode(), np.uint8)
    stored: Tensors = codec.decode(node.state.get(key) or b"")
    residual = np.zeros_like(update)
    if stored and np.array_equal(stored["run"], run):
        residual = stored["after" if stored["round"] < order.round else "before"]
    packed = quantizer.pack(update + residual)
    after = update + residual - quantizer.unpack(packed)
    node.state.put(
        key, codec.encode({"run": run, "round": np.array(order.round), "before": residual, "after": after})
    )
    return packed
