"""Many small nodes on one machine, beside an earlier release; and listing many runs.

    python benchmarks/scale.py fedavg [NODES [EARLIER_CHECKOUT [ITS_NODES]]]
    python benchmarks/scale.py methods [NODES]
    python benchmarks/scale.py runs [RUNS]

Simulated nodes of 200 rows train for 3 rounds of one epoch. Times include start-up and the report.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

PACKAGES = ("core", "edge", "cloud", "optimizer", "sdk")


def environment_of(checkout):
    """In which Python imports that checkout's fedlark."""
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(str(Path(checkout, each).resolve()) for each in PACKAGES)
    }


def run(nodes, *settings, checkout=None):
    """Wall time a node, and a description."""
    settings = [f"data.nodes={nodes}", "data.rows=200", "rounds=3", "local_epochs=1", *settings]
    env = environment_of(checkout) if checkout else None
    with TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "fedlark", "run", "--out=run", *(f"--set={s}" for s in settings)]
        started_s = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=folder, env=env)
        _, status, usage = os.wait4(process.pid, 0)
        wall_s, cpu_s = time.perf_counter() - started_s, usage.ru_utime + usage.ru_stime
    if status:
        sys.exit(f"failed: {command}")
    said = f"{wall_s:.0f} s ({1e3 * wall_s / nodes:.2f} ms a node; {cpu_s:.0f} s of CPU)"
    return wall_s / nodes, f"{said}, {usage.ru_maxrss * 1024 / 1e9:.2f} GB"


def fedavg(nodes=100_000, checkout=None, its_nodes=10_000):
    ours_s, ours = run(int(nodes), "methods=fedavg")
    against = " | "
    if checkout:
        theirs_s, theirs = run(int(its_nodes), "methods=fedavg", checkout=checkout)
        against = f"{int(its_nodes):,} nodes in {theirs} | {theirs_s / ours_s:.1f}x a node"
    print(f"| FedAvg on {int(nodes):,} nodes | {ours} | {against} |")


def methods(nodes=10_000):
    print(f"| the default five methods on {int(nodes):,} nodes | {run(int(nodes))[1]} | | |")


def runs(count=10_000):
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
    from fedlark_cloud.storage.run_store import RunRecord
    from fedlark_core.config.run import RunConfig
    from support.web import running_cloud

    with TemporaryDirectory() as folder, running_cloud(Path(folder)) as cloud:
        made = [RunRecord(id=str(n), state="finished", config=RunConfig()) for n in range(int(count))]
        stored = {("runs", record.id): record.model_dump_json().encode() for record in made}
        cloud.queue.runs.store.write({**stored, ("meta", "stamp"): b"from elsewhere"})
        times_ms = []
        for _ in range(21):
            started_s = time.perf_counter()
            assert cloud.http.get("/v1/runs?limit=1").json()["total"] == len(made)
            times_ms.append(1e3 * (time.perf_counter() - started_s))
    took = f"{median(times_ms):.1f} ms; {times_ms[0]:.0f} ms for the first after a start"
    print(f"| `GET /v1/runs?limit=1` among {len(made):,} runs | {took} | | |")


if __name__ == "__main__":
    {each.__name__: each for each in (fedavg, methods, runs)}[sys.argv[1]](*sys.argv[2:])
