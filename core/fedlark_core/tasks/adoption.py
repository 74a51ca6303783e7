"""The last task of a run: each node decides whether to serve its model."""

from collections.abc import Collection

from fedlark_core.config.link import LINK_METHOD
from fedlark_core.config.section import Section
from fedlark_core.tasks import Task

PREFERRED_METHODS = ("personal", "fedavg")


def offered_methods(methods: Collection[str]) -> list[str]:
    """Of a run's methods, in their order, those whose models are served: a predictor, and a controller."""
    others = [method for method in methods if method not in ("local", LINK_METHOD)]
    predictors = [method for method in (*PREFERRED_METHODS, *others, "local") if method in methods]
    return predictors[:1] + [LINK_METHOD] * (LINK_METHOD in methods)


class Vote(Section):
    admitted: bool | None = None
    """None if the node had no model to judge, or may not tell."""


class Adopt(Task[Vote]):
    replies_with, needs, batch_nodes = Vote, "private", 32
