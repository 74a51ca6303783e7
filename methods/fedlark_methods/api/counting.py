"""The survey's tasks: what a node says of its columns, exactly or with noise."""

from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, Any, ClassVar, TypeVar

import numpy as np
from pydantic import AfterValidator, BaseModel, Field, field_serializer, field_validator

from fedlark_core.arrays import Float32s, Floats, Ints
from fedlark_core.config.data import MAX_CATEGORIES, MAX_CLASSES, MAX_COLUMNS
from fedlark_core.config.privacy import Level, PrivacyConfig
from fedlark_core.config.section import Section
from fedlark_core.forms import PLAIN, Form
from fedlark_core.learning.encoding import as_text, commonest, name_counts
from fedlark_core.secure_random import SecureStream
from fedlark_core.tasks import task
from fedlark_core.units import UNITS
from fedlark_core.wire.records import Record, pack, unpack
from fedlark_edge.bulk import histograms
from fedlark_edge.node import Node
from fedlark_edge.privacy.counts import frequent_names, noisy
from fedlark_edge.releases import Releases

M = TypeVar("M", bound=BaseModel)
PUBLIC_CLASSES = tuple("0123456789")
"""Class names that reveal nothing by existing. Every node counts them, so even small nodes add up."""
_MOST_NAMES = max(MAX_CLASSES, MAX_CATEGORIES)
_NameCounts = Annotated[
    dict[Annotated[str, Field(max_length=1000)], float], Field(max_length=_MOST_NAMES + len(PUBLIC_CLASSES))
]


def _known(unit: str) -> str:
    if unit not in UNITS:
        raise ValueError("the unit is unknown")
    return unit


class Header(Section):
    """It is taken to be public."""

    columns: tuple[str, ...] = Field(min_length=1, max_length=MAX_COLUMNS)
    text: tuple[str, ...] = Field(max_length=MAX_COLUMNS)
    text_label: bool
    bounds: tuple[float, float] | None = None
    form: Form = PLAIN
    units: dict[str, Annotated[str, AfterValidator(_known)]] = Field(
        default_factory=dict, max_length=MAX_COLUMNS
    )

    @field_serializer("columns")
    def _folded(self, columns: tuple[str, ...]) -> Any:
        """Hundreds of numbered names, as pixels have, would cost more to send than a round's update."""
        stem = columns[0].removesuffix("0")
        return {stem: len(columns)} if columns == _numbered(stem, len(columns)) else columns

    @field_validator("columns", mode="before")
    @classmethod
    def _unfolded(cls, sent: Any) -> Any:
        if isinstance(sent, dict) and len(sent) == 1:
            [(stem, count)] = sent.items()
            if isinstance(count, int) and count <= MAX_COLUMNS and len(stem) <= 1000:
                return _numbered(stem, count)
        return sent


@lru_cache(maxsize=4)
def _numbered(stem: str, count: int) -> tuple[str, ...]:
    return tuple(f"{stem}{index}" for index in range(count))


class Noise(Section):
    """Makes one pass over the training rows a DP release."""

    privacy: PrivacyConfig
    share: float = Field(ge=1e-3, le=1)
    """Of the survey's budget."""


class Counted(Record):
    noise: float = Field(ge=0, le=1e9)
    """The deviation of the noise on each count."""


class Names(Counted):
    classes: _NameCounts
    categories: dict[str, _NameCounts] = Field(max_length=MAX_COLUMNS)


class Counts(Counted):
    summed: ClassVar[str] = "counts"

    counts: Float32s


def level_of(asked: Any) -> Level:
    return "private" if asked.noise else "updates"


@task(level="private")
def read_header(node: Node, as_written: bool = False) -> Header:
    rows = node.rows.train
    digits = np.array([name.isdigit() for name in rows.classes], bool)
    written = filter(set(rows.columns).__contains__, rows.written if as_written else ())
    return Header(
        columns=tuple(dict.fromkeys([*written, *rows.columns])),
        form=rows.form,
        text=tuple(sorted(rows.categories)),
        text_label=not rows.form.targets and 2 * digits[rows.labels].sum() < len(rows),
        bounds=rows.bounds,
        units=dict(rows.units),
    )


@task(level="private")
def check_budget(node: Node, privacy: PrivacyConfig, batch_rows: int | None, epochs: int | None) -> None:
    Releases(node, privacy).check_budget(batch_rows, epochs)


@task(level=level_of)
def count_names(node: Node, columns: tuple[str, ...], noise: Noise | None) -> Names:
    return own_names(node, columns, noise)


def own_names(node: Node, columns: tuple[str, ...], noise: Noise | None) -> Names:
    """Of the classes, and of the values of these text columns."""
    rows, labels = node.rows.train, node.rows.train.labels
    if noise is None and node.dataset.held_out is not None:  # It may have classes that no node holds.
        labels = np.concatenate([labels, node.dataset.held_out.labels])
    failure = Releases(node, noise.privacy).allowance.naming_failure if noise else 0.0

    def count(deviation: float, stream: SecureStream | None) -> Names:
        def shown(counts: dict[str, float]) -> dict[str, float]:
            if stream:
                counts = frequent_names(
                    counts, deviation, failure / (len(columns) + 1), node.dataset.reach, stream
                )
            return {name: counts[name] for name in commonest(counts, _MOST_NAMES)}

        classes = name_counts(labels, rows.classes) if rows.classes else {}
        public = np.array([classes.pop(name, 0.0) for name in PUBLIC_CLASSES])
        public = noisy(public, deviation, stream) if stream else public
        categories = {
            name: shown(name_counts(*as_text(rows.cells(name), rows.categories.get(name))))
            for name in columns
        }
        classes = shown(classes) | dict(zip(PUBLIC_CLASSES, public.tolist(), strict=True))
        return Names(noise=deviation, classes=classes, categories=categories)

    return _counted(node, noise, len(columns) + 1, Names, count, failure)


@task(level=level_of)
async def count_values(
    node: Node,
    columns: tuple[str, ...],
    units: dict[str, str],
    edges: Floats,
    lengths: Ints,
    noise: Noise | None,
    most_rows: float | None = None,
) -> Counts:
    """As `histograms` gives them. A node with more than `most_rows` scales its counts down to that many."""
    rows = node.rows.train
    counts = await histograms([rows.cells(name, units.get(name)) for name in columns], edges, lengths)

    def count(deviation: float, stream: SecureStream | None) -> Counts:
        return Counts(
            noise=deviation,
            counts=(noisy(counts, deviation, stream) if stream else counts).astype(np.float32),
        )

    counted = _counted(node, noise, len(columns), Counts, count)
    if most_rows and most_rows < node.rows.sizes[0]:
        counted.counts = counted.counts * np.float32(most_rows / node.rows.sizes[0])
    return counted


def _counted(
    node: Node,
    noise: Noise | None,
    columns: int,
    kind: type[M],
    count: Callable[[float, SecureStream | None], M],
    failure: float = 0.0,
) -> M:
    """A row counts once in each column, so the sensitivity grows with the root of their number."""
    if noise is None:
        return count(0.0, None)
    releases = Releases(node, noise.privacy)
    allowance = releases.allowance
    deviation = allowance.survey_noise * allowance.count_sensitivity * float(np.sqrt(columns / noise.share))
    return unpack(kind, releases.count(noise.share, failure, lambda stream: pack(count(deviation, stream))))
