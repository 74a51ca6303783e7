"""Data that Compose has mounted at a fixed place, under the name that it has on the host."""

import re
import tempfile
from pathlib import Path


def under_host_name(mount: Path, host_path: str) -> Path:
    """A link to the mount. A file's name gives its format and its node, and the host may be Windows."""
    name = re.split(r"[/\\]", host_path.rstrip("/\\"))[-1]
    if name in ("", ".", "..", "~"):
        return mount
    link = Path(tempfile.mkdtemp(prefix="data-"), name)
    link.symlink_to(mount)
    return link
