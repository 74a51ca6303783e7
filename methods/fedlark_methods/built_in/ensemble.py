"""A majority vote of `local`, `dp-fed` and `kd-smote`. It bears the cost and the epsilon of all three."""

import numpy as np

from fedlark_methods import api

_OWN_METHODS = ("local", "kd-smote")
_GLOBAL_METHOD = "dp-fed"


@api.method("ensemble", calls=[*_OWN_METHODS, _GLOBAL_METHOD])
def ensemble(job: api.Job) -> api.Outcome:
    api.require_classes(job)
    for name in _OWN_METHODS:
        job.outcome_of(name)
    model = job.outcome_of(_GLOBAL_METHOD).model
    assert model is not None
    return api.Outcome(scores=job.ask(vote(model, job.config.privacy), "voting"))


@api.task(level="sums")
def vote(node: api.Node, shared: api.TrainedModel, privacy: api.PrivacyConfig) -> api.Score:
    models, test = [shared, *map(node.kept, _OWN_METHODS)], node.rows.test
    classes = sorted({name for model in models for name in model.encoding.classes})
    votes = np.zeros((len(test), len(classes)))
    for model in models:
        own = np.searchsorted(classes, model.encoding.classes)
        probabilities = api.softmax(node.outputs(model, model.encoding.features(test)))
        votes[np.arange(len(test)), own[probabilities.argmax(axis=1)]] += 1
        votes[:, own] += probabilities / (len(models) + 1)  # less than one vote in all: it breaks ties
    api.Releases(node, privacy).report(_GLOBAL_METHOD, "sample")
    labels = shared.encoding.model_copy(update={"classes": classes}).labels(test)
    metrics = api.CrossEntropy().metrics(np.log(np.maximum(votes, 1e-30)), labels)
    return api.Score.model_validate({"test_rows": len(test), **metrics})
