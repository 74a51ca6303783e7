"""Named starting points, each as its differences from the defaults of RunConfig."""

from typing import Any

PRESETS: dict[str, dict[str, Any]] = {
    "frames": {},
}
