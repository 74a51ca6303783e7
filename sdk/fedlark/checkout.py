"""The checkout that holds the Compose file, and the variables that Compose would read there."""

import os
from pathlib import Path

from dotenv import dotenv_values

from fedlark_core.errors import FedlarkError

COMPOSE_FILE = "docker-compose.yml"


def find_checkout() -> Path | None:
    """The one that the user stands in, or else the one that this code runs from."""
    for folder in (Path.cwd(), *Path.cwd().parents, Path(__file__).parents[2]):
        if (folder / COMPOSE_FILE).is_file() and (folder / "cloud" / "fedlark_cloud").is_dir():
            return folder
    return None


def stack_variable(name: str) -> str | None:
    """From the shell, or else from the checkout's `.env`."""
    if name in os.environ or not (folder := find_checkout()):
        return os.environ.get(name)
    try:
        return dotenv_values(folder / ".env", encoding="utf-8-sig").get(name)
    except (OSError, UnicodeError) as error:
        raise FedlarkError(f"cannot read {folder / '.env'} as UTF-8 text: {error}") from None
