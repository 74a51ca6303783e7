"""Pacing Python's collector of reference cycles, which otherwise walks all nodes' objects again and again."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_MANY_NODES = 500
_BATCH_OBJECTS = 20_000
"""More than a batch of nodes makes, so that those are not taken for lasting ones."""


@contextmanager
def collecting_for(nodes: int) -> Iterator[None]:
    """Every exchange makes several objects a node, so the youngest are still collected in each."""
    before, wanted = gc.get_threshold()[0], max(_BATCH_OBJECTS, 2 * nodes)
    if nodes < _MANY_NODES or not 0 < before < wanted:
        yield
        return
    gc.set_threshold(wanted)
    try:
        yield
    finally:
        gc.set_threshold(before)
