"""A round on 100 nodes in one process, beside Flower's simulation and pfl.

    python benchmarks/simulation.py FLOWER_VENV PFL_VENV [WORKLOAD ...]

Each peer gets a process a core, which is quicker for it than threads.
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
from workloads import WORKLOADS, W

import fedlark

NODES, PEER_ROUNDS, OUR_ROUNDS = 100, 4, 6
HERE = Path(__file__).resolve().parent
ISOLATED = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
A_PROCESS_A_CORE = ["-m", "torch.distributed.run", "--nproc-per-node=cpu", "--master-addr=127.0.0.1"]


def peer_round_s(peer, venv, workload):
    with TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        quiet = {
            "FLWR_TELEMETRY_ENABLED": "0",
            "FLWR_DISABLE_UPDATE_CHECK": "1",
            "OMP_NUM_THREADS": "1",
            "RAY_USAGE_STATS_ENABLED": "0",
        }
        places = {"HOME": home, "RAY_TMPDIR": home, "PYTHONPATH": str(HERE), "GLOO_SOCKET_IFNAME": "lo"}
        script = [
            Path(venv, "bin/python"),
            *(A_PROCESS_A_CORE if peer == "pfl" else []),
            HERE / "peer_simulators.py",
            peer,
            workload,
            str(NODES),
            str(PEER_ROUNDS),
        ]
        command = [*ISOLATED, "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *script]
        done = subprocess.run(command, env={**os.environ, **quiet, **places}, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return np.median(np.diff(json.loads(done.stdout.splitlines()[-1]))[1 - PEER_ROUNDS :])


def our_round_s(workload):
    """From the start of one round's training to the next, so that planning and checkpoints count."""
    starts_s = []

    def mark(node, setting):
        if node == "0":
            starts_s.append(time.perf_counter())

    if workload is not W:
        fedlark.register_model(workload.name, workload.factory)
    tables = {str(index): workload.node_table(index) for index in range(NODES)}
    fedlark.run(data=tables, settings=workload.settings, rounds=OUR_ROUNDS, on_setting=mark)
    return np.median(np.diff(starts_s)[1:])


if __name__ == "__main__":
    for name in sys.argv[3:] or WORKLOADS:
        flower_s, pfl_s = peer_round_s("flower", sys.argv[1], name), peer_round_s("pfl", sys.argv[2], name)
        ours_s = our_round_s(WORKLOADS[name])
        print(
            f"| a round of {name}, {NODES} nodes, in-process | {ours_s:.3f} s "
            f"| Flower's tuned simulation {flower_s:.2f} s, pfl {pfl_s:.2f} s "
            f"| {flower_s / ours_s:.1f}x, {pfl_s / ours_s:.1f}x |",
            flush=True,
        )
