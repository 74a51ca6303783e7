"""How a link model does: in shadow mode on the test rows and, where links are simulated, in closed loop."""

from statistics import fmean

import numpy as np
from pydantic import JsonValue

from fedlark_methods import api
from fedlark_methods.api import links
from fedlark_methods.built_in.link.learning import Span

_MOST_REPLAYED_FRAMES = 10_000
_LOOP_FRAMES = 2000
_LEAST_CHANCE = 1e-7


class Trial(api.Record):
    score: api.Score
    shadow: links.LinkShadow
    loop: api.Floats | None = None
    """(controllers, 2): throughput and error rate, of the model, the bound, then OLLA at each step."""


@api.task
def try_link(node: api.Node, model: api.TrainedModel, settings: links.LinkSettings, span: Span) -> Trial:
    log = {name: cells[-_MOST_REPLAYED_FRAMES:] for name, cells in span.log(node).items()}
    chances = links.replay(controller := links.LinkController(model), log)
    node.flops += len(chances) * api.row_flops(model.blueprint).forward
    if not (is_known := ~np.isnan(chances)).any():
        raise api.SkipError("none of its test rows has an MCS of the table")
    logits = np.log(np.c_[1 - chances, chances][is_known].clip(_LEAST_CHANCE), dtype=np.float32)
    metrics = api.CrossEntropy().metrics(logits, log[links.ERROR][is_known].astype(np.int64))
    return Trial(
        score=api.Score.model_validate({"test_rows": len(logits), **metrics}),
        shadow=links.LinkShadow.model_validate(controller.score(), from_attributes=True),
        loop=_closed_loop(node, model, settings) if node.dataset.simulated else None,
    )


def _closed_loop(node: api.Node, model: api.TrainedModel, settings: links.LinkSettings) -> api.Floats:
    """On a new radio, whose link is none of those in the logs."""
    link = links.simulate_link(settings, f"new beside {node.id}", node.run_seed, _LOOP_FRAMES)
    sent = [
        links.run_controller(link, links.LinkController(model)),
        links.run_bound(link),
        *(links.run_olla(link, settings.target, step_db) for step_db in links.OLLA_STEPS_DB),
    ]
    return np.array([links.carried([link], [each]) for each in sent])


def scored(job: api.Job, model: api.TrainedModel, span: Span) -> api.Outcome:
    def check(node: str, trial: Trial) -> None:
        if trial.loop is not None and trial.loop.shape != (2 + len(links.OLLA_STEPS_DB), 2):
            raise api.FedlarkError("its closed-loop figures have the wrong shape")

    trials = job.ask(try_link(model, job.settings, span), "scoring", check=check).at_least_one("the scoring")
    shadows = [trial.shadow.model_dump() for trial in trials.values()]
    shadow = links.LinkShadow(**{name: fmean(own[name] for own in shadows) for name in shadows[0]})
    details: dict[str, JsonValue] = {"link_shadow": shadow.model_dump()}
    if loops := [trial.loop for trial in trials.values() if trial.loop is not None]:
        ours, bound, *ollas = np.mean(loops, axis=0).tolist()
        olla, step_db = max(zip(ollas, links.OLLA_STEPS_DB, strict=True))
        rows = {"link": ours, "olla": olla, "bound": bound}
        carried = {name: {"throughput": rate, "error_rate": errors} for name, (rate, errors) in rows.items()}
        loop = links.LinkLoop.model_validate({**carried, "olla_step_db": step_db, "frames": _LOOP_FRAMES})
        details["link_loop"] = loop.model_dump(mode="json")
    return api.Outcome(scores={node: trial.score for node, trial in trials.items()}, details=details)
