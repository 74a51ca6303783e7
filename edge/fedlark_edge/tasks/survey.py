"""A node's side of the survey. A noisy answer is stored, and sent again for the same question and rows."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from fedlark_core import codec
from fedlark_core.arrays import Float32s, Floats
from fedlark_core.config.data import MAX_CLASSES
from fedlark_core.encoding import as_text, commonest, name_counts
from fedlark_core.messages import Reply
from fedlark_core.rows import Rows
from fedlark_core.secure_random import SecureStream
from fedlark_core.tasks.survey import (
    PUBLIC_CLASSES,
    Count,
    Counted,
    CountNames,
    CountValues,
    Header,
    Names,
    ReadHeader,
)
from fedlark_edge.privacy.accountant import Cost, gaussian
from fedlark_edge.privacy.budget import naming_failure, survey_cost, survey_noise
from fedlark_edge.privacy.counts import frequent_names, noisy
from fedlark_edge.work import Node, SkipError, Work, handles


@handles(ReadHeader)
def read_header(work: Work[ReadHeader]) -> Iterator[Reply]:
    def answer(node: Node) -> Reply:
        rows = node.rows.train
        header = Header(
            columns=rows.columns,
            text=tuple(sorted(rows.categories)),
            text_label=not any(name.isdigit() for name in rows.classes),
            bounds=rows.bounds,
        )
        return node.reply(facts=header)

    return work.each(answer)


@handles(CountNames)
def count_names(work: Work[CountNames]) -> Iterator[Reply]:
    counted_columns = len(work.task.columns) + 1
    noise = _noise(work, counted_columns)
    failure = naming_failure(work.config.privacy)

    def count(rows: Rows, stream: SecureStream | None) -> bytes:
        def shown(counts: dict[str, float]) -> dict[str, float]:
            if stream:
                counts = frequent_names(counts, noise, failure / counted_columns, stream)
            return {name: counts[name] for name in commonest(counts, MAX_CLASSES)}

        classes = name_counts(rows.labels, rows.classes)
        public = np.array([classes.pop(name, 0.0) for name in PUBLIC_CLASSES])
        public = noisy(public, noise, stream) if stream else public
        categories = {
            name: shown(name_counts(*as_text(_cells(rows, name), rows.categories.get(name))))
            for name in work.task.columns
        }
        classes = shown(classes) | dict(zip(PUBLIC_CLASSES, public.tolist(), strict=True))
        return Names(noise=noise, classes=classes, categories=categories).model_dump_json().encode()

    def answer(node: Node) -> Reply:
        sent, epsilon = _counted(work, node, count, failure)
        return node.reply(facts=Names.model_validate_json(sent), epsilon=epsilon)

    return work.each(answer)


@handles(CountValues)
def count_values(work: Work[CountValues]) -> Iterator[Reply]:
    columns = work.task.columns
    edges = np.split(work.tensors["edges"], np.cumsum(work.tensors["lengths"])[:-1])
    noise = _noise(work, len(columns))

    def count(rows: Rows, stream: SecureStream | None) -> bytes:
        counts = np.concatenate(
            [_bin(_cells(rows, name), cuts) for name, cuts in zip(columns, edges, strict=True)]
        )
        return codec.encode(
            {"counts": (noisy(counts, noise, stream) if stream else counts).astype(np.float32)}
        )

    def answer(node: Node) -> Reply:
        sent, epsilon = _counted(work, node, count)
        return replace(node.reply(facts=Counted(noise=noise), epsilon=epsilon), payload=sent)

    return work.each(answer)


def _cells(rows: Rows, name: str) -> Float32s:
    return rows.values[:, rows.columns.index(name)]


def _bin(cells: Float32s, edges: Floats) -> Floats:
    """Each cell counts at most once, whatever the edges are."""
    missing = np.isnan(cells)
    between = np.bincount(np.searchsorted(edges, cells[~missing], "right"), minlength=len(edges) + 1)[1:-1]
    return np.append(between, float(missing.sum()))


def _noise(work: Work[Any], counted_columns: int) -> float:
    """A row counts once in each column, so the sensitivity is the root of their number."""
    share = work.task.budget_share
    return (
        0.0 if share is None else survey_noise(work.config.privacy) * float(np.sqrt(counted_columns / share))
    )


def _counted(
    work: Work[Any], node: Node, count: Callable[[Rows, SecureStream | None], bytes], failure: float = 0.0
) -> tuple[bytes, float | None]:
    """What to send, and if it is private, the epsilon of the whole survey."""
    task, privacy, rows = work.task, work.config.privacy, node.rows.train
    _require_columns(task, rows)
    if task.budget_share is None:
        return count(rows, None), None
    asked = f"{rows.digest()} {survey_noise(privacy)} {failure} {work.order.task_kind} {work.order.task_json}"
    series = f"survey/{hashlib.sha256(asked.encode() + work.order.payload).hexdigest()}"
    sent = node.state.released(series)
    if sent is None:
        cost = gaussian(survey_noise(privacy)) * task.budget_share + Cost(failure=failure)
        sent = node.state.release(series, cost, count(rows, work.secure_stream(node, series)))
    return sent, survey_cost(privacy).epsilon(privacy.delta)


def _require_columns(task: Count, rows: Rows) -> None:
    own = set(rows.columns)
    for name in (*task.numeric, *task.text, *task.columns):
        if name not in own:
            raise SkipError(f"it lacks the column {name!r}, which most nodes have")
    for name in task.numeric:
        if name in rows.categories:
            raise SkipError(f"its column {name!r} holds text, where most nodes have numbers")
