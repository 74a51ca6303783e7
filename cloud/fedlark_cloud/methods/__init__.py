"""The built-in methods, one file each. Importing a module registers its method."""

from fedlark_cloud.methods import fedadam, fedavg, fedprox, local, scaffold, surrogate

__all__ = ["fedadam", "fedavg", "fedprox", "local", "scaffold", "surrogate"]
