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
    train, validation, test = parts = node.rows.train, node.rows.validation, node.rows.test
    if not len(train) or not len(test):
        raise SkipError(f"its {sum(map(len, parts))} usable rows are too few to both train and test on")
    counts = NodeSummary(
        train_rows=len(train),
        validation_rows=len(validation),
        test_rows=len(test),
        dropped_rows=node.rows.dropped,
    )
    if is_private:
        return counts
    labels = np.concatenate([part.labels for part in parts])
    return counts.model_copy(
        update={
            "error_rate": float(np.mean(labels)) if train.classes == BINARY_CLASSES else None,
            "majority_accuracy": float(np.mean(test.labels == np.bincount(train.labels).argmax())),
            "repeat_accuracy": float(np.mean(test.labels == labels[-len(test) - 1 : -1])),
            "digest": "".join(part.digest()[:16] for part in parts),
        }
    )
