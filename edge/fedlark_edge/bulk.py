"""Work on many small nodes' rows in one pass, since each alone would spend its time on calls.

A node awaits its own part, and gets what it would have computed alone, but for rounding.
"""

from typing import Any

import numpy as np

from fedlark_core.arrays import Float32s, Floats, Ints
from fedlark_core.forms import PLAIN
from fedlark_core.learning.objectives import class_metrics
from fedlark_core.learning.trained_model import Blueprint, TrainedModel
from fedlark_core.results import Score
from fedlark_edge.node import Node
from fedlark_edge.stacking import together

_SMALL_ROWS = 1024
_SMALL_CELLS = 2**15


async def monitor(node: Node, model: TrainedModel) -> tuple[float, float]:
    """On the validation rows, or else the training rows."""
    training, validation = node.examples(model.encoding)
    x, y = validation if len(validation.y) else training
    if found := await _metrics(node, model, x, y, False) if _is_small(node, model, len(y)) else None:
        return found["log_loss"], found["accuracy"]
    return model.blueprint.monitor(node.outputs(model, x), y)


async def score(node: Node, model: TrainedModel) -> Score:
    """As `node.score`."""
    test, encoding = node.rows.test, model.encoding
    is_plain = not node.is_private and test.form == PLAIN and _is_small(node, model, len(test))
    if is_plain and (found := await _metrics(node, model, encoding.table(test), encoding.labels(test), True)):
        return Score.of(found, len(test))
    return node.score(model)


async def histograms(cells: list[Float32s], edges: Floats, lengths: Ints) -> Floats:
    """For each column, its cells between each two of its edges, then its missing cells.

    `edges` holds all the columns' edges, end to end, and `lengths` how many each has.
    """
    if len(edges) + sum(map(len, cells)) > _SMALL_CELLS:
        return _binned(None, [(cells, edges, lengths)])[0]
    return await together(_binned, (id(edges), id(lengths)), (cells, edges, lengths))


def _is_small(node: Node, model: TrainedModel, rows: int) -> bool:
    return 0 < rows <= node.derived(model.blueprint, _most_rows)


def _most_rows(blueprint: Blueprint) -> int:
    """Only the built-in dense classifiers are known to treat each row by itself."""
    encoding, architecture = blueprint.encoding, blueprint.architecture
    is_plain = architecture.mlp and not (encoding.targets or encoding.objective) and encoding.form == PLAIN
    return min(_SMALL_ROWS, _SMALL_CELLS // architecture.example.floats) if is_plain else 0


async def _metrics(node: Node, model: TrainedModel, x: Float32s, y: Ints, is_table: bool) -> dict[str, float]:
    """Empty if any node's outputs are not finite, so that each finds out for itself."""
    found = await together(_measured, (id(model), is_table, node.options.device), (model, x, y))
    node.flops += bool(found) * len(y) * node.traits(model.blueprint).flops.forward
    return found


def _measured(shared: Any, items: list[tuple[TrainedModel, Float32s, Ints]]) -> list[dict[str, float]]:
    from fedlark_core.learning.training.trainer import cores  # imports torch

    (_, is_table, device), (models, xs, ys) = shared, zip(*items, strict=True)
    x = np.concatenate(xs)
    with cores(1):  # Threads that share so short a pass wait for each other, for long on a busy machine.
        outputs = models[0].outputs(models[0].encoding.encode(x) if is_table else x, device)
    if not np.isfinite(outputs).all():
        return [{}] * len(items)
    return class_metrics(outputs, np.concatenate(ys), [len(y) for y in ys])


def _binned(_: Any, items: list[tuple[list[Float32s], Floats, Ints]]) -> list[Floats]:
    """Each cell counts at most once, whatever the edges are."""
    _, edges, lengths = items[0]
    parts, nodes = [], np.arange(len(items))
    for column, own in enumerate(np.split(edges, np.cumsum(lengths)[:-1])):
        by_node = [cells[column] for cells, _, _ in items]
        cells, width = np.concatenate(by_node), len(own) + 2
        # The bins: below the edges, between them, above them, and missing.
        bins = np.searchsorted(own, cells, "right")
        bins[np.isnan(cells)] = width - 1
        bins += np.repeat(nodes * width, [len(each) for each in by_node])
        counts = np.bincount(bins, minlength=len(items) * width).reshape(-1, width)
        parts += [counts[:, 1:-2], counts[:, -1:]]
    return list(np.concatenate(parts, axis=1, dtype=np.float64))
