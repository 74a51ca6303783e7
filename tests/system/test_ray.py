import json
import os
import subprocess
import sys
from tempfile import TemporaryDirectory

import pytest

from support import REPOSITORY, program
from support.engine import SMALL


def test_a_two_node_ray_cluster_gives_the_in_process_results(tmp_path):
    pytest.importorskip("ray", reason="needs the extra `ray`")
    isolated = [program("unshare"), "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if subprocess.run([*isolated, program("ip"), "link", "set", "lo", "up"], capture_output=True).returncode:
        pytest.skip("needs the right to make a network namespace, which keeps Ray off the network")
    settings = {**SMALL, "methods": ["local", "fedavg", "dp-fed"]}
    script = [
        sys.executable,
        REPOSITORY / "tests/support/ray_cluster.py",
        json.dumps(settings),
        tmp_path / "out",
    ]
    with TemporaryDirectory() as short_path:  # Ray's socket paths have a length limit.
        environment = {
            **os.environ,
            "HOME": str(tmp_path),
            "RAY_TMPDIR": short_path,
            "RAY_USAGE_STATS_ENABLED": "0",
        }
        command = [*isolated, "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *script]
        subprocess.run(command, env=environment, check=True, timeout=400)
    found = json.loads((tmp_path / "out").read_text())
    assert found["machines"] == 2
    assert (found["gpus"], found["actors_on_gpu"], found["free_gpus"]) == ({"cpu": 0, "cuda": 1}, 1, 0)
    assert found["ray"]["sweep"] == pytest.approx(found["process"]["sweep"], rel=1e-4)
    for name, expected in found["process"]["methods"].items():
        for figure in ("edge_accuracy", "log_loss", "energy_j", "uplink_bytes", "rounds"):
            assert found["ray"]["methods"][name][figure] == pytest.approx(expected[figure], rel=1e-3)
    assert 3 < found["ray"]["methods"]["dp-fed"]["epsilon"] <= 4
