"""Modules that register models, methods or tasks. Only an operator names them, never a config."""

import sys
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path

from fedlark_core.errors import FedlarkError


def load_plugins(names: Iterable[str]) -> None:
    """Each is the name of an installed module, or the path of a Python file. The built-in ones come first."""
    import fedlark_methods.built_in  # noqa: F401

    for name in names:
        module = name
        if name.endswith(".py"):
            if not Path(name).is_file():
                raise FedlarkError(f"the plugin {name} does not exist")
            if (folder := str(Path(name).resolve().parent)) not in sys.path:
                sys.path.append(folder)
            module = Path(name).stem
        try:
            loaded = import_module(module)
        except ImportError as error:
            raise FedlarkError(f"cannot import the plugin {name}: {error}") from error
        if module != name and not Path(name).samefile(loaded.__file__ or "."):
            raise FedlarkError(f"the plugin {name} has the name of an installed module: rename the file")
