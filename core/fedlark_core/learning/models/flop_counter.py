"""Counts with torch's own formulas. Its `FlopCounterMode` would import the compiler, which takes seconds."""

from typing import Any

from torch.utils.flop_counter import flop_registry

from fedlark_core.learning.models.randomness import DispatchMode


class FlopCounter(DispatchMode):  # type: ignore[no-untyped-call]
    flops = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        out = func(*args, **kwargs or {})
        if formula := flop_registry.get(func.overloadpacket):
            self.flops += formula(*args, **kwargs or {}, out_val=out)
        return out
