"""What the vehicle methods share: the first model, the fleet's training fit, and the final scores."""

from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fedlark_cloud.asking import Answer, Answers, NoFacts, Question
from fedlark_cloud.job import Job, Outcome
from fedlark_core.arrays import Floats, Tensors
from fedlark_core.encoding import Encoding, Scale
from fedlark_core.errors import FedlarkError
from fedlark_core.tasks.vehicles import Classes, HeldOut, MeasureFit, MeasurePixels, ScoreHeldOut
from fedlark_core.trained_model import TrainedModel

DEVIATION_FLOOR = 1e-3
"""Added to each pixel's deviation, since some pixels never change."""
FLOAT32 = np.dtype(np.float32)


class Fit(NamedTuple):
    """Of one model, on training rows."""

    loss: float
    accuracy: float


def first_model(job: Job) -> TrainedModel:
    """Softmax regression is convex, so it starts from zero."""
    model = job.new_model(Encoding.model_validate_json(job.once("pixels", _standardise)))
    return model.with_weights(np.zeros_like(model.weights)) if job.config.model.name == "softmax" else model


def pooled(job: Job, answers: Answers[Any], tensor: str) -> Floats:
    """The mean of a tensor over the answers, weighted by training rows."""
    rows = [job.nodes[answer.node].train_rows for answer in answers]
    return np.average([answer.tensors[tensor] for answer in answers], axis=0, weights=rows)


def fit_question(model: TrainedModel, candidates: Tensors | None = None) -> Question[NoFacts]:
    """Asks for the fit of the model or, given `mixes` and `directions`, of several near it."""
    count = len(candidates["mixes"]) if candidates else 1
    tensors = {"weights": model.weights, **(candidates or {})}
    layout = {"fit": (FLOAT32, (count, 2))}
    return Question(MeasureFit(blueprint=model.blueprint), NoFacts, tensors, layout=layout, check=check_fit)


def check_fit(answer: Answer[NoFacts]) -> None:
    fit = answer.tensors["fit"]
    if fit.min() < 0 or fit[..., 1].max() > 1:
        raise FedlarkError("it reported an impossible loss or accuracy")


def conclude(job: Job, model: TrainedModel) -> tuple[Outcome, Fit]:
    """Scores the final model on the vehicles' training rows, their own test rows and the held-out images."""
    fits = job.ask(fit_question(model), "scoring")
    if not fits:
        raise FedlarkError(f"no vehicle could score {job.method}")
    fit = Fit(*pooled(job, fits, "fit")[0].tolist())
    held_out = _score_held_out(job, model, sorted(fits.good))
    sharing = f"Images ran short, so {held_out.shared_images:,} of them are held by more than one vehicle."
    outcome = replace(
        job.evaluate(model),
        train_loss=fit.loss,
        test_accuracy=held_out.accuracy,
        details={
            "train_accuracy": fit.accuracy,
            "train_losses": {answer.node: float(answer.tensors["fit"][0, 0]) for answer in fits},
            "held_out": held_out.model_dump(mode="json", exclude_none=True),
        },
        notes=(sharing,) if held_out.shared_images else (),
    )
    return outcome, fit


def _score_held_out(job: Job, model: TrainedModel, nodes: list[str]) -> HeldOut:
    pictures = job.config.vehicles.pictures and job.method == job.config.methods[-1]
    task = ScoreHeldOut(blueprint=model.blueprint, pictures=pictures)
    for node in nodes:
        for answer in job.ask(Question(task, HeldOut, {"weights": model.weights}), "scoring", [node]):
            return answer.facts
    raise FedlarkError("no agent could score the held-out images")


def _standardise(job: Job) -> bytes:
    """Pools the vehicles' per-pixel means and variances, so that no image has to leave."""
    question = Question(MeasurePixels(), Classes, layout={"moments": (FLOAT32, (2, None))})
    answers = job.ask(question, "measuring pixels")
    kinds = Counter((answer.tensors["moments"].shape[1], answer.facts.names) for answer in answers)
    if len(kinds) != 1:
        raise FedlarkError("the vehicles must all hold images of one size and one set of labels")
    [(_, classes)] = kinds
    mean = pooled(job, answers, "moments")[0]
    for answer in answers:
        own_mean, variance = answer.tensors["moments"]
        answer.tensors["spread"] = np.abs(variance) + (own_mean - mean) ** 2
    width = np.sqrt(pooled(job, answers, "spread")) + DEVIATION_FLOOR
    scales = {
        f"pixel{i}": Scale(*pair) for i, pair in enumerate(zip(mean.tolist(), width.tolist(), strict=True))
    }
    return Encoding(scaling="standard", numeric=scales, classes=classes).model_dump_json().encode()
