"""Finding one encoding for all nodes, from counts summed over them: exact, or differentially private."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fedlark_cloud.rounds.job import Job
from fedlark_cloud.rounds.replies import Replies
from fedlark_core.arrays import Floats
from fedlark_core.config.data import MANY_CLASSES, MAX_CATEGORIES, MAX_CLASSES
from fedlark_core.errors import FedlarkError, RefusedError
from fedlark_core.learning.encoding import Encoding, Scale, bounded_encoding, fit_scale
from fedlark_core.learning.fitting import Wishes
from fedlark_core.rows import BINARY_CLASSES
from fedlark_core.wire.records import Record
from fedlark_methods.api import counting, sketching, summing
from fedlark_methods.api.columns import Columns, agree_on_columns
from fedlark_methods.api.counting import PUBLIC_CLASSES, Counts, Names, Noise
from fedlark_methods.api.histogram import CERTAIN, FIXED_EDGES, Histogram, without_lone_extremes

# Shares of a private survey's budget: for the names, and for each of the three passes over the values.
_NAMES_SHARE = 0.16
_VALUES_SHARE = 0.28
_REFINEMENTS = 2
_MOST_NAMED = 4
_CHECKED_COUNTS = 2**16
_QUANTILES = np.linspace(0, 1, 129)
_DEVIATION_FLOOR = 1e-3
"""Added to each pixel's deviation, since some pixels never change."""
_MOST_WEIGHT = 2
"""No node's counts weigh more than this many times those of the median node."""


class Findings(Record):
    encoding: Encoding
    quantiles: Floats
    """Evenly spaced quantiles of each numeric column, in the encoding's order."""


def survey(job: Job, private: bool = False, brief: bool = False) -> Encoding:
    """The encoding for a model that all nodes share. A DP method must ask for the private one."""
    if (brief or job.config.survey == "brief") and not (private or job.config.aggregation.secure):
        return job.once("brief-survey", Encoding, lambda: _Survey(job, False, agree_on_columns(job)).sketch())
    return start.encoding if (start := job.start) else findings(job, private).encoding


def findings(job: Job, private: bool = False) -> Findings:
    name = "private-survey" if private else "survey"
    return job.once(name, Findings, lambda: _Survey(job, private, agree_on_columns(job)).run())


def check_budgets(job: Job, name: str, batch_rows: int | None = None, epochs: int | None = None) -> None:
    """Before anything is spent on these releases, leaves out the nodes whose cap would stop them."""

    task = counting.check_budget(job.config.privacy, batch_rows, epochs)

    def work() -> None:
        replies = job.ask(task, "checking privacy budgets")
        job.exclude({node: replies.left_out[node][1] for node in replies.having("refused")})

    job.once(f"budget/{name}", type(None), work)


@dataclass(frozen=True)
class _Survey:
    job: Job
    private: bool
    columns: Columns

    def run(self) -> Findings:
        config, numeric, bounds = self.job.config, self.columns.numeric, self.columns.bounds
        classes, categories = self._names()
        if bounds:
            quantiles = np.tile(np.linspace(*bounds, len(_QUANTILES)), (len(numeric), 1))
            encoding = bounded_encoding(numeric, bounds, classes)
            if config.scaling == "standard" and not self.private:
                encoding = Encoding(scaling="standard", numeric=self._pixel_scales(), classes=classes)
            return Findings(encoding=self._wishes.of_images(encoding), quantiles=quantiles)
        declared, measured = self._declared_bounds(), self._measured
        histograms, flagged = self._histograms(tuple(name for name in measured if name not in declared))
        if self.private:
            self._note_hidden(histograms, categories)
        histograms |= {name: Histogram.even(*declared[name]) for name in measured if name in declared}
        quantiles = np.reshape(
            [histograms[name].quantiles(_QUANTILES) for name in numeric], (-1, len(_QUANTILES))
        )
        scales = {
            name: histograms[name].scale(self._wishes.scaling_of(name, self.columns.form))
            for name in measured
        }
        ranges = {name: (own[0], own[-1]) for name, own in zip(numeric, quantiles.tolist(), strict=True)}
        encoding = self._of_table(scales, flagged, classes=classes, categories=categories, ranges=ranges)
        return Findings(encoding=encoding, quantiles=quantiles)

    def _note_hidden(self, histograms: dict[str, Histogram], categories: dict[str, tuple[str, ...]]) -> None:
        form, is_scaled = self.columns.form, self.job.config.scaling != "none"
        blind = {name for name, histogram in histograms.items() if is_scaled and not histogram.mass.any()}
        hidden = [repr(name) for name in self.columns.numeric if name in blind]
        hidden += [repr(name) for name, found in categories.items() if not found]
        remedies = "more rows or a larger privacy.epsilon"
        if hidden:
            remedies = f"data.bounds and data.categories, {remedies}"
        if blind & {*form.target_columns}:
            hidden.insert(0, "the target's changes" if form.forecasts else "the target")
        if hidden:
            more = f" and {len(hidden) - _MOST_NAMED:,} more" * (len(hidden) > _MOST_NAMED)
            self.job.note(
                f"The private survey's noise hid {', '.join(hidden[:_MOST_NAMED])}{more}, "
                f"so private methods may learn little. Give {remedies}."
            )

    def sketch(self) -> Encoding:
        job, numeric = self.job, self._measured
        classes, categories = self._names()
        if self.columns.bounds:
            pixels = sketching.pixel_scales(job, len(numeric), self.columns.bounds)
            scaled = dict(zip(numeric, pixels, strict=True))
            return self._wishes.of_images(Encoding(scaling="standard", numeric=scaled, classes=classes))
        scales, flagged = {}, set()
        found = sketching.sketched(job, numeric, self.columns.units) if numeric else ((), (), ())
        for name, points, weights, missing in zip(numeric, *found, strict=True):
            scales[name] = fit_scale(points, weights, self._wishes.scaling_of(name, self.columns.form))
            flagged |= {name} if missing > 0 else set()
        return self._of_table(scales, flagged, classes=classes, categories=categories)

    @property
    def _measured(self) -> tuple[str, ...]:
        """A target's scale is a statistic like a column's, and is paid for as one."""
        return (*self.columns.numeric, *self.columns.form.target_columns)

    @cached_property
    def _wishes(self) -> Wishes:
        return Wishes.of(self.job.config)

    def _declared_bounds(self) -> dict[str, tuple[float, float]]:
        """Only a private survey saves by them. They say nothing of how far a forecast's target moves."""
        bounds, form = self.job.config.data.bounds if self.private else {}, self.columns.form
        pairs = (
            () if form.forecasts or form.target_array else zip(form.targets, form.target_columns, strict=True)
        )
        return bounds | {column: bounds[name] for name, column in pairs if name in bounds}

    def _of_table(self, scales: dict[str, Scale], flagged: set[str], **rest: Any) -> Encoding:
        own = self.columns
        return self._wishes.encoding(
            own.form, scales, {*flagged, *own.optional}, optional=own.optional, units=own.units, **rest
        )

    def _noise(self, share: float) -> Noise | None:
        return Noise(privacy=self.job.config.privacy, share=share) if self.private else None

    def _pixel_scales(self) -> dict[str, Scale]:
        """Pools the nodes' means and variances, which are far smaller than a histogram a pixel."""
        names = self.columns.numeric
        mean, spread = summing.pooled_moments(self.job, len(names))
        return dict(
            zip(names, map(Scale, mean.tolist(), (np.sqrt(spread) + _DEVIATION_FLOOR).tolist()), strict=True)
        )

    def _names(self) -> tuple[tuple[str, ...], dict[str, tuple[str, ...]]]:
        """The classes, and each text column's categories."""
        data, needs_classes = self.job.config.data, not self.columns.form.targets
        classes = BINARY_CLASSES if data.error_value is not None else data.classes
        categories = dict(data.categories)
        undeclared = tuple(name for name in self.columns.text if name not in categories)
        if undeclared or (needs_classes and not classes):
            noise = self._noise(_NAMES_SHARE)
            if self.job.config.aggregation.secure:
                pooled = summing.pooled_names(self.job, undeclared, noise)
                replies, rows = {"": pooled.names}, {"": pooled.rows}
            else:
                task = counting.count_names(undeclared, noise)
                replies = self.job.ask(task, "counting categories").at_least_one("the survey")
                rows = {node: self.job.nodes[node].train_rows for node in replies}
            classes = classes or (self._classes(replies, rows) if needs_classes else ())
            for name in undeclared:
                by_node = {node: reply.categories.get(name, {}) for node, reply in replies.items()}
                categories[name] = self._union(by_node, MAX_CATEGORIES, f"values in the column {name!r}")
        return classes or (), {name: categories[name] for name in self.columns.text}

    def _classes(self, replies: Mapping[str, Names], own_rows: dict[str, int]) -> tuple[str, ...]:
        """A secure sum stands here as the reply of one node."""
        noise = _usual_noise(replies)
        shown = {
            node: {name: n for name, n in reply.classes.items() if n > CERTAIN * noise}
            for node, reply in replies.items()
        }
        odd = [node for node, names in shown.items() if not set(names) <= set(BINARY_CLASSES)]
        if len(odd) == 1 and sum(set(names) == set(BINARY_CLASSES) for names in shown.values()) >= 2:
            stray = min(set(shown[odd[0]]) - set(BINARY_CLASSES))
            cause = f"its label holds {stray!r}, and every other node's only 0 and 1"
            self.job.exclude({odd[0]: f"{cause}: correct it, or list the classes in data.classes"})
            del own_rows[odd[0]]
        by_node = {node: replies[node].classes for node in own_rows}
        counts = Counter[str]()
        for own in by_node.values():
            counts.update(own)
        noise *= np.sqrt(len(by_node))
        phantoms = {name for name in PUBLIC_CLASSES if counts[name] <= (CERTAIN - 1) * noise}
        named = {node: {name: 1.0 for name in own if name not in phantoms} for node, own in by_node.items()}
        found = self._union(named, MAX_CLASSES, "classes")
        rows = sum(own_rows[node] for node in by_node if not node or node in self.job.nodes)
        binary_rows = sum(counts[name] for name in BINARY_CLASSES)
        may_be_binary = not self.columns.text_label and binary_rows > rows / 2 - CERTAIN * noise
        if may_be_binary and set(found) <= set(BINARY_CLASSES):
            return BINARY_CLASSES
        if len(found) > MANY_CLASSES and not (self.job.config.data.task or self.columns.text_label):
            raise FedlarkError(
                f"the label has {len(found):,} values in all, and looks like a quantity: set data.task to "
                '"regression", or to "classification" if they are classes'
            )
        if len(found) > 1:
            return found
        if self.private:
            raise RefusedError("too few rows to name two classes privately: declare data.classes")
        raise FedlarkError("all nodes' training rows have the same label, so there is nothing to learn")

    def _union(self, by_node: Mapping[str, Mapping[str, float]], limit: int, what: str) -> tuple[str, ...]:
        """All nodes' names. Past the limit, one node that brings most of them is left out."""
        holders = Counter(name for names in by_node.values() for name in names)
        if len(holders) > limit:
            own = {node: {name for name in names if holders[name] == 1} for node, names in by_node.items()}
            widest = max(own, key=lambda node: len(own[node]))
            if len(by_node) < 3 or len(own[widest]) < max(len(holders) - limit, len(holders) / 2):
                raise FedlarkError(
                    f"the nodes have {len(holders):,} {what} in all, above the limit of {limit:,}"
                )
            self.job.exclude({widest: f"it has {len(own[widest]):,} {what} that no other node has"})
            return tuple(sorted(set(holders) - own[widest]))
        return tuple(sorted(holders))

    def _histograms(self, columns: tuple[str, ...]) -> tuple[dict[str, Histogram], set[str]]:
        """Each column's distribution, and the columns in which cells are missing."""
        if not columns:
            return {}, set()
        counts, noise = self._totals(columns, [FIXED_EDGES] * len(columns), is_first=True)
        flagged = {name for name, column in zip(columns, counts, strict=True) if column[-1] > CERTAIN * noise}
        histograms = [Histogram.first(column[:-1], noise) for column in counts]
        for _ in range(_REFINEMENTS):
            edges = [histogram.finer_edges() for histogram in histograms]
            counts, noise = self._totals(columns, edges)
            histograms = [
                histogram.refined(finer, column[:-1], noise)
                for histogram, finer, column in zip(histograms, edges, counts, strict=True)
            ]
        return dict(zip(columns, histograms, strict=True)), flagged

    def _totals(
        self, columns: tuple[str, ...], edges: list[Floats], is_first: bool = False
    ) -> tuple[list[Floats], float]:
        """Each column's counts over all nodes, and the deviation of their noise."""
        job, lengths = self.job, np.array([len(column) for column in edges])
        if not job.config.aggregation.secure:
            replies = self._count(columns, edges)
            if is_first:
                self._erase_lone_extremes(columns, replies)
            return self._summed(replies, edges)
        most_rows = _MOST_WEIGHT * float(np.median([own.train_rows for own in job.nodes.values()]))
        task = counting.count_values(
            columns, self.columns.units, np.concatenate(edges), lengths, self._noise(_VALUES_SHARE), most_rows
        )
        replies, total = job.total(task, int(lengths.sum()), "surveying columns")
        weights = [min(most_rows / job.nodes[node].train_rows, 1) for node in replies]
        return np.split(total, np.cumsum(lengths)[:-1]), _usual_noise(replies) * float(
            np.linalg.norm(weights)
        )

    def _erase_lone_extremes(self, columns: tuple[str, ...], replies: Replies[Counts]) -> None:
        nodes, noise = list(replies), _usual_noise(replies)
        for index, name in enumerate(columns):
            cells = [reply.counts.reshape(len(columns), -1)[index, :-1] for reply in replies.values()]
            if (lone := without_lone_extremes(cells, noise)) is not None:
                self.job.note(
                    f"On node {nodes[lone]!r} the column {name!r} is far larger than on any other, "
                    "so it had no say in the scaling. Is it in another unit?"
                )

    def _count(self, columns: tuple[str, ...], edges: list[Floats]) -> Replies[Counts]:
        """Each node's counts of each column, its missing cells last. One that miscounts is left out."""
        lengths = np.array([len(column) for column in edges])
        noise, layout = self._noise(_VALUES_SHARE), {"counts": (np.float32, (int(lengths.sum()),))}
        task = counting.count_values(columns, self.columns.units, np.concatenate(edges), lengths, noise)
        replies = self.job.ask(task, "surveying columns", layout=layout).at_least_one("the survey")
        slack = 10 * _usual_noise(replies)
        nodes, starts = list(replies), np.cumsum(lengths) - lengths
        at_once = max(_CHECKED_COUNTS // int(lengths.sum()), 1)
        for some in (nodes[start : start + at_once] for start in range(0, len(nodes), at_once)):
            counts = np.abs([replies[node].counts for node in some])
            totals = np.add.reduceat(np.maximum(counts - slack / 2, 0), starts, axis=1, dtype=np.float64)
            for node, total in zip(some, totals.max(axis=1).tolist(), strict=True):
                if total > self.job.nodes[node].train_rows * (1 + 1e-6) + slack:
                    self.job.exclude({node: "it counted more rows than it has"})
                    replies.left_out[node] = "rejected", "it counted more rows than it has"
                    del replies[node]
        return replies.at_least_one("the survey")

    def _summed(self, replies: Replies[Counts], edges: list[Floats]) -> tuple[list[Floats], float]:
        rows = np.array([self.job.nodes[node].train_rows for node in replies])
        weights = np.minimum(_MOST_WEIGHT * np.median(rows) / rows, 1)
        total = sum(weight * reply.counts for weight, reply in zip(weights, replies.values(), strict=True))
        ends = np.cumsum([len(column) for column in edges])
        return np.split(total, ends[:-1]), _usual_noise(replies) * float(np.linalg.norm(weights))


def _usual_noise(replies: Mapping[str, Any]) -> float:
    """All nodes add the same noise; the median keeps a faulty one from claiming more."""
    return float(np.median([reply.noise for reply in replies.values()]))
