"""What a node may be called, in a dataset and on the wire."""

import unicodedata
from collections.abc import Iterable

from fedlark_core.config.data import MAX_NODES
from fedlark_core.errors import FedlarkError

MAX_NODE_ID_LENGTH = 128


def check_node_ids(named: Iterable[tuple[str, str]]) -> None:
    """Refuses ids that are unprintable, too long or too many, or that differ in case or accent form alone.

    `named` pairs each id with where it came from.
    """
    seen: dict[str, str] = {}
    for node, origin in named:
        if (
            not node
            or len(node) > MAX_NODE_ID_LENGTH
            or not node.replace("\N{ZERO WIDTH JOINER}", "").isprintable()
        ):
            raise FedlarkError(f"{origin}: a node id has 1 to {MAX_NODE_ID_LENGTH} printable characters")
        key = unicodedata.normalize("NFKC", node).casefold()
        if key in seen:
            raise FedlarkError(f"{seen[key]} and {origin} both stand for the node {node!r}: rename one")
        seen[key] = origin
        if len(seen) > MAX_NODES:
            raise FedlarkError(f"the dataset has more nodes than the limit of {MAX_NODES:,}")
