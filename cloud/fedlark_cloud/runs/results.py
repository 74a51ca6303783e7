"""From outcomes and accounts to a run's result."""

import hashlib
import platform
from collections import Counter
from importlib.metadata import version
from statistics import fmean
from typing import Any

import numpy as np

from fedlark_cloud.rounds.job import Job, Outcome
from fedlark_cloud.rounds.run import Run
from fedlark_cloud.runs.targets import cost_to_target
from fedlark_core.config.methods import METHODS
from fedlark_core.config.privacy import LEVELS
from fedlark_core.config.run import RunConfig
from fedlark_core.errors import FedlarkError
from fedlark_core.results import DataSummary, Headline, MethodResult, Result, Score, mean_figures
from fedlark_core.units import FRACTION

_PACKAGES = ("fedlark", "torch", "numpy", "pandas", "scipy", "imbalanced-learn")
_MODELLED = (
    "Energy and time are modelled from the plan, the channel and the work done; they are not measured."
)
_UPLOADS_ONLY = (
    'An epsilon for "uploads only" covers the updates or rows that its own method uploaded. It does not '
    "cover the exact scores and statistics, the models that stay on the nodes, or other methods."
)
_SECURE = (
    "Aggregation is secure: updates and the survey travel masked, so `update_bits` and a brief survey do not "
    "apply, and no single node's are checked."
)
_COMPARED = "Methods are compared on"


def empty_result(run: Run, skipped: dict[str, str]) -> Result:
    roster = run.roster
    digests = [f"{node}:{summary.digest}" for node, summary in run.summaries.items() if summary.digest]
    digest = hashlib.sha256("\n".join(digests).encode()).hexdigest() if digests else None
    notes = [_MODELLED, *roster.findings]
    if declaring := sum(bool(summary.device) for summary in run.summaries.values()):
        notes.append(
            f"The edges declared the hardware of {declaring:,} nodes, which stands over the run's `devices`."
        )
    if run.config.aggregation.secure:
        notes.append(_SECURE)
    if run.config.unused:
        notes.append(f"These settings have no effect on this run: {', '.join(run.config.unused)}.")
    if roster.simulated:
        notes.append("The data are simulated.")
    if dropped := sum(summary.dropped_rows for summary in run.summaries.values()):
        notes.append(f"{dropped:,} rows were dropped on reading; `fedlark data check` shows where.")
    return Result(
        run_id=run.record.id,
        name=run.record.name,
        config=run.config,
        data=DataSummary(
            dataset=roster.dataset,
            simulated=roster.simulated,
            credit=roster.credit,
            kind=roster.kind,
            digest=digest,
        ),
        versions={"python": platform.python_version(), **{name: version(name) for name in _PACKAGES}},
        share="updates" if digests else "private",
        nodes=run.summaries,
        skipped=skipped,
        methods={},
        headline=_headline(run),
        notes=tuple(notes),
    )


def _headline(run: Run) -> Headline:
    data = run.config.data
    if not data.is_regression:
        return Headline()
    units = Counter(summary.label_unit for summary in run.summaries.values())
    unit = next((unit for unit, _ in units.most_common() if unit), "")
    return Headline(
        name="rmse",
        title=f"RMSE of {', '.join(data.labels)}",
        unit="" if unit == FRACTION else unit,
        higher_is_better=False,
    )


def with_method(result: Result, run: Run, job: Job, outcome: Outcome) -> Result:
    name, tallies, added = job.method, job.tallies, _method_result(run, job, outcome)
    methods = {**result.methods, name: added}
    share = max(result.share, *(tally.level for tally in tallies.values()), "private", key=LEVELS.index)
    notes = [note for note in result.notes if not note.startswith(_COMPARED)]
    notes += [note for tally in tallies.values() for note in tally.notes]
    if passed_over := _passed_over(run.config, name):
        notes.append(f"Unlike other methods, {name} ignores the run's {' and '.join(passed_over)}.")
    if added.missed_deadline:
        notes.append(f"{name} took {added.time_s:.4g} s and missed its deadline of {added.deadline_s:.4g} s.")
    if overdrawn := np.sum(tallies.node_j(len(run.nodes)) > run.devices.battery_j):
        notes.append(
            f"Under {name}, statistics, scores or lost packets took {overdrawn:,} nodes past their batteries."
        )
    if added.epsilon is not None:
        notes.append(
            f"An epsilon is the most that any node spent, for one changed row, at delta {added.delta:g}."
        )
        if added.epsilon_covers == "uploads only":
            notes.append(_UPLOADS_ONLY)
        if run.record.simulated_dp:
            notes.append("The epsilons are simulated: the noise came from the seed, so it protects nothing.")
    if added.noisy_scores:
        notes.append("Scores marked ~ carry the noise that keeps the test rows private.")
        if run.config.data.is_regression:
            notes.append(
                "In them, an error counts as at most 3 deviations of the target, so they may read low."
            )
    # Nodes differ more than methods do, so means over different nodes could rank the worst method first.
    common = [node for node in result.nodes if all(node in method.nodes for method in methods.values())]
    if not common:
        notes.append(f"{_COMPARED} no node: none has a score from them all, so the means cannot be ranked.")
    elif len(common) < len(result.nodes):
        notes.append(
            f"{_COMPARED} the {len(common):,} of {len(result.nodes):,} nodes that all of them scored."
        )
    methods = {
        name: method.model_copy(update=_means([method.nodes[node] for node in common or method.nodes]))
        for name, method in methods.items()
    }
    compared = None if len(common) == len(result.nodes) else tuple(common)
    return result.model_copy(
        update={
            "methods": methods,
            "compared_nodes": compared,
            "share": share,
            "notes": tuple(dict.fromkeys(notes)),
        }
    )


def _passed_over(config: RunConfig, name: str) -> list[str]:
    """The settings that shape other methods' rounds and not this one's, so that a comparison is uneven."""
    ignored, usual = METHODS[name].ignores, RunConfig.model_fields
    return [
        key
        for key in ("scheduler", "participation", "update_bits", "downlink_bits")
        if "rounds" not in ignored and key in ignored
        if key not in config.unused and getattr(config, key) != usual[key].default
    ]


def _means(scores: list[Score]) -> dict[str, Any]:
    means, rated = mean_figures(scores), [score for score in scores if score.accuracy is not None]
    rows = [max(score.test_rows, 1) for score in rated]
    return {
        "metrics": means,
        "edge_accuracy": means.get("accuracy"),
        "frame_accuracy": fmean([score.accuracy or 0 for score in rated], rows) if rated else None,
        "balanced_accuracy": means.get("balanced_accuracy"),
        "log_loss": means.get("log_loss"),
    }


def _method_result(run: Run, job: Job, outcome: Outcome) -> MethodResult:
    name, tallies, config = job.method, job.tallies, run.config
    epsilons, cost = tallies.epsilons(), tallies.cost
    dropped = {node: reason for tally in tallies.values() for node, reason in tally.dropped.items()}
    if not outcome.scores:
        cause = "".join(f", such as {node!r}: {reason}" for node, reason in list(dropped.items())[:1])
        raise FedlarkError(f"no node could score {name}{cause}")
    scores = {
        node: score.model_copy(update={"epsilon": epsilons.get(node)})
        for node, score in outcome.scores.items()
    }
    deadline_s = config.deadline_s or tallies.total("budget_s")
    noisy = [score.noisy for score in scores.values()]
    return MethodResult(
        **_means(list(scores.values())),
        nodes=scores,
        noisy_scores=any(noisy),
        epsilon=max(epsilons.values(), default=None),
        epsilon_covers=("all sent" if all(noisy) else "uploads only") if epsilons else None,
        delta=config.privacy.delta if epsilons else None,
        **cost.figures(),
        node_energy_j=dict(zip(run.nodes, tallies.node_j(len(run.nodes)).tolist(), strict=True)),
        to_target=None if config.target is None else cost_to_target(job.logbook.records(), config),
        deadline_s=deadline_s,
        missed_deadline=cost.time_s > deadline_s * (1 + 1e-6),
        rounds=tallies.total("rounds"),
        train_loss=outcome.train_loss,
        test_accuracy=outcome.test_accuracy,
        dropped=dropped,
        has_global_model=outcome.model is not None,
        scores_global_model=outcome.scores_global_model,
        details=outcome.details,
    )
