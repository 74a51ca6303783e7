"""`fedlark up`, `scale`, `status` and `down` against a real Docker engine."""

import json
import os
import subprocess
import sys
import time

import httpx
import pytest

from support import program

PROJECT, PORT = "fedlark-commands-test", 18200
pytestmark = pytest.mark.compose


def fedlark(*arguments, cwd, check=True, **variables):
    clean = {key: value for key, value in os.environ.items() if not key.startswith("FEDLARK_")}
    own = {"COMPOSE_PROJECT_NAME": PROJECT, "FEDLARK_PORT": str(PORT), "FEDLARK_GATEWAY_PORT": str(PORT + 1)}
    command = [sys.executable, "-m", "fedlark", *arguments]
    done = subprocess.run(command, cwd=cwd, env=clean | own | variables, capture_output=True, text=True)
    assert not (check and done.returncode), done.stderr[-3000:]
    return done


def status_with(agents, cwd):
    for _ in range(120):
        status = json.loads(fedlark("status", "--json", cwd=cwd).stdout)
        if status["agents"] == agents and status["nodes"] == (6 if agents else 0):
            return status
        time.sleep(1)
    raise AssertionError(status)


def test_up_scale_status_and_down(tmp_path):
    program("docker")
    data = tmp_path / "my links"
    data.mkdir()
    for node in range(6):
        rows = "".join(f"{row % 17},{int(row % 17 < 4 + node)}\n" for row in range(200))
        (data / f"radio{node}.csv").write_text(f"snr,error\n{rows}")
    try:
        small = {"FEDLARK_RUNS": "frames", "FEDLARK_SET": "methods=local"}
        started = fedlark(
            "up", "--edges", "2", "--data", data.name, "--share", "smote", cwd=tmp_path, **small
        )
        link = started.stdout.split("Dashboard: ")[1].strip()
        with httpx.Client(follow_redirects=True, trust_env=False) as browser:
            assert "New run" in browser.get(link).text
        status = status_with(2, tmp_path)
        assert sorted(one["service"] for one in status["containers"]) == [
            "cloud",
            "edge",
            "edge",
            "optimizer",
            "redis",
        ]

        for edges in (3, 0, 1):
            # Neither the data nor the level is given again, and this shell even asks for another level.
            fedlark("scale", str(edges), cwd=tmp_path, FEDLARK_SHARE="raw")
            status = status_with(edges, tmp_path)
            ids = [one["id"] for one in status["containers"] if one["service"] == "edge"]
            assert len(ids) == edges
            for container in ids:
                level = subprocess.check_output(
                    ["docker", "exec", container, "printenv", "FEDLARK_SHARE"], text=True
                )
                assert level.strip() == "smote"

        followed = fedlark("submit", "--follow", "--set", "methods=fedavg", "--set", "rounds=2", cwd=tmp_path)
        assert "the edges' own data, 6 nodes" in followed.stdout
        edge_line = next(
            line for line in fedlark("status", cwd=tmp_path).stdout.splitlines() if "-edge-" in line
        )
        assert "Up" in edge_line and edge_line.split()[-1] == "6"

        fedlark("down", cwd=tmp_path)
        stopped = fedlark("status", "--json", cwd=tmp_path, check=False)
        assert stopped.returncode == 1 and json.loads(stopped.stdout)["containers"] == []
        assert "fedlark up" in fedlark("scale", "2", cwd=tmp_path, check=False).stderr
        assert volumes()
    finally:
        fedlark("down", "--volumes", cwd=tmp_path)
    assert not volumes()


def volumes():
    label = f"label=com.docker.compose.project={PROJECT}"
    return subprocess.check_output(["docker", "volume", "ls", "--quiet", "--filter", label]).split()
