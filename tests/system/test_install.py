"""The package works once installed, with no checkout in reach."""

import json
import subprocess
import sys

import pytest

from support import REPOSITORY, program


@pytest.mark.long
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_a_clean_environment_runs_the_default_study(tmp_path, origin):
    def call(*command):
        subprocess.run(command, cwd=tmp_path, check=True)

    if origin == "wheel":
        call(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, REPOSITORY)
        [source] = tmp_path.glob("*.whl")
    else:
        program("git")
        source = f"git+{REPOSITORY.as_uri()}"
    call(sys.executable, "-m", "venv", "env")
    call(tmp_path / "env/bin/pip", "install", "--quiet", "--no-compile", "torch==2.13.0", source)
    call(tmp_path / "env/bin/fedlark", "run", "--out", "out")
    result = json.loads((tmp_path / "out/result.json").read_text())
    assert list(result["methods"]) == result["config"]["methods"]
    assert (tmp_path / "out/report.html").stat().st_size > 10_000
