"""A round of workload W on 100 nodes in one process, beside Flower's simulation and pfl.

    python benchmarks/simulation.py FLOWER_VENV PFL_VENV

It needs root: Flower runs on Ray, which is kept in a network namespace that has only loopback.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import workload_w as w

import fedlark

NODES, PEER_ROUNDS, OUR_ROUNDS = 100, 6, 20
HERE = Path(__file__).resolve().parent
ISOLATED = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]


def peer_round_s(peer, venv):
    with TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        quiet = {
            "FLWR_TELEMETRY_ENABLED": "0",
            "FLWR_DISABLE_UPDATE_CHECK": "1",
            "RAY_USAGE_STATS_ENABLED": "0",
        }
        places = {"HOME": home, "RAY_TMPDIR": home, "PYTHONPATH": str(HERE)}
        script = [Path(venv, "bin/python"), HERE / "peer_simulators.py", peer, str(NODES), str(PEER_ROUNDS)]
        command = [*ISOLATED, "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *script]
        done = subprocess.run(command, env={**os.environ, **quiet, **places}, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return np.median(np.diff(json.loads(done.stdout.splitlines()[-1]))[1:])


def our_round_s():
    """From the start of one round's training to the next, so that planning and checkpoints count."""
    starts_s = []

    def mark(node, setting):
        if node == "0":
            starts_s.append(time.perf_counter())

    tables = {str(index): w.node_table(index) for index in range(NODES)}
    fedlark.run(data=tables, settings=w.SETTINGS, rounds=OUR_ROUNDS, on_setting=mark)
    return np.median(np.diff(starts_s)[1:])


if __name__ == "__main__":
    flower_s, pfl_s, ours_s = (
        peer_round_s("flower", sys.argv[1]),
        peer_round_s("pfl", sys.argv[2]),
        our_round_s(),
    )
    print(
        f"| a round of W, {NODES} nodes, in-process | {ours_s:.3f} s "
        f"| Flower's tuned simulation {flower_s:.2f} s, pfl {pfl_s:.2f} s "
        f"| {min(flower_s, pfl_s) / ours_s:.1f}x |"
    )
