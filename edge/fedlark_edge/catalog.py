"""The datasets that an agent can serve, and whose settings say how each is read."""

import difflib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fedlark_core.config.data import BUILT_IN, READING_KEYS, DataConfig
from fedlark_core.errors import RefusedError
from fedlark_core.wire.messages import DEFAULT_DATASET, NO_SUCH_DATASET, OTHER_READING, Reading
from fedlark_edge.data.datasets import Dataset, Source, open_dataset
from fedlark_edge.data.link_logs import simulated_logs
from fedlark_edge.data.tables import Table


class Catalog:
    def __init__(self, own: Mapping[str, Source] | None = None, fixed: Reading | None = None) -> None:
        """`own` holds the operator's datasets. The one named OWN_DATASET serves runs that name none.

        They are read as `fixed` says, whatever a run says. It is None only where
        the operator is the one who starts the run.
        """
        self.own = dict(own or {})
        self._fixed = fixed

    def open(self, name: str, asked: Reading) -> Dataset:
        if name not in self.own and name not in BUILT_IN:
            known = ", ".join([*BUILT_IN, *self.own])
            raise RefusedError(f"{NO_SUCH_DATASET} {name!r}: this agent has {known}")
        if name == DEFAULT_DATASET and name not in self.own and asked.link:
            return _all_applied(simulated_logs(asked.link, asked.data, asked.seed), asked.data)
        if name not in self.own or self._fixed is None:
            return _all_applied(open_dataset(self.own.get(name, name), asked.data, asked.seed), asked.data)
        _refuse_other_reading(asked.data, self._fixed.data)
        dataset = _all_applied(
            open_dataset(self.own[name], self._fixed.data, self._fixed.seed), self._fixed.data
        )
        return replace(dataset, load=lambda node: _narrowed(dataset.load(node), asked.data))

    def unnarrowed(self, name: str, asked: Reading) -> Dataset:
        """With the features that a run has left out."""
        data = asked.data.model_copy(update={"features": None, "ignore": DataConfig().ignore})
        return self.open(name, asked.model_copy(update={"data": data}))

    def stated(self, name: str) -> dict[str, Any]:
        """The data settings that the operator gave. They owe nothing to the rows, so the cloud may know."""
        if name not in self.own or self._fixed is None:
            return {}
        return self._fixed.data.model_dump(mode="json", exclude_defaults=True, exclude={"source"})

    def division(self, asked: Reading) -> str:
        """The settings that decide which node holds which row."""
        asked = self._fixed or asked
        data = asked.data
        dealing = data.partition, data.nodes, data.classes_per_node, data.dirichlet_alpha
        return repr((data.node, *dealing, asked.seed))


def _all_applied(dataset: Dataset, data: DataConfig) -> Dataset:
    """A setting that this dataset passes over would be recorded as if it had shaped the result."""
    for key in data.model_dump(exclude_defaults=True):
        if cause := dataset.ignores(key):
            raise RefusedError(f"data.{key} does not apply: {cause}")
    return dataset


def _refuse_other_reading(asked: DataConfig, fixed: DataConfig) -> None:
    default = DataConfig()
    for key in READING_KEYS:
        if getattr(asked, key) not in (getattr(default, key), getattr(fixed, key)):
            raise RefusedError(
                f"{OTHER_READING}: give data.{key} to the edge, with `fedlark edge --set` or FEDLARK_SET"
            )


def _narrowed(table: Table, asked: DataConfig) -> Table:
    """A run may use fewer of the features that the operator offers."""
    rows = table.rows
    if array := rows.form.array:
        if asked.features not in (None, (array.name,)) or array.name in asked.ignore:
            raise RefusedError(f"the array {array.name!r} is the only feature of this edge")
        return table
    for name in set(asked.features or ()) - set(rows.columns) if rows.columns else ():
        raise RefusedError(f"data.features names {name!r}, which is not among the features of this edge")
    for name in set(asked.ignore) - {*rows.columns, *DataConfig().ignore}:
        for close in difflib.get_close_matches(name, set(rows.columns) - set(asked.ignore), 1, 0.75):
            raise RefusedError(f"data.ignore names {name!r}, which is no feature: did you mean {close!r}?")
    kept = asked.features or tuple(name for name in rows.columns if name not in asked.ignore)
    kept += tuple(name for name in rows.form.targets if name not in kept and rows.form.forecasts)
    if kept == rows.columns or not rows.columns:
        return table
    if not kept:
        raise RefusedError("data.ignore leaves no feature")
    narrowed = replace(
        rows,
        values=rows.values[:, [rows.columns.index(name) for name in kept]],
        columns=kept,
        categories={name: known for name, known in rows.categories.items() if name in kept},
        units={name: unit for name, unit in rows.units.items() if name in (*kept, *rows.form.targets)},
    )
    return table._replace(rows=narrowed)
