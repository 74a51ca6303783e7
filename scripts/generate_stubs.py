"""Compiles proto/ into the typed stubs in core/. With --check, fails if the committed ones differ."""

import argparse
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PACKAGE = Path("fedlark_core/v1")


def generate(out: Path) -> None:
    programs = Path(sysconfig.get_path("scripts"))
    command = [sys.executable, "-m", "grpc_tools.protoc", f"--proto_path={ROOT / 'proto'}"]
    command += [f"--plugin={programs / f'protoc-gen-{name}'}" for name in ("mypy", "mypy_grpc")]
    command += [f"--{name}_out={out}" for name in ("python", "grpc_python")]
    command += [f"--{name}_out=quiet:{out}" for name in ("mypy", "mypy_grpc")]
    subprocess.run([*command, *sorted((ROOT / "proto" / PACKAGE).glob("*.proto"))], check=True)


def stubs(root: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in (root / PACKAGE).glob("*_pb2*.py*")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    if not parser.parse_args().check:
        generate(ROOT / "core")
        return
    with tempfile.TemporaryDirectory() as fresh:
        generate(Path(fresh))
        drifted = sorted({name for name, _ in stubs(Path(fresh)).items() ^ stubs(ROOT / "core").items()})
    if drifted:
        sys.exit(f"out of date: {', '.join(drifted)}; run python scripts/generate_stubs.py")


if __name__ == "__main__":
    main()
