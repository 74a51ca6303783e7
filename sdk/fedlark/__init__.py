"""Federated learning across wireless edge devices. These names are the public Python API.

They load on first use, so that commands which need no torch start quickly.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fedlark.api import run as run
    from fedlark.client import Client as Client
    from fedlark.link_controller import LinkController as LinkController
    from fedlark.planning import plan as plan
    from fedlark.predictor import Predictor as Predictor
    from fedlark.results import RunResult as RunResult
    from fedlark.results import load as load
    from fedlark.sweeps import sweep as sweep
    from fedlark_core.learning.losses import register_objective as register_objective
    from fedlark_core.learning.models.registry import register_model as register_model
    from fedlark_core.radio.csi import Csi as Csi
    from fedlark_core.radio.csi import Setting as Setting
    from fedlark_methods.api import *  # noqa: F403

_METHOD_API = "fedlark_methods.api"
_HOMES = {
    "Client": "fedlark.client",
    "Csi": "fedlark_core.radio.csi",
    "FedlarkError": "fedlark_core.errors",
    "LinkController": "fedlark.link_controller",
    "Predictor": "fedlark.predictor",
    "RunResult": "fedlark.results",
    "Setting": "fedlark_core.radio.csi",
    "load": "fedlark.results",
    "plan": "fedlark.planning",
    "register_model": "fedlark_core.learning.models.registry",
    "register_objective": "fedlark_core.learning.losses",
    "run": "fedlark.api",
    "sweep": "fedlark.sweeps",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    # `from fedlark import submodule` comes here first, and must stay quick.
    if name.startswith("_") or find_spec(f"{__name__}.{name}") or name not in __dir__():
        raise AttributeError(f"module 'fedlark' has no attribute {name!r}")
    import_module("fedlark_methods.built_in")  # first, so that a user's method can replace one
    return getattr(import_module(_METHOD_API), name)


def __dir__() -> list[str]:
    return sorted({*_HOMES, *import_module(_METHOD_API).__all__})
