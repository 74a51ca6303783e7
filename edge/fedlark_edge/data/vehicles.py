"""Dealing images to vehicles: vehicle k holds labels k, k+1, ..., in the published amounts."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedlark_core.arrays import Ints
from fedlark_core.config.data import MAX_COLUMNS, DataConfig
from fedlark_core.errors import FedlarkError
from fedlark_core.rows import Rows
from fedlark_core.seeds import generator_for
from fedlark_edge.data import images
from fedlark_edge.data.datasets import Dataset, NodeRows, Source
from fedlark_edge.data.partition import node_names
from fedlark_edge.data.tables import Table

TRAIN_ROWS = (138, 67, 109, 185, 91, 94, 73, 107, 76, 220)
TEST_ROWS = (35, 17, 28, 47, 23, 24, 19, 27, 19, 55)
LEAST_HELD_OUT_SHARE = 0.2
_LEAST_CLASS_IMAGES = 5
_LEAST_PIXELS = 4


@dataclass(frozen=True, kw_only=True)
class RoadDataset(Dataset):
    train_rows: dict[str, int]
    held_out: Rows
    """The images that no vehicle holds, in random order."""
    shared_images: int
    is_public: bool

    @property
    def is_dealt_by_label(self) -> bool:
        return True

    def ignores(self, key: str) -> str | None:
        return None if key in ("source", "nodes", "classes_per_node") else "vehicles are dealt as published"

    def read(self, node: str, blind: bool = False) -> NodeRows:
        rows, split = self.load(node).rows, self.train_rows[node]
        return NodeRows(rows[:split], rows[:0], rows[split:], 0, (split, 0, len(rows) - split))


def open_vehicles(source: Source, config: DataConfig, seed: int) -> RoadDataset:
    if not isinstance(source, Path) and not (isinstance(source, str) and source == "mnist"):
        raise FedlarkError("the vehicles study needs images: give IDX files, or the built-in mnist")
    path = source if isinstance(source, Path) else None
    rows = images.load_images(path)
    if not _LEAST_PIXELS <= len(rows.columns) <= MAX_COLUMNS:
        raise FedlarkError(
            f"an image must have {_LEAST_PIXELS} to {MAX_COLUMNS:,} pixels, not {len(rows.columns):,}"
        )
    generator = generator_for(seed, "vehicles")
    train, test = _deal(rows, config, generator.permutation(len(rows)))
    nodes = node_names("vehicle", config.nodes)
    positions = {node: np.concatenate(parts) for node, *parts in zip(nodes, train, test, strict=True)}
    holders = np.bincount(np.concatenate(list(positions.values())), minlength=len(rows))
    return RoadDataset(
        nodes,
        config,
        lambda node: Table(rows[positions[node]]),
        credit=None if path else images.MNIST_CREDIT,
        kind="images",
        train_rows=dict(zip(nodes, map(len, train), strict=True)),
        held_out=rows[generator.permutation(np.flatnonzero(holders == 0))],
        shared_images=int((holders > 1).sum()),
        is_public=path is None,
    )


def _deal(rows: Rows, config: DataConfig, order: Ints) -> tuple[list[Ints], list[Ints]]:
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
