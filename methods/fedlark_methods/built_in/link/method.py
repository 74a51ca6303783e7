"""The model is learned twice by FedAvg: without the test rows to be scored, then with them to be served."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fedlark_methods import api
from fedlark_methods.api import links
from fedlark_methods.built_in.link import learning
from fedlark_methods.built_in.link.learning import Span
from fedlark_methods.built_in.link.scoring import scored

_ROUNDS, _STEPS = 30, 20
_IGNORED = ["privacy", "alone", "model", "recipe", "monitor", "test_every", "target"]


@api.method("link", settings=links.LinkSettings, ignores=_IGNORED)
def link(job: api.Job) -> api.Outcome:
    api.require_classes(job)
    span = partial(Span, units=_numeric_columns(job), mcs_column=job.settings.mcs_column)
    earlier = _learned(job, span(parts=("train", "validation")), "to score")
    outcome = scored(job, earlier, span(parts=("test",)))
    outcome.model = _learned(job, span(parts=("train", "validation", "test")), "to serve")
    job.ask(learning.keep_link(outcome.model), "handing out the model")
    spec = links.LinkSpec.of(outcome.model)
    read = ", ".join(column.name for column in spec.columns) or "no column, and goes by outcomes alone"
    job.note(f"The link controller reads {read}.")
    return outcome


def _numeric_columns(job: api.Job) -> dict[str, str | None]:
    encoding = api.survey(job)
    if encoding.classes != ("0", "1"):
        raise api.FedlarkError(
            "link adaptation needs a label that is 1 for an error and 0 for none: or else name the value "
            "that means an error in data.error_value"
        )
    if (mcs := job.settings.mcs_column) not in encoding.numeric:
        raise api.FedlarkError(
            f"link adaptation needs each frame's MCS as a number, in a column named {mcs!r}: set "
            f"link.mcs_column. The numeric columns are {', '.join(list(encoding.numeric)[:10]) or 'none'}"
        )
    return {
        links.MCS if name == mcs else name: encoding.units.get(name)
        for name in encoding.numeric
        if name == mcs or name not in (links.MCS, links.ERROR)
    }


def _learned(job: api.Job, span: Span, purpose: str) -> api.TrainedModel:
    settings, columns = job.settings, list(span.units)
    no_rows = dict.fromkeys([links.MCS, links.ERROR], np.zeros(0))

    def surveyed() -> links.LinkSpec:
        task, size = learning.survey_link(settings, span), len(links.survey_sums(settings, columns, no_rows))
        spec = links.select(settings, columns, _total(job, task, "the survey of the links", size))
        sums = _total(job, learning.track_link(spec, span), "the survey of the biases", links.TRACKER_SUMS)
        return links.with_tracker(spec, sums)

    spec = job.once(f"link survey {purpose}", links.LinkSpec, surveyed)
    blueprint = links.blueprint(spec)
    model = job.new_model(blueprint.encoding, blueprint.spec)
    weights = _trained(job, replace(model, blueprint=blueprint), span, purpose)
    task = learning.calibrate_link(api.TrainedModel(blueprint, weights), span)
    sums = _total(job, task, "the calibration", 2 * len(spec.table.mcs) + 2)
    return api.TrainedModel(links.blueprint(links.calibrated(spec, sums)), weights)


def _total(job: api.Job, task: api.Task[learning.Sums], what: str, size: int) -> api.Floats:
    replies = job.ask(task, what, layout={"sums": (np.float64, (size,))}).at_least_one(what)
    return np.asarray(sum(reply.sums for reply in replies.values()))


def _trained(job: api.Job, model: api.TrainedModel, span: Span, purpose: str) -> api.Float32s:
    config = job.config
    fleet_rows = sum(
        min(sum(getattr(own, f"{part}_rows") for part in span.parts), learning.MOST_FRAMES)
        for own in job.nodes.values()
    )
    # The fewer the rows, the harder the model is held to its prior.
    recipe = api.Recipe(optimizer="adam", learning_rate=0.003, weight_decay=2.8 / math.sqrt(fleet_rows))
    rounds = config.rounds or _ROUNDS
    usual = job.federated(model, recipe, rounds=rounds, other_flops=0.0, deadline_share=0.5)
    # With no model in the workload there is no test curve, which would take it for a classifier.
    workload = replace(usual, model=None, steps=usual.steps or dict.fromkeys(job.nodes, _STEPS))
    codecs: dict[str, Any] = {
        "up": {"update": workload.up} if workload.up else {},
        "down": {"model": workload.down} if workload.down else {},
    }
    state = {"weights": model.weights}
    for round_ in job.rounds(state, workload, purpose):
        rate = recipe.learning_rate * min(1, 2 * (1 - (round_.number - 1) / rounds))
        model, mean = model.with_weights(state["weights"]), job.reducer()
        task = learning.train_link(model, recipe.model_copy(update={"learning_rate": rate}), span)
        round_.updates(task, model, into=mean, **codecs)
        state["weights"] = state["weights"] + mean.result()
    return state["weights"]
