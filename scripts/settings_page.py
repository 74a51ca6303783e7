"""Writes docs/settings.md from the config classes. A test checks that the two agree."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fedlark.plugins import load_plugins
from fedlark_core.config.build import build_config
from fedlark_core.config.listing import Leaf, leaves
from fedlark_core.config.methods import METHODS, settings_of
from fedlark_core.config.presets import PRESETS

PAGE = Path(__file__).resolve().parents[1] / "docs/settings.md"
HEADING = """# Settings

Every key that `--set`, a TOML file, `fedlark.run` and `POST /v1/runs` accept. The default is that of
`frames`; where another preset differs, its value follows. `scripts/settings_page.py` writes this page.
"""


def settings(preset: str) -> Iterator[Leaf]:
    """The run's own, then each built-in method's."""
    load_plugins(())
    built_in = {
        name: own
        for name, own in METHODS.items()
        if own.settings and own.settings.__module__.startswith(("fedlark_core", "fedlark_methods"))
    }
    config = build_config(preset, {"methods": list(built_in)})
    yield from leaves(build_config(preset))
    for section, name in sorted({own.section: name for name, own in built_in.items()}.items()):
        yield from leaves(settings_of(name, config), f"{section}.")


def shown(value: Any) -> str:
    if value is None:
        return "unset"
    return f"`{value:.6g}`" if isinstance(value, float) else f"`{json.dumps(value)}`"


def render() -> str:
    by_preset = {name: {key: value for key, value, *_ in settings(name)} for name in PRESETS}
    tables: dict[str, list[str]] = {}
    for key, default, meaning, _ in settings("frames"):
        others = [
            f"{name}: {shown(values[key])}" for name, values in by_preset.items() if values[key] != default
        ]
        row = f"| `{key}` | {'; '.join([shown(default), *others])} | {meaning} |"
        tables.setdefault(key.split(".")[0] if "." in key else "Top level", []).append(row)
    header = "| key | default | meaning |\n|---|---|---|\n"
    return HEADING + "".join(
        f"\n## {title}\n\n{header}" + "\n".join(rows) + "\n" for title, rows in tables.items()
    )


if __name__ == "__main__":
    PAGE.write_text(render())
