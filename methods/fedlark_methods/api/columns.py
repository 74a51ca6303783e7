"""Which columns a shared model reads, given the ones that each node has."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from fedlark_cloud.rounds.job import Job
from fedlark_core.config.data import MAX_COLUMNS
from fedlark_core.errors import FedlarkError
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


def agree_on_columns(job: Job) -> Columns:
    """A column is text if at least half of its holders say so. Nodes that cannot fit in are left out."""
    headers = job.ask(read_header(), "reading columns").at_least_one("the survey")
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
    units = {name: written[name].most_common(1)[0][0] for name in sorted(kept - text) if name in written}
    [(bounds, _)] = Counter(header.bounds for header in headers.values()).most_common(1)

    def misfit(header: Header) -> str | None:
        if kept.isdisjoint(header.columns):
            return "it shares no column with the other nodes"
        for name in kept.intersection(header.text) - text:
            return f"its column {name!r} holds text, where most nodes have numbers"
        for name, unit in header.units.items():
            if name in units and factor(unit, units[name]) is None:
                return f"its column {name!r} is in {unit}, where most nodes have {units[name]}"
        if bounds and set(header.columns) != kept:
            return "its images differ in size from the others'"
        return None

    job.exclude({node: reason for node, header in headers.items() if (reason := misfit(header))})
    fitting = [header for node, header in headers.items() if node in job.nodes]
    if not fitting:
        raise FedlarkError(f"the nodes' tables do not agree: {misfit(next(iter(headers.values())))}")
    everywhere = kept.intersection(*(header.columns for header in fitting))
    return Columns(
        numeric=fitting[0].columns if bounds else tuple(sorted(kept - text)),
        text=tuple(sorted(text)),
        optional=tuple(sorted(kept - everywhere)),
        units=units,
        text_label=2 * sum(header.text_label for header in fitting) >= len(fitting),
        bounds=bounds,
    )
