"""Which columns a shared model reads, given the ones that each node has."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from fedlark_cloud.rounds.job import Job
from fedlark_core.config.data import MAX_COLUMNS
from fedlark_core.errors import FedlarkError, RefusedError
from fedlark_core.forms import Form
from fedlark_core.learning.fitting import Wishes
from fedlark_core.units import factor
from fedlark_methods.api.counting import Header, read_header

_LONE_COLUMN_FLEET = 3
"""In a larger fleet, a column that one node alone has is passed over."""


@dataclass(frozen=True)
class Columns:
    numeric: tuple[str, ...]
    text: tuple[str, ...]
    optional: tuple[str, ...]
    """Those that some nodes lack, where they read as missing."""
    units: dict[str, str]
    text_label: bool
    bounds: tuple[float, float] | None
    form: Form


def require_classes(job: Job) -> None:
    """Refuses the method unless the examples are flat rows with a class each."""
    data = job.config.data
    if data.is_regression:
        raise RefusedError("it needs classes, and this is a regression")
    if data.has_windows or any(own.is_shaped for own in job.nodes.values()):
        raise RefusedError("it needs flat rows, and these examples are windows or arrays")


def agree_on_columns(job: Job) -> Columns:
    """A column is text if at least half of its holders say so. Nodes that cannot fit in are left out."""
    wishes = Wishes.of(job.config)
    asked = job.ask(read_header(wishes.as_written), "reading columns").at_least_one("the survey")
    [(form, _)] = Counter(header.form for header in asked.values()).most_common(1)
    headers = {node: header for node, header in asked.items() if header.form == form}
    job.exclude(
        {
            node: f"its examples are {header.form}, where most nodes have {form}"
            for node, header in asked.items()
            if node not in headers
        }
    )
    holders = Counter(name for header in headers.values() for name in set(header.columns))
    kept = {name for name, count in holders.items() if count > 1 or len(headers) <= _LONE_COLUMN_FLEET}
    if not 0 < len(kept) <= MAX_COLUMNS:
        raise FedlarkError(f"the nodes share {len(kept):,} columns: a model needs 1 to {MAX_COLUMNS:,}")
    if lone := sorted(set(holders) - kept):
        shown = ", ".join(repr(name[:60]) for name in lone[:5]) + ", ..." * (len(lone) > 5)
        job.note(f"Shared models do not read columns that only one node has: {shown}.")
    votes = Counter(name for header in headers.values() for name in header.text)
    text = {name for name in kept if 2 * votes[name] >= holders[name] or name in job.config.data.categories}
    written: dict[str, Counter[str]] = defaultdict(Counter)
    for header in headers.values():
        for name, unit in header.units.items():
            written[name][unit] += 1
    units = {
        name: written[name].most_common(1)[0][0]
        for name in sorted({*kept, *form.targets} - text)
        if name in written
    }
    [(bounds, _)] = Counter(header.bounds for header in headers.values()).most_common(1)

    def misfit(header: Header) -> str | None:
        if kept.isdisjoint(header.columns):
            return "it shares no column with the other nodes"
        for name in kept.intersection(header.text) - text:
            return f"its column {name!r} holds text, where most nodes have numbers"
        for name, unit in header.units.items():
            # Errors are reported in the label's own unit, so that one is not converted.
            if name in units and (
                unit != units[name] if name in form.targets else factor(unit, units[name]) is None
            ):
                return f"its column {name!r} is in {unit}, where most nodes have {units[name]}"
        if bounds and set(header.columns) != kept:
            return "its images differ in size from the others'"
        return None

    job.exclude({node: reason for node, header in headers.items() if (reason := misfit(header))})
    fitting = [header for node, header in headers.items() if node in job.nodes]
    if not fitting:
        raise FedlarkError(f"the nodes' tables do not agree: {misfit(next(iter(headers.values())))}")
    everywhere = kept.intersection(*(header.columns for header in fitting))
    [(usual_order, _)] = Counter(header.columns for header in fitting).most_common(1)
    return Columns(
        numeric=usual_order if bounds or form.array else wishes.ordered(kept - text, usual_order),
        text=wishes.ordered(text, usual_order),
        form=form,
        optional=tuple(sorted(kept - everywhere)),
        units=units,
        text_label=2 * sum(header.text_label for header in fitting) >= len(fitting),
        bounds=bounds,
    )
