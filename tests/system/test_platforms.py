"""Starting on machines unlike this one."""

import runpy
import shutil
import subprocess
import sys
import tomllib

import pytest
import yaml
from packaging.requirements import Requirement

from support import REPOSITORY, program
from support.deployment import Deployment, until
from support.tables import frames_table

SCRIPT = REPOSITORY / "scripts/environment.py"
PROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
LINUX, MAC = ("Linux", "x86_64", (), (2, 36)), ("Darwin", "arm64", (15, 1), ())


@pytest.mark.parametrize(
    ("python", "platform", "cause"),
    [
        ((3, 11), LINUX, None),
        ((3, 14), MAC, None),
        ((3, 10), LINUX, "3.11 to 3.14, not 3.10"),
        ((3, 15), MAC, "3.11 to 3.14, not 3.15"),
        ((3, 12), ("Darwin", "x86_64", (15, 1), ()), "Intel"),
        ((3, 12), ("Darwin", "arm64", (13, 6), ()), "macOS 14"),
        ((3, 12), ("Linux", "armv7l", (), (2, 36)), "64-bit"),
        ((3, 12), ("Linux", "x86_64", (), ()), "glibc"),
    ],
)
def test_an_unfit_platform_is_named(python, platform, cause):
    found = runpy.run_path(str(SCRIPT))["obstacle"](python, *platform)
    assert cause in found if cause else found is None
    is_allowed = ".".join(map(str, python)) in Requirement(f"python{PROJECT['requires-python']}").specifier
    assert is_allowed == ("3.11 to" not in (cause or ""))


def test_make_checks_first_and_replaces_only_an_unfit_environment(tmp_path):
    (tmp_path / "scripts").mkdir()
    shutil.copy(SCRIPT, tmp_path / "scripts")
    for name in ("Makefile", "pyproject.toml", "requirements.lock"):
        shutil.copy(REPOSITORY / name, tmp_path)
    old = tmp_path / "python3.10"
    old.write_text(
        f"#!{sys.executable}\nimport runpy, sys\nsys.version_info = (3, 10)\ndel sys.argv[0]\n"
        "runpy.run_path(sys.argv[0], run_name='__main__')\n"
    )
    old.chmod(0o755)

    def make(target, python):
        command = [program("make"), target, f"PYTHON={python}"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    refused = make("demo", old)
    assert refused.returncode and "not 3.10" in refused.stderr and not (tmp_path / ".venv").exists()

    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / ".venv/bin/python").symlink_to(old)
    for name in ("pyvenv.cfg", "bin/pip", ".installed"):
        (tmp_path / ".venv" / name).touch()
    assert make(".venv/pyvenv.cfg", sys.executable).returncode == 0
    assert not (tmp_path / ".venv/.installed").exists()
    (tmp_path / ".venv/.installed").touch()
    assert "pip install" not in make(".venv/.installed", sys.executable).stdout


def test_the_edge_imports_without_what_windows_lacks():
    script = """
import importlib, pkgutil, socket, socketserver
del socket.AF_UNIX
for name in [name for name in dir(socketserver) if "Unix" in name or "Forking" in name]:
    delattr(socketserver, name)
import fedlark.cli, fedlark_edge
for module in pkgutil.walk_packages(fedlark_edge.__path__, "fedlark_edge."):
    importlib.import_module(module.name)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_every_dependency_has_a_lower_bound_that_the_lock_meets():
    lowest = subprocess.check_output([sys.executable, REPOSITORY / "scripts/lowest_versions.py"], text=True)
    assert len(lowest.split()) == len(PROJECT["dependencies"])
    lock = (REPOSITORY / "requirements.lock").read_text().lower().replace("_", "-")
    locked = dict(line.split("==") for line in lock.split())
    assert [
        text
        for text in PROJECT["dependencies"]
        if locked[(need := Requirement(text)).name] not in need.specifier
    ] == []


def test_an_edge_that_cannot_write_its_state_exits_and_is_never_ready(tmp_path):
    with Deployment(tmp_path) as deployment:
        (tmp_path / "ready").touch()
        (tmp_path / "file").touch()  # Root may write in any folder, but not in a file.
        deployment.start_edge("edge", "--state", tmp_path / "file/state", "--ready-file", tmp_path / "ready")
        assert deployment.exit_code("edge") == 1
        assert "cannot write to the state folder" in deployment.log("edge")
    assert not (tmp_path / "ready").exists()


def test_a_mounted_file_takes_its_format_and_node_from_a_windows_path(tmp_path):
    frames_table(300).to_csv(tmp_path / "mounted", index=False, compression="gzip")
    with Deployment(tmp_path) as deployment:
        deployment.start_servers(FEDLARK_PUBLIC_GATEWAY_PORT="443")
        mounted = {
            "FEDLARK_DATA": r"C:\Users\me\..\logs\car 7.csv.gz",
            "FEDLARK_DATA_MOUNT": f"{tmp_path}/mounted",
        }
        deployment.start_edge("edge", TMPDIR=str(tmp_path), **mounted)
        assert list(deployment.result(deployment.submit({"methods": ["fedavg"], "rounds": 1})).nodes) == [
            "car 7"
        ]
        assert until(lambda: deployment.client.add_device("car-8")).gateway_port == 443


def test_grafana_fetches_nothing_at_its_start():
    """The keys are those of pkg/setting in Grafana's source."""
    compose = yaml.safe_load((REPOSITORY / "docker-compose.yml").read_text())
    variables = compose["services"]["grafana"]["environment"]
    assert variables["GF_PLUGINS_PREINSTALL_DISABLED"] == "true"
    assert variables["GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED"] == "true"
    assert variables["GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES"] == "false"
