"""What a dataset looks like once read, and what about it would spoil a run."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from fedlark_core.arrays import Ints
from fedlark_core.errors import FedlarkError
from fedlark_core.forms import PLAIN, Form
from fedlark_core.learning.encoding import name_counts
from fedlark_core.rows import BINARY_CLASSES, Rows
from fedlark_core.units import factor
from fedlark_edge.data import leaks, partition
from fedlark_edge.data.datasets import Dataset, NodeRows
from fedlark_edge.data.tables import TableRows

_SAMPLE_ROWS = 20_000
_MOST_SAMPLED_NODES = 1000
_SAMPLE_NODES = 32
_SAMPLE_NODE_ROWS = 20_000
"""Of each part of a node, for the warnings that need no labels."""


@dataclass
class Column:
    numeric_nodes: list[str] = field(default_factory=list)
    text_nodes: list[str] = field(default_factory=list)
    empty_nodes: list[str] = field(default_factory=list)
    missing: int = 0
    low: float = np.inf
    high: float = -np.inf
    categories: set[str] = field(default_factory=set)
    unit_nodes: dict[str, list[str]] = field(default_factory=dict)
    """The nodes that write each unit. `low` and `high` are in the first."""
    rises_on: int = 0
    """Nodes on which every row is above the one before, as a clock or a counter is."""

    @property
    def unit(self) -> str:
        return next(iter(self.unit_nodes), "")

    def add(self, node: str, cells: np.ndarray, categories: tuple[str, ...] | None, unit: str | None) -> None:
        if unit:
            self.unit_nodes.setdefault(unit, []).append(node)
            cells = cells * (factor(unit, self.unit) or 1)
        known = cells[~np.isnan(cells)]
        self.missing += len(cells) - len(known)
        if not len(known):
            self.empty_nodes.append(node)
        elif categories is not None:
            self.text_nodes.append(node)
            self.categories.update(categories)
        else:
            self.numeric_nodes.append(node)
            self.low, self.high = min(self.low, float(known.min())), max(self.high, float(known.max()))
            steps = np.diff(known)
            # In float32, a Unix time may not change from one row to the next.
            rises = (steps >= 0).all() and steps.any() if known[0] > 1e9 else (steps > 0).all()
            self.rises_on += len(steps) > 10 and bool(rises)


@dataclass
class Inspection:
    sizes: dict[str, tuple[int, int, int, int]] = field(default_factory=dict)
    """By node: training, validation, test and dropped rows."""
    classes: Counter[str] = field(default_factory=Counter)
    columns: dict[str, Column] = field(default_factory=dict)
    one_class_nodes: list[str] = field(default_factory=list)
    times: set[str] = field(default_factory=set)
    """The columns that put rows in time order."""
    left_out: dict[tuple[str, str], list[str]] = field(default_factory=dict)
    """The nodes on which the reader left out a column, by column and cause."""
    is_images: bool = False
    form: Form = PLAIN
    targets: dict[str, Column] = field(default_factory=dict)
    """For regression."""
    digest: str = ""
    warnings: list[str] = field(default_factory=list)
    sample: pd.DataFrame = field(default_factory=pd.DataFrame)
    """Indexed by label. Training rows only, so that choosing features leaves the test rows unseen."""


def _frame(rows: Rows, columns: dict[str, Column]) -> pd.DataFrame:
    labels = rows.labels[:, 0] if rows.form.targets else np.array(rows.classes)[rows.labels]
    values = rows.values if rows.ends is None else rows.values[rows.ends]
    frame = pd.DataFrame(values, columns=list(rows.columns), index=labels)
    for column, names in rows.categories.items():
        frame[column] = frame[column].map(dict(enumerate(names)))
    for column, unit in rows.units.items():
        frame[column] *= factor(unit, columns[column].unit) or 1
    return frame


def _numeric(sample: pd.DataFrame) -> pd.DataFrame:
    """Trees can split on a text column's codes."""
    text = [column for column in sample.columns if sample[column].dtype.kind == "O"]
    return sample.assign(**{str(column): pd.factorize(sample[column])[0] for column in text})


def _some(nodes: list[str]) -> str:
    return ", ".join(map(repr, nodes[:3])) + (f" and {len(nodes) - 3} more" if len(nodes) > 3 else "")


def _faults(found: Inspection) -> Iterator[str]:
    if small := [node for node, (train, _, test, _) in found.sizes.items() if not (train and test)]:
        yield f"data.train_share and validation_share leave too few rows to train and test on {_some(small)}"
    if len(found.classes) == 1:
        yield f"every label is {next(iter(found.classes))!r}"
    if len(found.classes) == 2 and set(found.classes) != set(BINARY_CLASSES):
        yield "the label is not 0 and 1: for error probabilities, name the error in data.error_value"
    if len(found.classes) > 1 and found.one_class_nodes:
        yield f"all rows have the same label on {_some(found.one_class_nodes)}"
    if not found.is_images:
        yield from _column_faults(found)
    for name, target in found.targets.items():
        if target.low == target.high:
            yield f"the label {name!r} is always {target.low:g}"
    if found.form.window and found.form.window.horizon:  # All inputs are then known before the label is.
        return
    if found.form.targets:
        for name, share in leaks.quantity_leaks(found.sample):
            yield (
                f"{name!r} alone gives the label away (rank correlation {share:.4f}): unless it "
                "is known before the label is, put it in data.ignore"
            )
        return
    for name, accuracy in leaks.leaks(found.sample):
        yield (
            f"{name!r} alone gives the label away (balanced accuracy {accuracy:.3f}): unless it "
            "is known before the frame is sent, put it in data.ignore"
        )


def _unit_faults(name: str, column: Column) -> Iterator[str]:
    units = ", ".join(f"{unit} on {_some(nodes)}" for unit, nodes in column.unit_nodes.items())
    bare = sorted(set(column.numeric_nodes).difference(*column.unit_nodes.values()))
    if any(factor(unit, column.unit) is None for unit in column.unit_nodes):
        yield f"{name!r} is in units that do not convert: {units}"
    elif units and bare:
        yield f"{name!r} is in {units}, but has no unit on {_some(bare)}, where the usual one is assumed"


def _column_faults(found: Inspection) -> Iterator[str]:
    filled = {node for node, sizes in found.sizes.items() if sum(sizes[:3])}
    explained: dict[str, list[str]] = {}
    for (name, cause), nodes in sorted(found.left_out.items()):
        explained.setdefault(name, []).extend(nodes)
        if name in found.columns:
            yield f"{name!r} {cause} on {_some(nodes)}, and reads as missing there"
        else:
            yield f"{name!r} {cause}, so it is left out"
    for name, column in found.columns.items():
        having = (column.numeric_nodes, column.text_nodes, column.empty_nodes, explained.get(name, ()))
        if lacking := sorted(filled.difference(*having)):
            yield f"{name!r} is absent on {_some(lacking)}, and reads as missing there"
        yield from _unit_faults(name, column)
        if column.numeric_nodes and column.text_nodes:
            text, numeric = _some(column.text_nodes), _some(column.numeric_nodes)
            yield f"{name!r} is text on {text}, but numbers on {numeric}"
        if column.low == column.high and not column.missing and not column.text_nodes:
            yield f"{name!r} is always {column.low:g}, so a model can learn nothing of its other values"
        if column.rises_on == len(column.numeric_nodes) > 0:
            yield f"{name!r} only rises, like a clock or a counter: name it in data.time or data.ignore"


def _spread(length: int, most: int) -> Ints:
    """Up to `most` positions, evenly spaced."""
    return np.linspace(0, length, min(length, most), endpoint=False).astype(np.int64)


def _class_sample(rows: Rows, most: int) -> Rows:
    """An equal share for each class, so that rare errors are not thinned out."""
    if rows.form.targets:
        return rows[_spread(len(rows), most)]
    members = [own for own in partition.group(rows.labels, len(rows.classes)) if len(own)]
    share = -(-most // len(members))
    return rows[np.sort(np.concatenate([own[_spread(len(own), share)] for own in members]))]


def _add_node(found: Inspection, node: str, split: NodeRows, most_rows: int | None) -> None:
    parts = [split.train, split.validation, split.test]
    found.sizes[node] = (len(split.train), len(split.validation), len(split.test), split.dropped)
    if not any(map(len, parts)):
        return
    form = found.form = split.train.form
    for name, own in zip(
        form.targets,
        np.concatenate([part.labels for part in parts]).T if form.targets and not form.target_array else (),
        strict=False,
    ):
        found.targets.setdefault(name, Column()).add(node, own, None, split.train.units.get(name))
    counted = (Counter(name_counts(part.labels, part.classes)) for part in parts if part.classes)
    classes = sum(counted, Counter[str]())
    found.classes.update({name: int(count) for name, count in classes.items()})
    if len(classes) == 1:
        found.one_class_nodes.append(node)
    rows = split.train
    found.is_images = rows.bounds is not None
    if isinstance(rows, TableRows):
        found.times.update(filter(None, [rows.time]))
        for column_and_cause in rows.left_out.items():
            found.left_out.setdefault(column_and_cause, []).append(node)
    if most_rows:
        if found.is_images or form.array:  # No warning is about a pixel.
            return
        parts = [part[_spread(len(part), most_rows)] for part in parts]
    values = np.concatenate([part.values if part.ends is None else part.values[part.ends] for part in parts])
    if form.array:
        values = values.view(np.float32).reshape(-1, len(rows.columns))
    for name, cells in zip(rows.columns, values.T, strict=True):
        found.columns.setdefault(name, Column()).add(
            node, cells, rows.categories.get(name), rows.units.get(name)
        )


def _inspect(
    read: Callable[[str], NodeRows | None], nodes: Sequence[str], most_rows: int | None
) -> Inspection:
    found, samples = Inspection(), []
    sampled = {nodes[at] for at in _spread(len(nodes), _MOST_SAMPLED_NODES)}
    for node in nodes:
        if (split := read(node)) is None:
            continue
        _add_node(found, node, split, most_rows)
        if (
            node in sampled
            and len(split.train)
            and not (most_rows and found.is_images)
            and not (found.form.array or found.form.target_array)
            and len(split.train.columns) <= leaks.MAX_COLUMNS
        ):
            samples.append(
                _frame(_class_sample(split.train, -(-_SAMPLE_ROWS // len(sampled))), found.columns)
            )
    if samples:
        found.sample = _numeric(pd.concat(samples))
    found.warnings = list(_faults(found))
    return found


def inspect_dataset(dataset: Dataset) -> Inspection:
    """Reads every node once, holding one at a time."""
    digest = ""

    def read(node: str) -> NodeRows:
        nonlocal digest
        split = dataset.read(node)
        parts = map(Rows.digest, (split.train, split.validation, split.test))
        digest = hashlib.sha256(repr((digest, node, *parts)).encode()).hexdigest()
        return split

    found = _inspect(read, dataset.nodes, None)
    found.digest = digest
    return found


def findings(read: Callable[[str], NodeRows], nodes: Sequence[str]) -> list[str]:
    """The warnings of `inspect_dataset`, from a sample of the nodes and rows. They may quote cells."""

    def readable(node: str) -> NodeRows | None:
        try:
            return read(node)
        except FedlarkError:  # The run names that node and its fault.
            return None

    sampled = [nodes[at] for at in _spread(len(nodes), _SAMPLE_NODES)]
    return _inspect(readable, sampled, _SAMPLE_NODE_ROWS).warnings


def rank_features(found: Inspection) -> list[str]:
    """Best first, by recursive elimination: fit a random forest, drop the feature it used least, repeat."""
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor  # slow to import
    from sklearn.feature_selection import RFE

    if len(found.columns) > leaks.MAX_COLUMNS:
        raise FedlarkError(
            f"ranking takes at most {leaks.MAX_COLUMNS} features: choose some in data.features"
        )
    sample = found.sample
    if len(sample) < leaks.LEAST_ROWS or sample.index.nunique() < 2:
        raise FedlarkError(
            f"ranking needs {leaks.LEAST_ROWS} training rows of plain columns, and two classes or values"
        )
    if sample.shape[1] == 1:
        return list(sample.columns)
    # Large leaves keep a noisy column with many distinct values from looking important.
    kind = RandomForestRegressor if found.form.targets else RandomForestClassifier
    forest = kind(n_estimators=30, min_samples_leaf=0.005, max_samples=0.5, random_state=0)
    ranks = RFE(forest, n_features_to_select=1).fit(sample.to_numpy(), sample.index).ranking_
    return list(sample.columns[np.argsort(ranks)])
