"""Running one task on many nodes in step, so that what they all await is done as one batch.

A task is written for one node. If it is `async`, the agent runs every node's coroutine up to its next
`await`, does the awaited work for all of them at once, and resumes them. No event loop is involved.
"""

import types
from collections import defaultdict
from collections.abc import Callable, Coroutine, Generator, Hashable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from fedlark_core.errors import FedlarkError

Item = TypeVar("Item")
Made = TypeVar("Made")


@types.coroutine
def together(
    work: Callable[[Any, list[Item]], Sequence[Made]], shared: Hashable, item: Item
) -> Generator[Any, Any, Made]:
    """This node's part of `work(shared, items)`, over the nodes that await the same `work` and `shared`."""
    made: Made = yield (work, shared), item
    return made


def run_in_step(
    waiting: Mapping[str, Coroutine[Any, Any, Made]],
) -> Iterator[tuple[str, Made | FedlarkError]]:
    """Each node's result as it ends. A FedlarkError concerns the nodes that met it alone."""
    inputs: dict[str, Any] = dict.fromkeys(waiting)
    try:
        while inputs:
            batches: dict[Any, dict[str, Any]] = defaultdict(dict)
            for node in [node for node in waiting if node in inputs]:
                given, coroutine = inputs.pop(node), waiting[node]
                try:
                    request = (
                        coroutine.throw(given) if isinstance(given, FedlarkError) else coroutine.send(given)
                    )
                except StopIteration as end:
                    yield node, end.value
                except FedlarkError as error:
                    yield node, error
                else:
                    if not isinstance(request, tuple):
                        raise FedlarkError("a task may await only its node's methods")
                    batches[request[0]][node] = request[1]
            for (work, shared), items in batches.items():
                try:
                    inputs |= zip(items, work(shared, list(items.values())), strict=True)
                except FedlarkError as error:
                    inputs |= dict.fromkeys(items, error)
    finally:
        for coroutine in waiting.values():
            coroutine.close()
