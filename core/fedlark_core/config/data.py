"""Which rows a run uses and how they are read. Only `source` may name a path."""

import re
import unicodedata
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from fedlark_core.config.section import Section
from fedlark_core.units import SECONDS

MAX_NODES = 100_000
MAX_CLASSES = 1_000
MANY_CLASSES = 100
"""More numbers than this are taken as classes only if `data.task` says so."""
MAX_CATEGORIES = 1_000
MAX_COLUMNS = 10_000
MAX_TARGETS = 16
"""Columns of a label. An array may have more cells."""
MAX_HISTORY = 4_096
MAX_ROWS = 250_000_000
"""Of one node, and of the simulator in all."""
BUILT_IN = ("simulated", "colosseum", "mnist")
TRUTH_VALUES = {"true": "1", "false": "0"}


def fold(text: str) -> str:
    """The form in which column names, categories and classes are compared.

    Case, stray spaces, a final full stop, and the spelling of accents, wide letters and minus do not count.
    """
    text = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
    return " ".join(text.split()).rstrip(". ").lower()


def category_name(text: str) -> str:
    """Folded, and with one spelling for a category that looks like a number: 05 and 5.0 are 5."""
    text = fold(text)
    number = re.fullmatch(r"(-?)0*([0-9]+)(?:(\.[0-9]*[1-9])0*|\.0+)?", text)
    return "".join(number.groups("")) if number else TRUTH_VALUES.get(text, text)


def _as_text(value: object) -> object:
    """Lets a config say `error_value = 0` or `classes = [1, 2]`."""
    return f"{value:.15g}" if isinstance(value, int | float) else value


_Text = Annotated[str, StringConstraints(max_length=200), BeforeValidator(_as_text)]
Name = Annotated[_Text, AfterValidator(fold)]
Value = Annotated[_Text, AfterValidator(category_name)]
TimeUnit = Literal["d", "h", "min", "s", "ms", "us", "ns"]
TimeFormat = Annotated[str, StringConstraints(max_length=200, pattern="%")]
_DURATION = re.compile(rf"(\d{{1,15}}(?:\.\d{{1,9}})?) ?({'|'.join(SECONDS)})")


def duration_s(text: str) -> float:
    found = _DURATION.fullmatch(text)
    return float(found[1]) * SECONDS[found[2]] if found else 0.0


def _count_or_duration(value: object) -> object:
    if (type(value) is int and 0 < value <= MAX_ROWS) or (isinstance(value, str) and duration_s(value)):
        return value
    if value is None:
        return None
    raise ValueError(f"give a count of rows, or a duration such as 7d, in {', '.join(SECONDS)}")


def _one_or_several(label: str | tuple[str, ...]) -> str | tuple[str, ...]:
    if isinstance(label, str):
        return label
    if not 0 < len(set(label)) == len(label) <= MAX_TARGETS:
        raise ValueError(f"list 1 to {MAX_TARGETS} names, each once")
    return label if len(label) > 1 else label[0]


class DataConfig(Section):
    """The dataset, the roles of its columns, and how it is split."""

    source: str | None = Field(default=None, max_length=4096)
    """A file, a folder or a built-in name: simulated, colosseum, mnist."""
    label: Annotated[Name | tuple[Name, ...], AfterValidator(_one_or_several)] = "error"
    """The column to predict. Regression takes a list of them too."""
    task: Literal["classification", "regression"] | None = None
    """Unset, classes; what looks like a quantity is refused."""
    horizon: int | None = Field(default=None, ge=1, le=1_000_000)
    """Predict the label this many rows ahead. Its own past is then an input."""
    history: int = Field(default=1, ge=1, le=MAX_HISTORY)
    """Predict from this many latest rows."""
    error_value: Annotated[Value | tuple[Value, ...], AfterValidator(_one_or_several)] | None = None
    """The label values that mean an error. Others mean success."""
    features: tuple[Name, ...] | None = Field(default=None, min_length=1, max_length=MAX_COLUMNS)
    """The input columns. Unset, all usable ones."""
    ignore: tuple[Name, ...] = Field(default=("t", "peer"), max_length=MAX_COLUMNS)
    """Columns that are not features, unless `features` names them."""
    time: Name | None = None
    """Orders the rows; unset, `t`, `timestamp` or similar. "" keeps their order."""
    time_format: TimeFormat | None = None
    """Of ambiguous times, as for strptime: `%d/%m/%y %H:%M`."""
    time_unit: TimeUnit | None = None
    """Of bare-number times, for a duration in `recent`."""
    node: Name = "node"
    """The column that names each row's node."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, where ambiguous (1,234)."""
    join_files: bool = False
    """Read a folder's files as one node's growing log."""
    recent: Annotated[int | str | None, BeforeValidator(_count_or_duration)] = None
    """Use each node's newest rows: a count, or a duration like `7d`."""

    classes: tuple[Value, ...] | None = Field(default=None, min_length=2, max_length=MAX_CLASSES)
    """The label's values. Declaring them saves privacy budget."""
    categories: dict[Name, tuple[Value, ...]] = Field(default_factory=dict, max_length=MAX_COLUMNS)
    """Each text column's values. Numbers named here are text too."""
    bounds: dict[Name, tuple[float, float]] = Field(default_factory=dict, max_length=MAX_COLUMNS)
    """Each numeric column's public lowest and highest value."""

    train_share: float = Field(default=0.4, gt=0, le=1)
    """The first share of each node's rows, for training."""
    validation_share: float = Field(default=0.1, ge=0, lt=1)
    """The next share, for validation. The rest is for testing."""

    partition: Literal["iid", "label-skew", "dirichlet", "vehicles"] | None = None
    """How to deal a pooled table to nodes. Images default to IID."""
    nodes: int = Field(default=24, ge=1, le=MAX_NODES)
    """How many nodes a partition or the simulator makes."""
    classes_per_node: int = Field(default=2, ge=1, le=MAX_CLASSES)
    """How many classes each node holds under `label-skew` and `vehicles`."""
    dirichlet_alpha: float = Field(default=0.5, ge=1e-3, le=1e6)
    """The concentration of `dirichlet`: small is skewed, large is near IID."""

    rows: int = Field(default=2500, ge=10, le=1_000_000)
    """A simulated node has 0.4 to 1.6 times this many."""
    drift: float = Field(default=0.3, ge=0, le=10)
    """How far a simulated link's conditions move over its life: 1 is about 4 dB."""

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.label,) if isinstance(self.label, str) else self.label

    @property
    def error_values(self) -> tuple[str, ...]:
        return (self.error_value,) if isinstance(self.error_value, str) else self.error_value or ()

    @property
    def is_regression(self) -> bool:
        return self.task == "regression"

    @property
    def has_windows(self) -> bool:
        return self.horizon is not None or self.history > 1

    @property
    def recent_s(self) -> float | None:
        """`recent`, if it is a duration."""
        return duration_s(self.recent) if isinstance(self.recent, str) else None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.train_share + self.validation_share > 1 + 1e-9:
            raise ValueError("train_share and validation_share add up to more than 1")
        if self.nodes * self.rows > MAX_ROWS:
            raise ValueError(f"nodes times rows is above the limit of {MAX_ROWS:,}")
        for label in () if self.horizon else set(self.labels).intersection(self.features or ()):
            raise ValueError(f"the label {label!r} cannot also be a feature")
        if len(self.labels) > 1 and not self.is_regression:
            raise ValueError('a label of several columns needs task = "regression"')
        if self.is_regression and (self.classes or self.error_value is not None):
            raise ValueError("regression has no classes and no error_value")
        if self.is_regression and not self.categories.keys().isdisjoint(self.labels):
            raise ValueError("the label of a regression cannot be in categories")
        if self.is_regression and self.partition not in (None, "iid"):
            raise ValueError(f'the partition {self.partition} deals by class: for regression, use "iid"')
        if self.has_windows and self.partition:
            raise ValueError("a partition breaks up the log that horizon and history need")
        if self.error_value is not None and self.classes is not None:
            raise ValueError("error_value makes the classes 0 and 1: set it or classes, not both")
        for key, names in {"features": self.features, "classes": self.classes, **self.categories}.items():
            if names and len(set(names)) < len(names):
                raise ValueError(f"{key} lists a name twice")
        for column, (low, high) in self.bounds.items():
            if low >= high:
                raise ValueError(f"the bounds of {column!r} must be [low, high] with low below high")
        return self


COLUMN_KEYS = (
    "label",
    "task",
    "horizon",
    "history",
    "error_value",
    "features",
    "ignore",
    "time",
    "time_format",
    "join_files",
    "recent",
    "node",
    "decimal",
    "categories",
    "bounds",
)
READING_KEYS = tuple(
    key
    for key in DataConfig.model_fields
    if key not in ("source", "features", "ignore", "classes", "categories", "bounds")
)
"""What only an edge's operator may set for its own data. The other keys narrow it, or shape the model."""
