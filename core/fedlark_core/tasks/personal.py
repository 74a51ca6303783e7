"""The tasks of the `personal` method."""

from fedlark_core.tasks import Task
from fedlark_core.trained_model import Blueprint


class Adapt(Task):
    """Adapt the shared model, `weights`, to the node's rows; keep the result and answer with its Score."""

    method: str
    blueprint: Blueprint
