"""The built-in methods: one module, or small folder, each. Importing this package registers them all."""

import pkgutil
from importlib import import_module

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    import_module(_module.name)
