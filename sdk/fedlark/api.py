"""`fedlark.run`: the cloud, the optimizer and the edges, wired together in one process."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import torch

from fedlark import run_folder
from fedlark.config_files import read_settings
from fedlark.direct_fleet import DirectFleet
from fedlark.plugins import load_plugins
from fedlark.progress import ProgressBars
from fedlark.results import RunResult, load
from fedlark_cloud.rounds.fleet import Fleet
from fedlark_cloud.rounds.run import Services
from fedlark_cloud.runs.execution import execute
from fedlark_cloud.runs.handover import starts_from
from fedlark_cloud.storage.run_store import RunRecord, RunStore, bucket
from fedlark_cloud.storage.store import SqliteStore
from fedlark_core.collector import collecting_for
from fedlark_core.config.build import build_config
from fedlark_core.config.data import BUILT_IN
from fedlark_core.config.methods import check_plugins, settings_of
from fedlark_core.config.model import ModelSpec
from fedlark_core.config.privacy import Level
from fedlark_core.config.run import RunConfig
from fedlark_core.errors import FedlarkError
from fedlark_core.files import write_whole
from fedlark_core.learning.models import registry as models
from fedlark_core.learning.training.trainer import check_device
from fedlark_core.wire.messages import DEFAULT_DATASET, OWN_DATASET
from fedlark_edge.agent import Agent
from fedlark_edge.catalog import Catalog
from fedlark_edge.csi.live import Measure
from fedlark_edge.csi.sources import open_channel
from fedlark_edge.data.datasets import Source
from fedlark_edge.options import DeviceHook, EdgeOptions
from fedlark_optimizer.planner import DirectPlanner

IN_MEMORY = "(in memory)"
"""Stands for DataFrames in a stored config."""


def run(
    preset: str | Path | None = None,
    /,
    *,
    data: Source | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    resume: bool = False,
    csi: str | Path | Measure | None = None,
    on_setting: DeviceHook | None = None,
    share: Level = "raw",
    device: str = "cpu",
    engine: Literal["process", "ray"] = "process",
    plugins: Sequence[str] = (),
    progress: bool = False,
    **more_settings: Any,
) -> RunResult:
    """Runs a preset (`frames` by default) or a TOML file, and returns its result.

    Settings are keywords, as in `rounds=5`, or go in `settings`, as in `{"privacy.epsilon": 2}`.
    `data` is a path, a built-in name, a DataFrame with a `node` column, or DataFrames by node.
    `seed` makes the run repeatable, DP noise included, so its epsilons are labelled as simulated.
    `out` keeps the run in a folder, where `resume` can carry it on.
    `csi` is a channel trace, or a function that reads a live radio; `on_setting` gets each node's plan.
    `share` is the edges' sharing level. Nothing leaves this process, so by default all is allowed.
    """
    check_device(device)
    load_plugins(plugins)
    layers = [settings or {}, more_settings, {} if seed is None else {"seed": seed}]
    is_stated = preset is not None or any(layers)
    config = _config(preset or "frames", layers, data)
    if resume and out is None:
        raise FedlarkError("resume needs the run's folder, as `out`")
    is_bare = preset is None and data is None
    if resume and is_bare and not Path(str(out), run_folder.STORE).expanduser().exists():
        raise FedlarkError(f"{out} holds no run to resume")
    scratch = None if out else TemporaryDirectory(prefix="fedlark-")
    folder = Path(scratch.name if scratch else str(out)).expanduser()
    with run_folder.claim(folder, resume) as runs, ExitStack() as stack:
        record = _record(runs, config, is_stated, data is not None, simulated_dp=seed is not None)
        options = EdgeOptions(
            state_dir=folder.absolute() / run_folder.STATE,
            share=share,
            channel=open_channel(csi, record.config.radio),
            share_position=True,
            on_setting=on_setting,
            keep_global_models=False,
            snapshots=engine == "ray",
            simulated_dp=record.simulated_dp,
            device=device,
            threads=torch.get_num_threads(),
        )
        if record.state != "finished":
            catalog, dataset = _catalog(record.config, data)
            fleet: Fleet = DirectFleet(Agent(catalog, options), dataset)
            if engine == "ray":
                from fedlark.ray_engine import RayFleet

                fleet = stack.enter_context(closing(RayFleet(catalog, options, dataset, plugins)))
            _copy_starts(runs, record)
            observers = [stack.enter_context(ProgressBars())] if progress else []
            finished = execute(
                Services(
                    runs,
                    fleet,
                    DirectPlanner(),
                    observers,
                    device,
                    fixed_data=True,
                    serves=bool(out) and dataset == OWN_DATASET,
                ),
                record,
                threading.Event(),
            )
            stack.enter_context(collecting_for(len(finished.nodes)))
        _publish(folder, runs, record, with_report=scratch is None)
        result = load(folder)
    result._scratch = scratch
    return result


def _config(preset_or_file: str | Path, layers: list[Mapping[str, Any]], data: Source | None) -> RunConfig:
    preset, from_file = read_settings(preset_or_file)
    config = build_config(preset, from_file, *layers)
    source = config.data.source if data is None else data
    if isinstance(source, Path) or (isinstance(source, str) and source not in BUILT_IN):
        source = str(Path(source).expanduser().absolute())
    elif not isinstance(source, str | None):
        source = IN_MEMORY
    check_plugins(config)
    own_settings = (settings_of(name, config) or () for name in config.methods)
    for _, value in chain(config, *own_settings):
        if isinstance(value, ModelSpec) and value.name not in models.BUILT_IN:
            models.model_factory(value.name)
    return config.model_copy(update={"data": config.data.model_copy(update={"source": source})})


def _record(
    runs: RunStore, config: RunConfig, is_stated: bool, has_data: bool, simulated_dp: bool
) -> RunRecord:
    """A new run, or the folder's own if what the user says again agrees with it."""
    records = runs.records()
    if not records:
        return runs.create(config, simulated_dp=simulated_dp)
    stored = records[0].config
    without_source: Any = {"data": {"source"}, "unused": True}
    said, kept = config.model_dump(exclude=without_source), stored.model_dump(exclude=without_source)
    changed = [key for key in said if is_stated and said[key] != kept.get(key)]
    if has_data and config.data.source != stored.data.source:
        changed.append("data")
    if changed:
        raise FedlarkError(
            f"the run to resume has other settings ({', '.join(changed)}): give the same, or none"
        )
    return records[0]


def _copy_starts(runs: RunStore, record: RunRecord) -> None:
    """Here `start_from` names a folder."""
    work, named = bucket(record.id, "work"), record.config.start_from
    if named is None or runs.store.get(work, ["start"])[0]:
        return
    if not (path := Path(named, run_folder.STORE).expanduser()).is_file():
        raise FedlarkError(f"start_from: {named} is not the folder of a run that was made on this machine")
    with closing(SqliteStore(path)) as store:
        earlier = RunStore(store)
        earlier.check_format()
        starts = starts_from(earlier, next(iter(earlier.states()), ""), record.config.methods)
    runs.store.write({(work, key): blob for key, blob in starts.items()})


def _catalog(config: RunConfig, data: Source | None) -> tuple[Catalog, str]:
    source = config.data.source or DEFAULT_DATASET
    if source in BUILT_IN:
        return Catalog(), source
    if source != IN_MEMORY:
        return Catalog({OWN_DATASET: Path(source)}), OWN_DATASET
    if data is None:
        raise FedlarkError("this run began on DataFrames: pass them again, as `data`")
    return Catalog({OWN_DATASET: data}), OWN_DATASET


def _publish(folder: Path, runs: RunStore, record: RunRecord, with_report: bool) -> None:
    result = runs.result(record.id)
    assert result is not None
    rounds = list(runs.rounds(record))
    run_folder.write_result(folder, result, rounds)
    if with_report:
        from fedlark.report.html import render_html

        write_whole(folder / run_folder.REPORT, [render_html(result, rounds).encode()])
