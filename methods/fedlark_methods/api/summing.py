"""The survey under secure aggregation. The cloud gets only totals, so it cannot single out an odd node."""

from typing import ClassVar, NamedTuple

import numpy as np

from fedlark_cloud.rounds.job import Job
from fedlark_core.arrays import Float32s, Floats, Ints
from fedlark_core.errors import FedlarkError
from fedlark_core.tasks import task
from fedlark_core.wire.records import Record
from fedlark_edge.node import Node
from fedlark_methods.api import name_table
from fedlark_methods.api.counting import PUBLIC_CLASSES, Counted, Names, Noise, level_of, own_names

_SPARE_CELLS = 24
_MOST_CELLS = 2**15
_HEAD = len(PUBLIC_CLASSES) + 1


class NameTable(Counted):
    summed: ClassVar[str] = "table"

    table: Floats
    """The counts of the public classes, how many pieces its other names make, then the cells."""


class Moments(Record):
    summed: ClassVar[str] = "moments"

    moments: Float32s


class PooledNames(NamedTuple):
    names: Names
    """Its noise is that of the sum."""
    rows: int


@task(level=level_of)
def tabulate_names(
    node: Node, columns: tuple[str, ...], noise: Noise | None, cells: Ints | None = None
) -> NameTable:
    """`cells` comes apart from the rest, so that a larger table repeats a DP release and is no new one."""
    own, size = own_names(node, columns, noise), 0 if cells is None else min(int(cells[0]), _MOST_CELLS)
    public = [own.classes.pop(name) for name in PUBLIC_CLASSES]
    counts = {
        (column, name): count
        for column, named in enumerate([own.classes, *(own.categories[name] for name in columns)])
        for name, count in named.items()
    }
    table = name_table.tabulate(counts, size).ravel() if size else np.zeros(0)
    return NameTable(noise=own.noise, table=np.concatenate([public, [name_table.piece_count(counts)], table]))


@task
def measure_moments(node: Node) -> Moments:
    """Each pixel's mean, then its mean square."""
    pixels = node.rows.train.values
    squares = np.einsum("ij,ij->j", pixels, pixels, dtype=np.float64) / len(pixels)
    return Moments(moments=np.concatenate([pixels.mean(axis=0, dtype=np.float64), squares], dtype=np.float32))


def pooled_names(job: Job, columns: tuple[str, ...], noise: Noise | None) -> PooledNames:
    """The first sum says how large a table to try. It grows until it can be read."""
    cells = 0
    while True:
        replies, total = job.total(
            tabulate_names(columns, noise),
            _HEAD + cells * name_table.CELL_SIZE,
            "counting categories",
            each={"cells": dict.fromkeys(job.nodes, np.array([cells]))},
        )
        pieces, table = total[_HEAD - 1], total[_HEAD:].reshape(cells, name_table.CELL_SIZE)
        if (counts := name_table.peel(table) if cells or not pieces else None) is not None:
            break
        if cells == _MOST_CELLS:
            raise FedlarkError("the nodes have too many class or category names: is a text column an id?")
        cells = min(4 * cells or 2 * int(pieces / len(replies)) + _SPARE_CELLS, _MOST_CELLS)
    classes, *categories = (
        {name: count for (place, name), count in counts.items() if place == column}
        for column in range(len(columns) + 1)
    )
    names = Names.model_construct(
        noise=float(np.median([reply.noise for reply in replies.values()]) * np.sqrt(len(replies))),
        classes=classes | dict(zip(PUBLIC_CLASSES, total.tolist(), strict=False)),
        categories=dict(zip(columns, categories, strict=True)),
    )
    return PooledNames(names, sum(job.nodes[node].train_rows for node in replies))


def pooled_moments(job: Job, pixels: int) -> tuple[Floats, Floats]:
    """Each pixel's mean and variance."""
    replies, total = job.total(measure_moments(), 2 * pixels, "measuring pixels", by_rows=True)
    mean, mean_square = total.reshape(2, pixels) / sum(job.nodes[node].train_rows for node in replies)
    return mean, np.maximum(mean_square - mean**2, 0)
