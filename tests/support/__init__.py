"""Helpers that tests share."""

import shutil
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]


def shared(relative):
    """A path under ../shared, which holds other people's measured data; skips the test without it."""
    path = REPOSITORY.parent / "shared" / relative
    if not path.exists():
        pytest.skip(f"needs ../shared/{relative}, which is not part of this repository")
    return path


def program(name):
    """The path of an installed program; skips the test without it."""
    return shutil.which(name) or pytest.skip(f"needs the program {name} on PATH")
