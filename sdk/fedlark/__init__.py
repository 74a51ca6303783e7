"""Federated learning across wireless edge devices. These names are the public Python API.

They load on first use, so that commands which need no torch start quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fedlark.api import run as run
    from fedlark.client import Client as Client
    from fedlark.planning import plan as plan
    from fedlark.predictor import Predictor as Predictor
    from fedlark.run_folder import RunResult as RunResult
    from fedlark.run_folder import load as load
    from fedlark.sweeps import sweep as sweep
    from fedlark_cloud.aggregation import aggregate as aggregate
    from fedlark_cloud.job import Job as Job
    from fedlark_cloud.job import Outcome as Outcome
    from fedlark_cloud.registry import method as method
    from fedlark_cloud.survey import survey as survey
    from fedlark_core.errors import FedlarkError as FedlarkError
    from fedlark_core.models.registry import register_model as register_model
    from fedlark_core.radio.csi import Csi as Csi
    from fedlark_core.radio.csi import Setting as Setting

_HOMES = {
    "Client": "fedlark.client",
    "Csi": "fedlark_core.radio.csi",
    "FedlarkError": "fedlark_core.errors",
    "Job": "fedlark_cloud.job",
    "Outcome": "fedlark_cloud.job",
    "Predictor": "fedlark.predictor",
    "RunResult": "fedlark.run_folder",
    "Setting": "fedlark_core.radio.csi",
    "aggregate": "fedlark_cloud.aggregation",
    "load": "fedlark.run_folder",
    "method": "fedlark_cloud.registry",
    "plan": "fedlark.planning",
    "register_model": "fedlark_core.models.registry",
    "run": "fedlark.api",
    "survey": "fedlark_cloud.survey",
    "sweep": "fedlark.sweeps",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fedlark' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
