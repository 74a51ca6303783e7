"""Functions that the operator names on the command line: a live CSI source, or the device hook."""

import pkgutil
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fedlark_core.errors import FedlarkError

_FUNCTION_NAME = re.compile(r"[\w.]+:[\w.]+")


def load_function(name: str) -> Callable[..., Any]:
    """`module:function`, also from the current folder. This runs code: never pass it a run's setting."""
    if not _FUNCTION_NAME.fullmatch(name):
        raise FedlarkError(f"{name!r} is not of the form module:function")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        function: object = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise FedlarkError(f"cannot load {name}: {error}") from error
    if not callable(function):
        raise FedlarkError(f"{name} is not a function")
    return function


def channel_option(text: str | None) -> Path | Callable[..., Any] | None:
    """What `--csi` names, for `open_channel`: a path, or else `module:function`."""
    if text is None:
        return None
    return load_function(text) if _FUNCTION_NAME.fullmatch(text) and not Path(text).exists() else Path(text)
