"""Repeating a run over seeds and settings, with means and confidence intervals."""

import itertools
import json
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import pandas as pd
from scipy import stats

from fedlark import run_folder
from fedlark.config_files import read_settings
from fedlark.plugins import load_plugins
from fedlark.results import load
from fedlark_cloud.runs.tables import Table, notes
from fedlark_core.config.build import build_config, stated_settings
from fedlark_core.config.methods import check_plugins
from fedlark_core.errors import FedlarkError, UnavailableError
from fedlark_core.files import write_whole
from fedlark_core.results import Result

if TYPE_CHECKING:
    from fedlark.client import Client

RUNS, SUMMARY = "runs.csv", "summary.csv"
MAX_RUNS = 10_000
_LABELS = ("epsilon_covers", "noisy_scores")
_QUALITY, _PRICE = ("edge_accuracy", "test_accuracy", "rmse", "mae"), ("epsilon", "energy_j", "time_s")
_MOST_NOTES = 20
_TO_TARGET = {"s": ("time_to_target_s", 1), "J": ("energy_to_target_j", 1), "MB": ("bytes_to_target", 1e6)}


@dataclass(frozen=True)
class Sweep:
    runs: pd.DataFrame
    """A row for each run and method: the swept settings, `seed`, `method` and the figures."""
    summary: pd.DataFrame
    """A row for each setting and method. `FIGURE` is the mean over seeds, and `FIGURE_ci95` the half-width
    of its 95% Student-t interval, which is empty for one seed."""
    keys: tuple[str, ...]
    failed: dict[str, str]
    """Why each run that is missing from the tables failed, by its settings and seed."""


def sweep(
    preset: str | Path | None = None,
    /,
    *,
    grid: Mapping[str, Sequence[Any]] | None = None,
    seeds: int = 1,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    engine: str = "process",
    cloud: "Client | None" = None,
    **run_options: Any,
) -> Sweep:
    """Runs each combination of the grid's values, for `seeds` seeds from `seed` on. The rest is as for `run`.

    With `out`, each run gets a subfolder, beside `runs.csv`, `summary.csv`, `report.html` and `figures/`.
    With `cloud`, the runs are submitted to it one after another.
    """
    points = _points(grid or {}, seeds)
    name, from_file = read_settings(preset or "frames")
    settings = stated_settings({"test_every": 1}, from_file, settings or {})
    if not cloud:
        load_plugins(run_options.get("plugins", ()))
        for point in points:  # A bad value must not wait for its turn.
            check_plugins(build_config(name, settings, point))
    trials = list(itertools.product(range(len(points)), range(seed or 0, (seed or 0) + seeds)))
    with ExitStack() as stack:
        folder = (
            Path(out or stack.enter_context(TemporaryDirectory(prefix="fedlark-"))).expanduser().absolute()
        )
        if not run_options.get("resume") and any((folder / name).exists() for name in (RUNS, SUMMARY)):
            raise FedlarkError(f"{folder} already holds a sweep: add --resume, or choose another --out")
        calls = [
            partial(
                partial(_submitted, cloud, name) if cloud else partial(_trial, name),
                seed=its_seed,
                settings=stated_settings(settings, points[index]),
                out=folder / f"point{index}-seed{its_seed}",
                **run_options,
            )
            for index, its_seed in trials
        ]
        if engine == "ray":
            from fedlark.ray_engine import spread

            outcomes = spread(calls, run_options.get("device", "cpu"))
        else:
            outcomes = [call() for call in calls]
        failed = {
            " ".join(f"{key}={value}" for key, value in {**points[index], "seed": its_seed}.items()): cause
            for (index, its_seed), cause in zip(trials, outcomes, strict=True)
            if isinstance(cause, str)
        }
        if len(failed) == len(trials):
            raise FedlarkError(next(iter(failed.values())))
        keys = tuple(grid or {})
        runs = pd.concat(
            table.assign(seed=its_seed, **{key: _cell(value) for key, value in points[index].items()})
            for (index, its_seed), table in zip(trials, outcomes, strict=True)
            if not isinstance(table, str)
        )
        figures = [column for column in runs.columns if column not in (*keys, "seed", "method")]
        runs = runs[[*keys, "seed", "method", *figures]].reset_index(drop=True)
        result = Sweep(runs, _summarise(runs, [*keys, "method"], figures), keys, failed)
        write_whole(folder / RUNS, [result.runs.to_csv(index=False).encode()])
        write_whole(folder / SUMMARY, [result.summary.to_csv(index=False).encode()])
        if out:
            report_sweep(folder)
    return result


def summary_tables(folder: Path) -> list[Table]:
    summary = pd.read_csv(folder / SUMMARY, keep_default_na=False, na_values=[""])
    names = list(summary.columns[: list(summary.columns).index("seeds")])

    def table(title: str, columns: Mapping[str, Iterable[object]], caption: str) -> Table:
        cells = zip(*(summary[name] for name in names), *columns.values(), strict=True)
        rows = [list(map(str, row)) for row in cells]
        return Table(title, [*names, *columns], rows, caption, text_columns=len(names))

    def intervals(figure: str, unit: float = 1) -> Iterable[str]:
        return map(_interval, summary[figure] / unit, summary[f"{figure}_ci95"] / unit)

    results = {path.name: load(path) for path in run_folder.of_sweep(folder)}
    objectives = (result.config.objective for result in results.values() if result.config.objective)
    shown = (*_QUALITY, *objectives, *_PRICE)
    figures = {figure: intervals(figure) for figure in shown if figure in summary}
    labels = {label: summary[label].astype(object).fillna("") for label in _LABELS if label in summary}
    caption = "Means with 95% confidence intervals."
    tables = [table("Over the seeds", {"seeds": summary["seeds"], **figures, **labels}, caption)]
    if "reached_target" in summary:
        costs = {name: intervals(*own) for name, own in _TO_TARGET.items() if own[0] in summary}
        reached = ["no curve" if math.isnan(own) else f"{own:.0%}" for own in summary["reached_target"]]
        caption = "Costs are over the seeds in which the global model reached it."
        tables.append(table("To reach the target", {"reached": reached, **costs}, caption))
    return [*tables, _notes(results)]


def _notes(results: Mapping[str, Result]) -> Table:
    """What the runs say beside their figures, which means alone would hide. Refusals come first."""
    said: dict[str, list[str]] = defaultdict(list)
    for run, result in results.items():
        for method, why in result.refused.items():
            said[f"{method} was refused: {why}."].append(run)
    for run, result in results.items():
        for note in notes(result):
            said[note].append(run)
    rows = [
        [
            "all"
            if len(runs) == len(results)
            else runs[0] + f" and {len(runs) - 1:,} more" * (len(runs) > 1),
            note,
        ]
        for note, runs in said.items()
    ]
    caption = f"These are {_MOST_NOTES} of {len(rows):,}; each run's result.json has its own."
    return Table("Notes", ["runs", "note"], rows[:_MOST_NOTES], caption * (len(rows) > _MOST_NOTES), 2)


def report_sweep(folder: Path, page: Path | None = None) -> Path:
    """Draws the figures of the sweep in this folder, and returns the path of its page."""
    from fedlark.report.sweep import write_sweep_report  # matplotlib is slow to import.

    tables = summary_tables(folder)
    return write_sweep_report(folder, tuple(tables[0].headers[: tables[0].text_columns - 1]), tables, page)


def _interval(mean: float, half_width: float) -> str:
    if math.isnan(mean):
        return ""
    return _digits(mean, 4) + ("" if math.isnan(half_width) else f" ± {_digits(half_width, 2)}")


def _digits(value: float, count: int) -> str:
    """260, and not 2.6e+02."""
    return f"{float(f'{value:.{count}g}'):,.12g}"


def _points(grid: Mapping[str, Sequence[Any]], seeds: int) -> list[dict[str, Any]]:
    for key, values in grid.items():
        if key == "seed":
            raise FedlarkError("sweep seeds with --seeds N, not as a setting")
        if isinstance(values, str) or not isinstance(values, Sequence) or not values:
            raise FedlarkError(f"a sweep needs a list of values, as in {key}=[1, 2]")
        if len(set(map(_cell, values))) < len(values):
            raise FedlarkError(f"the sweep lists a value of {key} twice")
    if not 1 <= seeds * math.prod(map(len, grid.values())) <= MAX_RUNS:
        raise FedlarkError(f"a sweep makes from 1 to {MAX_RUNS:,} runs")
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def _trial(preset: str | Path, **options: Any) -> pd.DataFrame | str:
    """The run's figures, or why it failed: one diverging value must not cost the others' results."""
    try:
        from fedlark import api  # imports torch

        return api.run(preset, **options).table().reset_index()
    except FedlarkError as error:
        return str(error)


def _submitted(
    cloud: "Client", preset: str, *, seed: int, settings: Mapping[str, Any], out: Path
) -> pd.DataFrame | str:
    """Like `_trial`. The folder gets the run's result and rounds."""
    run_id = cloud.submit(
        preset, name=f"{out.parent.name}/{out.name}"[-200:], settings={**settings, "seed": seed}
    ).id
    try:
        result = cloud.wait(run_id)
    except UnavailableError:
        raise
    except FedlarkError as error:
        return str(error)
    out.mkdir(parents=True, exist_ok=True)
    run_folder.write_result(out, result, cloud.rounds(run_id))
    return load(out).table().reset_index()


def _cell(value: Any) -> Any:
    """A swept value as a table cell that no spreadsheet takes for a formula."""
    if isinstance(value, int | float) or (isinstance(value, str) and value[:1].isalnum()):
        return value
    return json.dumps(value)


def _summarise(runs: pd.DataFrame, by: list[str], figures: list[str]) -> pd.DataFrame:
    groups = runs.groupby(by, sort=False)
    summary = groups.size().rename("seeds").to_frame()
    for figure in figures:
        values = groups[figure]
        if figure in _LABELS:
            summary[figure] = values.first()
            continue
        summary[figure] = values.mean()
        summary[f"{figure}_ci95"] = values.sem() * stats.t.ppf(0.975, values.count() - 1)
    return summary.reset_index()
