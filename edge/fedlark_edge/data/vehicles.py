"""Dealing rows to vehicles: vehicle k holds labels k, k+1, ..., in the published amounts."""

import numpy as np

from fedlark_core.arrays import Ints
from fedlark_core.config.data import DataConfig
from fedlark_core.errors import FedlarkError
from fedlark_core.rows import Rows

TRAIN_ROWS = (138, 67, 109, 185, 91, 94, 73, 107, 76, 220)
TEST_ROWS = (35, 17, 28, 47, 23, 24, 19, 27, 19, 55)
LEAST_HELD_OUT_SHARE = 0.2
_LEAST_CLASS_IMAGES = 5


def deal(rows: Rows, config: DataConfig, order: Ints) -> tuple[list[Ints], list[Ints]]:
    """Each vehicle's training and test images. No image is used for both, even where vehicles share."""
    classes = len(rows.classes)
    if classes < max(config.classes_per_node, 2):
        raise FedlarkError(
            f"the images have {classes} labels, too few for data.classes_per_node = {config.classes_per_node}"
        )
    wanted = np.stack([_wanted(counts, classes, config) for counts in (TRAIN_ROWS, TEST_ROWS)])
    train: list[list[Ints]] = [[] for _ in range(config.nodes)]
    test: list[list[Ints]] = [[] for _ in range(config.nodes)]
    for label, name in enumerate(rows.classes):
        members = order[rows.labels[order] == label]
        if len(members) < _LEAST_CLASS_IMAGES:
            raise FedlarkError(f"label {name} has {len(members)} images, and needs {_LEAST_CLASS_IMAGES}")
        train_wanted, test_wanted = wanted[:, :, label]
        total = train_wanted.sum() + test_wanted.sum()
        dealt = min(total, int((1 - LEAST_HELD_OUT_SHARE) * len(members)))
        split = dealt * train_wanted.sum() // max(total, 1)
        _hand_out(members[:split], train_wanted, train)
        _hand_out(members[split:dealt], test_wanted, test)
    return [np.concatenate(parts) for parts in train], [np.concatenate(parts) for parts in test]


def _wanted(counts: tuple[int, ...], classes: int, config: DataConfig) -> Ints:
    """Images by vehicle and label: a vehicle's count, split evenly over its labels."""
    vehicle = np.arange(config.nodes)[:, None]
    place, each = np.arange(config.classes_per_node), config.classes_per_node
    wanted = np.zeros((config.nodes, classes), np.int64)
    wanted[vehicle, (vehicle + place) % classes] = (np.take(counts, vehicle % len(counts)) + place) // each
    return wanted


def _hand_out(pool: Ints, wanted: Ints, hands: list[list[Ints]]) -> None:
    """Deals round the pool, so that images are shared only once it runs out, and never twice to one hand."""
    start = 0
    for vehicle in np.flatnonzero(wanted):
        end = start + min(wanted[vehicle], len(pool))
        hands[vehicle].append(pool[np.arange(start, end) % len(pool)])
        start = end
