"""Writing files that are never seen half done."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from fedlark_core.errors import FedlarkError


def write_whole(path: Path, pieces: Iterable[bytes]) -> None:
    """The file is either complete or absent, whatever happens."""
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        raise FedlarkError(f"cannot write {path}: {error.strerror}") from None
