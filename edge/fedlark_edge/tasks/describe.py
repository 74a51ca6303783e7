"""What a node says of its data before any training."""

from collections.abc import Iterator

import numpy as np

from fedlark_core.messages import Reply
from fedlark_core.results import NodeSummary
from fedlark_core.rows import BINARY_CLASSES
from fedlark_core.tasks.basic import Describe
from fedlark_edge.work import Node, SkipError, Work, handles


@handles(Describe)
def describe(work: Work[Describe]) -> Iterator[Reply]:
    return work.each(lambda node: node.reply(facts=_summary(node, work.is_private)))


def _summary(node: Node, is_private: bool) -> NodeSummary:
    train, _, test = parts = node.rows.train, node.rows.validation, node.rows.test
    train_rows, validation_rows, test_rows = sizes = node.rows.sizes
    if not train_rows or not test_rows:
        lacking = "test" if train_rows else "training"
        raise SkipError(f"the split of its {sum(sizes)} usable rows leaves no {lacking} rows")
    counts = NodeSummary(train_rows=train_rows, validation_rows=validation_rows, test_rows=test_rows)
    if is_private:
        return counts
    labels = np.concatenate([part.labels for part in parts])
    return counts.model_copy(
        update={
            "dropped_rows": node.rows.dropped,
            "error_rate": float(np.mean(labels)) if train.classes == BINARY_CLASSES else None,
            "majority_accuracy": float(np.mean(test.labels == np.bincount(train.labels).argmax())),
            "repeat_accuracy": float(np.mean(test.labels == labels[-len(test) - 1 : -1])),
            "digest": "".join(part.digest()[:16] for part in parts),
        }
    )
