"""Finding one encoding for all nodes, from counts summed over them: exact, or differentially private."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from fedlark_cloud import checkpoints
from fedlark_cloud.asking import Answer, Answers, F, Question
from fedlark_cloud.histogram import CERTAIN, FIXED_EDGES, Histogram
from fedlark_cloud.job import Job
from fedlark_core.arrays import Floats
from fedlark_core.config.data import MAX_CATEGORIES, MAX_CLASSES
from fedlark_core.encoding import Encoding, bounded_encoding, commonest
from fedlark_core.errors import FedlarkError, RefusedError
from fedlark_core.messages import Problem
from fedlark_core.rows import BINARY_CLASSES
from fedlark_core.tasks.survey import (
    PUBLIC_CLASSES,
    Counted,
    CountNames,
    CountValues,
    Header,
    Names,
    ReadHeader,
)

# Shares of a private survey's budget: for the names, and for each of the three passes over the values.
_NAMES_SHARE = 0.16
_VALUES_SHARE = 0.28
_REFINEMENTS = 2
_QUANTILES = np.linspace(0, 1, 129)


@dataclass(frozen=True)
class Findings:
    encoding: Encoding
    quantiles: Floats
    """Evenly spaced quantiles of each numeric column, in the encoding's order."""


def survey(job: Job, private: bool) -> Encoding:
    """The encoding for a model that all nodes share. A DP method must ask for the private one."""
    return findings(job, private).encoding


def findings(job: Job, private: bool) -> Findings:
    def work(inner: Job) -> bytes:
        found = _Survey(inner, private, _common_header(inner)).run()
        return checkpoints.pack(found.encoding, {"quantiles": found.quantiles})

    encoding, tensors = checkpoints.unpack(
        job.once("private-survey" if private else "survey", work), Encoding
    )
    return Findings(encoding, tensors["quantiles"])


def _common_header(job: Job) -> Header:
    """The columns that most nodes have. One is text if at least half of those nodes say so."""
    headers = list(job.ask(Question(ReadHeader(), Header), "reading columns").facts().values())
    ((columns, bounds), count), *_ = Counter(
        (tuple(sorted(h.columns)), h.bounds) for h in headers
    ).most_common(1)
    agreeing = [header for header in headers if tuple(sorted(header.columns)) == columns]
    votes = Counter(name for header in agreeing for name in header.text)
    text = tuple(name for name in columns if 2 * votes[name] >= count)
    text_label = 2 * sum(header.text_label for header in agreeing) >= count
    ordered = agreeing[0].columns if bounds else columns
    return Header(columns=ordered, text=text, text_label=text_label, bounds=bounds)


@dataclass(frozen=True)
class _Survey:
    job: Job
    private: bool
    header: Header

    @property
    def numeric(self) -> tuple[str, ...]:
        return tuple(name for name in self.header.columns if name not in self.header.text)

    def run(self) -> Findings:
        config, bounds = self.job.config, self.header.bounds
        classes, categories = self._names()
        if bounds:
            quantiles = np.tile(np.linspace(*bounds, len(_QUANTILES)), (len(self.numeric), 1))
            return Findings(bounded_encoding(self.numeric, bounds, classes), quantiles)
        declared = config.data.bounds if self.private else {}
        histograms, flagged = self._histograms(tuple(name for name in self.numeric if name not in declared))
        histograms |= {name: Histogram.even(*declared[name]) for name in self.numeric if name in declared}
        scales = {name: histograms[name].scale(config.scaling) for name in self.numeric}
        encoding = Encoding(
            scaling=config.scaling, numeric=scales, flagged=flagged, categories=categories, classes=classes
        )
        quantiles = np.array([histograms[name].quantiles(_QUANTILES) for name in self.numeric])
        return Findings(encoding, quantiles.reshape(-1, len(_QUANTILES)))

    def _pass(self, columns: tuple[str, ...], budget_share: float) -> dict[str, Any]:
        share = budget_share if self.private else None
        return {"numeric": self.numeric, "text": self.header.text, "columns": columns, "budget_share": share}

    def _names(self) -> tuple[tuple[str, ...], dict[str, tuple[str, ...]]]:
        """The classes, and each text column's categories."""
        data = self.job.config.data
        classes = BINARY_CLASSES if data.error_value is not None else data.classes
        categories = dict(data.categories)
        undeclared = tuple(name for name in self.header.text if name not in categories)
        if undeclared or not classes:
            question = Question(CountNames(**self._pass(undeclared, _NAMES_SHARE)), Names)
            answers = answered(self.job.ask(question, "counting categories"), "the survey")
            classes = classes or self._classes(answers)
            for name in undeclared:
                counts = _summed([answer.facts.categories.get(name, {}) for answer in answers])
                categories[name] = commonest(counts, MAX_CATEGORIES)
        return classes, {name: categories[name] for name in self.header.text}

    def _classes(self, answers: Answers[Names]) -> tuple[str, ...]:
        noise = _noise_of_sum(answers)
        counts = _summed([answer.facts.classes for answer in answers])
        found = {
            name: n for name, n in counts.items() if name not in PUBLIC_CLASSES or n > (CERTAIN - 1) * noise
        }
        rows = sum(self.job.nodes[answer.node].train_rows for answer in answers)
        binary_rows = sum(counts.get(name, 0) for name in BINARY_CLASSES)
        may_be_binary = not self.header.text_label and binary_rows > rows / 2 - CERTAIN * noise
        if may_be_binary and set(found) <= set(BINARY_CLASSES):
            return BINARY_CLASSES
        if len(found) > 1:
            return commonest(found, MAX_CLASSES)
        if self.private:
            raise RefusedError("too few rows to name two classes privately: declare data.classes")
        raise FedlarkError("all nodes' training rows have the same label, so there is nothing to learn")

    def _histograms(self, columns: tuple[str, ...]) -> tuple[dict[str, Histogram], tuple[str, ...]]:
        """Each column's distribution, and the columns in which cells are missing."""
        if not columns:
            return {}, ()
        counts, noise = self._count(columns, [FIXED_EDGES] * len(columns))
        flagged = tuple(
            name for name, column in zip(columns, counts, strict=True) if column[-1] > CERTAIN * noise
        )
        histograms = [Histogram.first(column[:-1], noise) for column in counts]
        for _ in range(_REFINEMENTS):
            edges = [histogram.finer_edges() for histogram in histograms]
            counts, noise = self._count(columns, edges)
            histograms = [
                histogram.refined(finer, column[:-1], noise)
                for histogram, finer, column in zip(histograms, edges, counts, strict=True)
            ]
        return dict(zip(columns, histograms, strict=True)), flagged

    def _count(self, columns: tuple[str, ...], edges: list[Floats]) -> tuple[list[Floats], float]:
        """Each column's counts over all nodes, its missing cells last, and the deviation of their noise."""
        lengths = np.array([len(column) for column in edges])

        def check(answer: Answer[Counted]) -> None:
            most = self.job.nodes[answer.node].train_rows + 10 * answer.facts.noise
            if np.abs(answer.tensors["counts"]).max() > most:
                raise FedlarkError("it counted more rows than it has")

        question = Question(
            CountValues(**self._pass(columns, _VALUES_SHARE)),
            Counted,
            tensors={"edges": np.concatenate(edges), "lengths": lengths},
            layout={"counts": (np.dtype(np.float32), (int(lengths.sum()),))},
            check=check,
        )
        answers = answered(self.job.ask(question, "surveying columns"), "the survey")
        total = np.zeros(lengths.sum())
        for answer in answers:
            total += answer.tensors["counts"]
        return np.split(total, np.cumsum(lengths)[:-1]), _noise_of_sum(answers)


def answered(answers: Answers[F], what: str) -> Answers[F]:
    """With no answer at all the method cannot go on, but the run's other methods may."""
    if not answers:
        cause = answers.first_reason(*get_args(Problem))
        raise RefusedError(f"no node took part in {what}; {cause}")
    return answers


def _summed(parts: list[Mapping[str, float]]) -> dict[str, float]:
    total: dict[str, float] = {}
    for part in parts:
        for name, count in part.items():
            total[name] = total.get(name, 0) + count
    return total


def _noise_of_sum(answers: Answers[Any]) -> float:
    """All nodes add the same noise; the median keeps a faulty one from claiming more."""
    return float(np.median([answer.facts.noise for answer in answers]) * np.sqrt(len(answers)))
