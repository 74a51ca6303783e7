"""Users' own models, by name. Settings carry the name; the code is installed wherever it runs."""

from collections.abc import Callable
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any

from fedlark_core.errors import FedlarkError

if TYPE_CHECKING:
    from torch import nn

ModelFactory = Callable[[Any, int], "nn.Module"]
BUILT_IN = ("student", "softmax", "cbsdnn", "cnn")
ENTRY_POINT_GROUP = "fedlark.models"

_factories: dict[str, ModelFactory] = {}


def register_model(name: str, factory: ModelFactory) -> None:
    """Make `name` usable as a model. `factory(inputs, outputs)` builds a module from rows to outputs.

    `inputs` is the number of columns of a flat row, and otherwise the shape of one example.
    """
    if name in BUILT_IN:
        raise FedlarkError(f"the model name {name!r} is built in; choose another")
    _factories[name] = factory


def model_factory(name: str) -> ModelFactory:
    """The factory registered under `name`, in this process or by an installed package's entry point."""
    if name not in _factories:
        installed = entry_points(group=ENTRY_POINT_GROUP)
        if name not in installed.names:
            known = ", ".join([*BUILT_IN, *sorted({*_factories, *installed.names})])
            raise FedlarkError(f"unknown model {name!r}; the models here are {known}: is a --plugin missing?")
        _factories[name] = installed[name].load()
    return _factories[name]
