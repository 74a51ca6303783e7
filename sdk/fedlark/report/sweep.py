"""A sweep's curves, with confidence bands over its seeds: as a page, and each as a PDF with its CSV."""

import io
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import EngFormatter, MaxNLocator
from scipy import stats

from fedlark.report.blocks import Picture, printable
from fedlark.report.drawing import canvas, fit_scale, house_style, line_styles, picture
from fedlark.report.html import PAGES
from fedlark.results import RunResult, load
from fedlark.run_folder import REPORT, of_sweep
from fedlark.spreadsheet import safe_csv
from fedlark_cloud.rounds.curves import PREFIX
from fedlark_cloud.runs.tables import Table
from fedlark_core.arrays import Floats
from fedlark_core.config.build import stated_settings
from fedlark_core.files import write_whole
from fedlark_core.results import RoundRecord

FIGURES = "figures"
_AXES: dict[str, tuple[str, Callable[[RoundRecord], float]]] = {
    "round": ("round", lambda record: 1),
    "time_s": ("time, s (modelled)", lambda record: record.time_s),
    "energy_j": ("energy of all nodes, J (modelled)", lambda record: record.energy_j),
    "bytes": ("bytes, both ways", lambda record: record.all_bytes),
}
_MOST_POINTS = 200
_LEGEND_CHARACTERS = 100
_SIZE_IN = 6.4, 4.4


@dataclass(frozen=True)
class _Trace:
    """One method in one run."""

    spent: Floats
    """(rounds, axes), cumulative."""
    metric: Floats
    """NaN in a round that was not scored."""
    final: float

    @property
    def outline(self) -> bytes:
        return np.concatenate([self.spent.ravel(), self.metric, [self.final]]).tobytes()


def half_width(values: Floats) -> Floats:
    """Of the 95% Student-t interval of the mean along the first axis; NaN for one value."""
    if len(values) < 2:
        return np.full(values.shape[1:], np.nan)
    width: Floats = values.std(axis=0, ddof=1) / np.sqrt(len(values)) * stats.t.ppf(0.975, len(values) - 1)
    return width


def write_sweep_report(
    folder: Path, keys: tuple[str, ...], tables: list[Table], page: Path | None = None
) -> Path:
    """The figures go to `figures/` beside the page, which is the sweep's own report.html by default."""
    page, series, metric = page or folder / REPORT, defaultdict(list), ""
    for result in map(load, of_sweep(folder)):
        stated = result.config.targeted_metric
        is_known = any(stated in method.metrics for method in result.methods.values())
        metric = metric or (stated if stated and is_known else result.headline.name)
        for name, trace in _traces(result, metric):
            said = [
                str(_setting(result, key)) if len(keys) == 1 else f"{key}={_setting(result, key)}"
                for key in keys
            ]
            series[name, ", ".join(said)].append(trace)
    labelled = _labelled(series)
    (page.parent / FIGURES).mkdir(exist_ok=True)
    with house_style():
        title = keys[0] if len(keys) == 1 else None
        pictures = [_figure(page.parent / FIGURES, labelled, metric, axis, title) for axis in _AXES]
    text = PAGES.get_template("sweep.html.jinja").render(tables=tables, pictures=pictures)
    write_whole(page, [text.encode()])
    return page


def _labelled(series: dict[tuple[str, str], list[_Trace]]) -> dict[str, list[_Trace]]:
    """By method and swept values. A rival that those values do not touch is drawn once."""
    by_method: dict[str, dict[str, list[_Trace]]] = defaultdict(dict)
    for (name, said), traces in series.items():
        by_method[name][said] = traces
    labelled = {}
    for name, points in by_method.items():
        first, *others = ([own.outline for own in traces] for traces in points.values())
        if len(by_method) > 1 and others and all(other == first for other in others):
            points = {"": next(iter(points.values()))}
        for said, traces in points.items():
            labelled[said if len(by_method) == 1 and said else f"{name} {said}".strip()] = traces
    return labelled


def _setting(result: RunResult, key: str) -> Any:
    [path] = stated_settings({key: None})
    return reduce(
        lambda table, name: table.get(name, {}), path.split("."), result.config.model_dump(mode="json")
    )


def _traces(result: RunResult, metric: str) -> Iterator[tuple[str, _Trace]]:
    costs, scores = defaultdict(list), defaultdict(list)
    for record in result.round_records():
        costs[record.method].append([spent(record) for _, spent in _AXES.values()])
        scores[record.method].append(record.metrics.get(PREFIX + metric, np.nan))
    for name, method in result.methods.items():
        final = (
            (method.test_accuracy or method.edge_accuracy)
            if metric == "accuracy"
            else method.metrics.get(metric)
        )
        if costs[name]:
            yield name, _Trace(np.cumsum(costs[name], axis=0), np.array(scores[name]), final or np.nan)


def _band(traces: list[_Trace], axis: int) -> pd.DataFrame:
    """Each seed's latest score at each x, from where all have one. A seed that has ended keeps its last."""
    scored = [
        (own.spent[known, axis], own.metric[known])
        for own in traces
        if (known := ~np.isnan(own.metric)).any()
    ]
    if not scored:
        return pd.DataFrame()
    x = np.unique(np.concatenate([at for at, _ in scored]))
    x = x[x >= max(at[0] for at, _ in scored)]
    x = x[np.unique(np.linspace(0, len(x) - 1, _MOST_POINTS).round().astype(int))]
    values = np.array([metric[at.searchsorted(x, "right") - 1] for at, metric in scored])
    return _rows("curve", x, values)


def _rows(kind: str, x: Floats, values: Floats) -> pd.DataFrame:
    mean, width = values.mean(axis=0), half_width(values)
    return pd.DataFrame(
        {"kind": kind, "x": x, "mean": mean, "low": mean - width, "high": mean + width, "seeds": len(values)}
    )


def _figure(
    folder: Path, series: dict[str, list[_Trace]], metric: str, axis: str, title: str | None
) -> Picture:
    figure, [axes] = canvas()
    figure.set_size_inches(_SIZE_IN)
    index, style, tables = list(_AXES).index(axis), line_styles(series), []
    for label, traces in series.items():
        band, colour, name = _band(traces, index), style[label]["color"], printable(label)
        spent = np.array([np.mean([own.spent[-1, index] for own in traces])])
        end = _rows("final", spent, np.array([[own.final] for own in traces]))
        if len(band):
            axes.plot(band["x"], band["mean"], label=name, color=colour, ls=style[label]["linestyle"], lw=1.6)
            axes.fill_between(band["x"], band["low"], band["high"], color=colour, alpha=0.12, linewidth=0)
        error = (end["high"] - end["mean"]).fillna(0)
        axes.errorbar(
            spent, end["mean"], error, fmt="o", color=colour, label=None if len(band) else name, ms=4
        )
        tables.append(pd.concat([band, end]).assign(series=label))
    table = pd.concat(tables, ignore_index=True)
    ends = table.loc[table["kind"] == "final", "x"]
    axes.set(xlabel=_AXES[axis][0], ylabel=f"test {metric.replace('_', ' ')}")
    fit_scale(axes.xaxis, ends)
    # The first rounds' bands are far wider than what the figure is read for.
    low, high = table["mean"].quantile(0.02), table["mean"].quantile(0.98)
    if high > low:
        ends_y = table.loc[table["kind"] == "final", "mean"]
        axes.set_ylim(
            min(low, ends_y.min()) - 0.1 * (high - low), max(high, ends_y.max()) + 0.1 * (high - low)
        )
    if axis == "round" and axes.get_xscale() == "linear":
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if axis == "bytes":
        axes.xaxis.set_major_formatter(EngFormatter())
    columns = min(len(series), max(_LEGEND_CHARACTERS // (8 + max(map(len, series))), 1))
    figure.legend(title=title, fontsize="small", loc="outside upper center", ncols=columns)
    name, pdf = f"{metric}-by-{axis.partition('_')[0]}", io.BytesIO()
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    write_whole(folder / f"{name}.pdf", [pdf.getvalue()])
    table = table[["series", "kind", "x", "mean", "low", "high", "seeds"]].rename(columns={"x": axis})
    write_whole(folder / f"{name}.csv", [safe_csv(table).encode()])
    caption = (
        "Lines are the global model, as means over seeds with 95% bands. Dots are the final results. "
        f"Saved as {FIGURES}/{name}.pdf and .csv."
    )
    return picture(figure, f"By {_AXES[axis][0].partition(',')[0]}", caption)
