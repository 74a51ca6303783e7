"""A node's part in learning a link model. Only sums and changes of the weights leave it."""

from weakref import WeakKeyDictionary

import numpy as np

from fedlark_methods import api
from fedlark_methods.api import links

MOST_FRAMES = 50_000
"""A node learns from its newest frames. Training would not get to see more."""
_LEAST_FRAMES = 20
_derived = WeakKeyDictionary[object, tuple[str, links.Examples]]()
"""For as long as the agent holds the node's rows: what the examples are for, and the examples."""


class Span(api.Section):
    """Which cells of a node's log to read."""

    units: dict[str, str | None]
    """For each of the fleet's numeric columns, with `mcs_column` as `mcs`."""
    mcs_column: str
    parts: tuple[str, ...]
    """Of `train`, `validation` and `test`."""

    def log(self, node: api.Node) -> links.Log:
        named = {"train": node.rows.train, "validation": node.rows.validation, "test": node.rows.test}
        parts = [rows[-MOST_FRAMES:] for name, rows in named.items() if name in self.parts]
        if not parts or self.mcs_column not in parts[0].columns:
            raise api.SkipError(f"its log has no column {self.mcs_column!r}")
        written = {name: self.mcs_column if name == links.MCS else name for name in self.units}
        log: dict[str, api.Floats] = {
            name: np.concatenate([rows.cells(written[name], unit) for rows in parts], dtype=float)
            for name, unit in self.units.items()
            if written[name] not in parts[0].categories
        }
        errors = np.concatenate([rows.labels for rows in parts], dtype=float)
        return {name: cells[-MOST_FRAMES:] for name, cells in (log | {links.ERROR: errors}).items()}

    def examples(self, node: api.Node, model: api.TrainedModel) -> links.Examples:
        key, rows = self.model_dump_json() + model.blueprint.text, node.rows.train
        if rows not in _derived or _derived[rows][0] != key:
            _derived[rows] = key, links.derive(links.LinkSpec.of(model), self.log(node))
        return _derived[rows][1]


class Sums(api.Record):
    sums: api.Floats


def _enough(log: links.Log) -> links.Log:
    if len(log[links.ERROR]) < _LEAST_FRAMES:  # Sums of so few would be near to the rows themselves.
        raise api.SkipError(f"it has under {_LEAST_FRAMES} frames to learn from")
    return log


@api.task
def survey_link(node: api.Node, settings: links.LinkSettings, span: Span) -> Sums:
    return Sums(sums=links.survey_sums(settings, list(span.units), _enough(span.log(node))))


@api.task
def track_link(node: api.Node, spec: links.LinkSpec, span: Span) -> Sums:
    return Sums(sums=links.tracker_sums(spec, _enough(span.log(node))))


@api.task
async def train_link(node: api.Node, model: api.TrainedModel, recipe: api.Recipe, span: Span) -> api.Update:
    x, y, _ = span.examples(node, model)
    if not len(y):
        raise api.SkipError("none of its frames has an MCS of the table, and cells in the fleet's range")
    trained = await node.train(model, recipe, api.Examples(x, y), objective=links.LinkObjective())
    return api.Update(update=trained.weights - model.weights)


@api.task
def calibrate_link(node: api.Node, model: api.TrainedModel, span: Span) -> Sums:
    examples = span.examples(node, model)
    node.flops += len(examples.y) * api.row_flops(model.blueprint).forward
    return Sums(
        sums=links.calibration_sums(links.LinkSpec.of(model), model.weights, span.log(node), examples)
    )


@api.task
def keep_link(node: api.Node, model: api.TrainedModel) -> None:
    node.keep(model)
