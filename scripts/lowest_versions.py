"""Prints the lowest version of each dependency that pyproject.toml allows, for `make test-lowest`."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
for requirement in project["dependencies"]:
    name, lowest = re.match(r"([\w-]+)>=([\d.]+)", requirement).groups()
    # Another torch is several GB with its CUDA, so it stays as locked.
    print("torch==2.13.0" if name == "torch" else f"{name}=={lowest}")
