"""A majority vote of `local`, `dp-fed` and `kd-smote`. It bears the cost and the epsilon of all three."""

from fedlark_cloud.asking import Question
from fedlark_cloud.job import Job, Outcome
from fedlark_cloud.registry import method, outcome_of
from fedlark_core.results import Score
from fedlark_core.tasks.private import Vote

_OWN_METHODS = ("local", "kd-smote")
_GLOBAL_METHOD = "dp-fed"


@method("ensemble")
def ensemble(job: Job) -> Outcome:
    for name in _OWN_METHODS:
        outcome_of(job, name)
    model = outcome_of(job, _GLOBAL_METHOD).model
    assert model is not None
    task = Vote(own_methods=_OWN_METHODS, global_method=_GLOBAL_METHOD, blueprint=model.blueprint)
    return Outcome(job.ask(Question(task, Score, {"weights": model.weights}), "voting").facts())
