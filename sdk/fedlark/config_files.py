"""A run's settings as users give them: a preset's name, or a TOML file."""

import tomllib
from pathlib import Path
from typing import Any

from fedlark_core.config.presets import PRESETS
from fedlark_core.errors import FedlarkError

MAX_FILE_BYTES = 1 << 20


def read_settings(preset_or_file: str | Path) -> tuple[str, dict[str, Any]]:
    """The preset and the settings on top of it. A file picks its preset with the key `preset`."""
    if isinstance(preset_or_file, str) and preset_or_file in PRESETS:
        return preset_or_file, {}
    path = Path(preset_or_file).expanduser()
    if not path.is_file():
        raise FedlarkError(f"{path} is neither a preset ({', '.join(PRESETS)}) nor a TOML file")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise FedlarkError(f"{path} is above the limit of 1 MiB for settings; data goes after --data")
    try:
        settings = tomllib.loads(path.read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise FedlarkError(f"{path} is not UTF-8 text, which TOML must be; data goes after --data") from None
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise FedlarkError(f"cannot read {path} as TOML: {error}") from None
    data = settings.get("data")
    if isinstance(data, dict) and isinstance(data.get("source"), str):
        beside_file = path.parent / Path(data["source"]).expanduser()
        if beside_file.exists():
            data["source"] = str(beside_file.absolute())
    return str(settings.pop("preset", "frames")), settings
