"""The built-in methods, one file each. Importing a module registers its method."""

from fedlark_cloud.methods import (
    distillation,
    dp_fed,
    ensemble,
    fedadam,
    fedavg,
    fedprox,
    lean,
    local,
    personal,
    scaffold,
    surrogate,
)

__all__ = [
    "distillation",
    "dp_fed",
    "ensemble",
    "fedadam",
    "fedavg",
    "fedprox",
    "lean",
    "local",
    "personal",
    "scaffold",
    "surrogate",
]
