"""Checks that fedlark can be installed here, and makes the virtual environment unless a fitting one exists.

    python scripts/environment.py FOLDER [--this-python]

It must run on any Python 3, in order to say that this one is too old.
"""

import platform
import subprocess
import sys
from pathlib import Path

OLDEST, NEWEST = (3, 11), (3, 14)
OLDEST_MACOS, OLDEST_GLIBC = (14,), (2, 28)
_ELSE = "Use `docker compose up` instead."


def numbers(version):
    return tuple(int(part) for part in version.split(".")[:2] if part.isdigit())


def obstacle(python, system, machine, macos, glibc):
    """Why torch or fedlark has no build for this platform, if it has none."""
    if system == "Darwin" and machine != "arm64":
        return "torch has no build for Intel Macs, nor for an Intel Python on Apple silicon. " + _ELSE
    if system == "Darwin" and macos < OLDEST_MACOS:
        return "torch needs macOS 14 or newer. " + _ELSE
    if system == "Linux" and machine not in ("x86_64", "aarch64"):
        return "torch needs a 64-bit x86 or Arm Linux, and this one is " + machine + "."
    if system == "Linux" and glibc < OLDEST_GLIBC:
        return "torch needs a Linux with glibc 2.28 or newer, which Alpine is not. " + _ELSE
    if not OLDEST <= python <= NEWEST:
        found = ".".join(map(str, python))
        return "fedlark needs Python 3.11 to 3.14, not " + found + ". Try `make demo PYTHON=python3.12`."
    return None


def own_obstacle():
    libc, libc_version = platform.libc_ver()
    glibc = numbers(libc_version) if libc == "glibc" else ()
    macos = numbers(platform.mac_ver()[0])
    return obstacle(sys.version_info[:2], platform.system(), platform.machine(), macos, glibc)


def fitting_version(folder):
    """Of the environment's Python, if that works, has pip and can take fedlark."""
    try:
        command = [str(folder / "bin/python"), __file__, "--version"]
        version = subprocess.check_output(command, stderr=subprocess.DEVNULL, universal_newlines=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return numbers(version.strip()) if (folder / "bin/pip").exists() else None


def main(target, *options):
    if target != "--version":
        found = fitting_version(Path(target))
        if found and (found == sys.version_info[:2] or "--this-python" not in options):
            return 0
    if own_obstacle():
        return "error: " + own_obstacle()
    if target == "--version":
        print(platform.python_version())
        return 0
    if any(Path(target).glob("*")) and not Path(target, "pyvenv.cfg").exists():
        return "error: " + target + " is not a virtual environment: move it away"
    return subprocess.call([sys.executable, "-m", "venv", "--clear", target])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
