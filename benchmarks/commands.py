"""Wall time and peak memory of whole commands, as users type them.

python benchmarks/commands.py start-up | features | colosseum PATH | paper-scale
python benchmarks/commands.py beside PATH EARLIER_CHECKOUT
"""

import json
import os
import subprocess
import sys
import time
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scale import environment_of
from workloads import W

FEDLARK = [sys.executable, "-m", "fedlark"]
TESTS = Path(__file__).resolve().parents[1] / "tests"


def measure(*arguments, env=None):
    started_s = time.perf_counter()
    process = subprocess.Popen([*FEDLARK, *map(str, arguments)], stdout=subprocess.DEVNULL, env=env)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: fedlark {arguments}")
    return time.perf_counter() - started_s, usage.ru_maxrss / 1e6


def row(work, target, *arguments):
    wall_s, peak_gb = measure(*arguments)
    print(f"| {work} | {wall_s:.1f} s, {peak_gb:.2f} GB | | {target} |", flush=True)


def run(work, target, scratch, *arguments, **settings):
    out = scratch / f"run{len(list(scratch.iterdir()))}"
    options = [f"--set={key.replace('__', '.')}={json.dumps(value)}" for key, value in settings.items()]
    row(work, target, "run", *arguments, *options, "--out", out)
    return out


def start_up(scratch):
    [cases] = TESTS.rglob("optimizer*cases.json")
    instance = next(
        case["input"] for case in json.loads(cases.read_text())["cases"] if case["input"]["K"] == 10
    )
    (scratch / "instance.json").write_text(json.dumps(instance))
    for name, arguments in (("--help", []), ("plan", [scratch / "instance.json"])):
        wall_s = np.median([measure(name, *arguments)[0] for _ in range(5)])
        print(f"| `fedlark {name}` | {wall_s:.2f} s | | under 1 s |")


def features(scratch):
    default = run("`fedlark run`, on the simulator", "", scratch)
    run("`fedlark run vehicles`", "under 90 s", scratch, "vehicles")
    cnn = {"model__name": "cnn", "data__nodes": 10, "local_epochs": 1, "rounds": 10, "methods": ["fedavg"]}
    run("the CNN on 5,000 digits, 10 nodes, 10 rounds", "", scratch, "--data", "mnist", **cnn)
    (scratch / "uneven").mkdir()
    for index, rows in enumerate(np.geomspace(50, 5000, 100).astype(int)):
        W.node_table(index)[:rows].to_csv(scratch / f"uneven/{index}.csv", index=False)
    run("the default study on 100 nodes of 50 to 5,000 rows", "", scratch, "--data", scratch / "uneven")
    row("`fedlark data check`, the same nodes", "", "data", "check", scratch / "uneven")
    row("`fedlark report`", "", "report", default)


def colosseum(scratch, path):
    run("`fedlark run` on Colosseum", "under 120 s and 1.5 GB", scratch, "--data", path)
    run("`fedlark run paper` on Colosseum", "under 360 s", scratch, "paper", "--data", path)


def beside(scratch, path, checkout):
    """The default run and an earlier release's, in turns, as medians of three seeds."""
    sides, runs = {"now": None, "earlier": environment_of(checkout)}, {"now": [], "earlier": []}
    for seed, (side, env) in product(range(3), sides.items()):
        out = scratch / f"{side}{seed}"
        wall_s, _ = measure("run", "--data", path, "--seed", seed, "--out", out, env=env)
        methods = json.loads((out / "result.json").read_text())["methods"]
        runs[side].append([wall_s, *(100 * method["edge_accuracy"] for method in methods.values())])
    now_s, earlier_s = (np.median(runs[side], axis=0)[0] for side in sides)
    print(f"| the default run | {now_s:.1f} s | {earlier_s:.1f} s | {earlier_s / now_s:.2f}x |")
    for side in sides:
        print(side, dict(zip(methods, np.mean(runs[side], axis=0)[1:].round(2).tolist(), strict=True)))


def paper_scale(scratch):
    # In a process of its own, as a child's peak memory starts from its parent's.
    writer = "import pathlib, sys, support.sc2 as s; s.write_sc2(pathlib.Path(sys.argv[1]), rows=24_510)"
    subprocess.run([sys.executable, "-c", writer, scratch / "sc2.pickle"], cwd=TESTS, check=True)
    caps = {"local_epochs": 5, "alone__max_epochs": 5, "teacher__max_epochs": 5}
    work = "`paper` on 408 generated nodes, 10 million rows, 5 epochs at most"
    run(work, "", scratch, "paper", "--data", scratch / "sc2.pickle", **caps)


if __name__ == "__main__":
    groups = {group.__name__: group for group in (start_up, features, colosseum, beside, paper_scale)}
    with TemporaryDirectory() as folder:
        groups[sys.argv[1].replace("-", "_")](Path(folder), *sys.argv[2:])
