"""What a dataset looks like once read, and what about it would spoil a run."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import RFE
from sklearn.metrics import recall_score
from sklearn.tree import DecisionTreeClassifier

from fedlark_core.encoding import name_counts
from fedlark_core.errors import FedlarkError
from fedlark_core.rows import BINARY_CLASSES, Rows
from fedlark_core.seeds import generator_for
from fedlark_edge.data.datasets import Dataset, NodeRows

LEAK_ACCURACY = 0.95
MAX_PROBED_COLUMNS = 200
_SAMPLE_ROWS = 20_000
_LEAST_PROBE_ROWS = 40


@dataclass
class Column:
    numeric_nodes: list[str] = field(default_factory=list)
    text_nodes: list[str] = field(default_factory=list)
    empty_nodes: list[str] = field(default_factory=list)
    missing: int = 0
    low: float = np.inf
    high: float = -np.inf
    categories: set[str] = field(default_factory=set)
    rises_on: int = 0
    """Nodes on which every row is above the one before, as a clock or a counter is."""

    def add(self, node: str, cells: np.ndarray, categories: tuple[str, ...] | None) -> None:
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
    digest: str = ""
    warnings: list[str] = field(default_factory=list)
    sample: pd.DataFrame = field(default_factory=pd.DataFrame)
    """Indexed by label. Training rows only, so that choosing features leaves the test rows unseen."""


def _frame(rows: Rows) -> pd.DataFrame:
    frame = pd.DataFrame(rows.values, columns=list(rows.columns), index=np.array(rows.classes)[rows.labels])
    for column, names in rows.categories.items():
        frame[column] = frame[column].map(dict(enumerate(names)))
    return frame


def _numeric(sample: pd.DataFrame) -> pd.DataFrame:
    """Trees can split on a text column's codes."""
    text = [column for column in sample.columns if sample[column].dtype.kind == "O"]
    return sample.assign(**{str(column): pd.factorize(sample[column])[0] for column in text})


def _leaks(sample: pd.DataFrame) -> Iterator[str]:
    """Columns from which a small tree alone predicts held-out labels almost perfectly."""
    fit, held = sample.iloc[::2], sample.iloc[1::2]
    if len(sample) < _LEAST_PROBE_ROWS or held.index.nunique() < 2 or sample.shape[1] > MAX_PROBED_COLUMNS:
        return
    for column in sample.columns:
        tree = DecisionTreeClassifier(
            max_leaf_nodes=8 * fit.index.nunique(), class_weight="balanced", random_state=0
        )
        predicted = tree.fit(fit[[column]], fit.index).predict(held[[column]])
        accuracy = recall_score(held.index, predicted, labels=held.index.unique(), average="macro")
        if accuracy >= LEAK_ACCURACY:
            yield (
                f"{column!r} alone gives the label away (balanced accuracy {accuracy:.3f}): unless it "
                "is known before the frame is sent, put it in data.ignore"
            )


def _some(nodes: list[str]) -> str:
    return ", ".join(map(repr, nodes[:3])) + (f" and {len(nodes) - 3} more" if len(nodes) > 3 else "")


def _faults(found: Inspection) -> Iterator[str]:
    if small := [node for node, (train, _, test, _) in found.sizes.items() if not (train and test)]:
        yield f"too few rows to train and test on {_some(small)}"
    if len(found.classes) == 1:
        yield f"every label is {next(iter(found.classes))!r}"
    if len(found.classes) == 2 and set(found.classes) != set(BINARY_CLASSES):
        yield "the label is not 0 and 1: for error probabilities, name the error in data.error_value"
    if len(found.classes) > 1 and found.one_class_nodes:
        yield f"all rows have the same label on {_some(found.one_class_nodes)}"
    filled = {node for node, sizes in found.sizes.items() if sum(sizes[:3])}
    for name, column in found.columns.items():
        if lacking := sorted(filled.difference(column.numeric_nodes, column.text_nodes, column.empty_nodes)):
            yield f"{name!r} is absent on {_some(lacking)}: add it there, or put it in data.ignore"
        if column.numeric_nodes and column.text_nodes:
            text, numeric = _some(column.text_nodes), _some(column.numeric_nodes)
            yield f"{name!r} is text on {text}, but numbers on {numeric}"
        if column.low == column.high and not column.missing and not column.text_nodes:
            yield f"{name!r} is always {column.low:g}, so a model can learn nothing of its other values"
        if column.rises_on == len(column.numeric_nodes) > 0:
            yield f"{name!r} only rises, like a clock or a counter: name it in data.time or data.ignore"


def _add_node(found: Inspection, node: str, split: NodeRows) -> None:
    parts = (split.train, split.validation, split.test)
    found.sizes[node] = (len(split.train), len(split.validation), len(split.test), split.dropped)
    found.digest = hashlib.sha256(repr((found.digest, node, *map(Rows.digest, parts))).encode()).hexdigest()
    if not any(map(len, parts)):
        return
    if np.ptp(np.concatenate([part.labels for part in parts])) == 0:
        found.one_class_nodes.append(node)
    for part in parts:
        found.classes.update(
            {name: int(count) for name, count in name_counts(part.labels, part.classes).items()}
        )
    for index, name in enumerate(split.train.columns):
        cells = np.concatenate([part.values[:, index] for part in parts])
        found.columns.setdefault(name, Column()).add(node, cells, split.train.categories.get(name))


def inspect_dataset(dataset: Dataset) -> Inspection:
    """Reads every node once, holding one at a time."""
    found, samples = Inspection(), []
    generator = generator_for("inspection")
    for node in dataset.nodes:
        split = dataset.read(node)
        _add_node(found, node, split)
        if len(split.train):
            chosen = generator.permutation(len(split.train))[: -(-_SAMPLE_ROWS // len(dataset.nodes))]
            samples.append(_frame(split.train[chosen]))
    if samples:
        found.sample = _numeric(pd.concat(samples)).sample(frac=1, random_state=0)
    found.warnings = [*_faults(found), *_leaks(found.sample)]
    return found


def rank_features(sample: pd.DataFrame) -> list[str]:
    """Best first, by recursive elimination: fit a random forest, drop the feature it used least, repeat."""
    if len(sample) < _LEAST_PROBE_ROWS or sample.index.nunique() < 2:
        raise FedlarkError(f"ranking needs {_LEAST_PROBE_ROWS} training rows and two classes")
    if sample.shape[1] > MAX_PROBED_COLUMNS:
        raise FedlarkError(
            f"ranking takes at most {MAX_PROBED_COLUMNS} features: choose some in data.features"
        )
    if sample.shape[1] == 1:
        return list(sample.columns)
    # Large leaves keep a noisy column with many distinct values from looking important.
    forest = RandomForestClassifier(n_estimators=30, min_samples_leaf=0.005, max_samples=0.5, random_state=0)
    ranks = RFE(forest, n_features_to_select=1).fit(sample.to_numpy(), sample.index).ranking_
    return list(sample.columns[np.argsort(ranks)])
