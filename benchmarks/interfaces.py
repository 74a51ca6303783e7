"""The same work through each interface, on small and large generated inputs, to find the worst gap.

    python benchmarks/interfaces.py runs [FEATURE ...] | predictions

Deployed runs are submitted by REST, and reach one agent by gRPC; they need redis-server on PATH.
They end with each node fitting the model that it will serve, which in-process only `personal` does.
The command's times include starting Python. The others are of processes that have already run once.
"""

import json
import sys
import time
import timeit
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
from commands import measure
from deployed import Deployment
from scipy.signal import lfilter

import fedlark
from fedlark_edge.serving.server import serving

SIZES = {"small": (4, 500), "large": (60, 6000)}
"""Nodes, and the rows of each."""
FEW_ROUNDS = {"rounds": 10, "local_steps": 20}
FORECAST = {"data.task": "regression", "data.label": "kbps", "data.horizon": 3, "data.history": 12}
FEATURES = {
    "fedavg": ("logs", {"methods": ["fedavg"], **FEW_ROUNDS}),
    "secure": ("logs", {"methods": ["fedavg"], "aggregation.secure": True, **FEW_ROUNDS}),
    "dp-fed": ("logs", {"methods": ["dp-fed"], **FEW_ROUNDS}),
    "fedbuff": ("logs", {"methods": ["fedbuff"], **FEW_ROUNDS}),
    "lean": ("logs", {"methods": ["lean"]}),
    "personal": ("logs", {"methods": ["personal"]}),
    "forecast": ("logs", {"methods": ["personal"], **FORECAST}),
    "arrays": ("bursts", {"methods": ["fedavg"], **FEW_ROUNDS}),
    "link": ("logs", {"methods": ["link"]}),
}
MANY_ROWS = 200_000


def log(node, rows):
    generator = np.random.default_rng(node)
    drift = lfilter([0.3], [1, -0.95], generator.standard_normal((12, rows)))
    snr_db = 10 + 5 * drift[0]
    mcs = np.clip(snr_db + generator.normal(2, 3, rows), 0, 28).astype(int)
    table = pd.DataFrame({f"counter{n}": drift[n].round(3) for n in range(1, 12)})
    return table.assign(
        timestamp=pd.date_range("2026-01-01", periods=rows, freq="s").astype(str),
        band=generator.choice(["n28", "n41", "n78"], rows),
        snr_db=snr_db.round(1),
        mcs=mcs,
        kbps=(900 * np.exp(drift[0] / 2 + drift[1] / 4)).round(),
        error=(mcs - 6 > snr_db + generator.normal(0, 2, rows)).astype(int),
    )


def bursts(node, rows):
    generator = np.random.default_rng(node)
    error = generator.integers(2, size=rows)
    iq = generator.standard_normal((rows, 32, 2), np.float32).view(np.complex64)[..., 0]
    return {"iq": iq * (1 + error[:, None].astype(np.float32)), "error": error}


def write(folder, nodes, rows):
    for kind in ("logs", "bursts"):
        (folder / kind).mkdir(parents=True)
    for node in range(nodes):
        log(node, rows).to_csv(folder / f"logs/{node}.csv", index=False)
        np.savez(folder / f"bursts/{node}.npz", **bursts(node, rows))


def wall_s(call, *arguments, **options):
    started_s = time.perf_counter()
    call(*arguments, **options)
    return time.perf_counter() - started_s


def deployed_s(data, settings):
    """The operator says how the agent's data are read."""
    reading = [f"--set={key}={json.dumps(value)}" for key, value in settings.items() if key in FORECAST]
    with TemporaryDirectory() as folder, Deployment(folder, fresh=True) as deployment:
        deployment.start_servers()
        deployment.start_edge("edge", "--data", data, *reading)
        deployment.wait_for_agents(1)
        deployment.result(deployment.submit({"methods": ["fedavg"], "rounds": 1, "local_steps": 1}))
        return wall_s(lambda: deployment.result(deployment.submit(settings), timeout_s=900))


def runs(scratch, *features):
    print("| feature | size | Python | command | REST and gRPC |\n|---|---|---|---|---|")
    fedlark.run(methods=["fedavg"], rounds=1)
    for size, shape in SIZES.items():
        write(scratch / size, *shape)
        for feature in features or FEATURES:
            kind, settings = FEATURES[feature]
            data, out = scratch / size / kind, scratch / size / feature
            options = [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
            times_s = (
                wall_s(fedlark.run, data=data, settings=settings),
                measure("run", "--data", data, "--out", out, *options)[0],
                deployed_s(data, settings),
            )
            print(f"| {feature} | {size} | {' | '.join(f'{each:.1f} s' for each in times_s)} |", flush=True)


def call_us(call, *arguments):
    return 1e6 * median(timeit.repeat(lambda: call(*arguments), number=1, repeat=500))


def post(connection, route, body):
    connection.request("POST", route, json.dumps(body).encode())
    answer = connection.getresponse()
    assert answer.status == 200, answer.read()
    answer.read()


def predictions(scratch):
    write(scratch, *SIZES["small"])
    table, arrays = log(99, MANY_ROWS), bursts(99, MANY_ROWS)
    table.to_csv(scratch / "many.csv", index=False)
    np.savez(scratch / "many.npz", **arrays)
    latest, burst = table[:12].to_dict("records"), arrays["iq"][0]
    cases = {
        "personal": (latest[0], {"row": latest[0]}, True, table, "many.csv"),
        "forecast": (latest, {"rows": latest}, 900.0, table, "many.csv"),
        "arrays": (
            *(burst, {"row": {"iq": burst[:, None].view(np.float32).tolist()}}),
            *(True, arrays["iq"], "many.npz"),
        ),
    }
    print(
        "| model | `predict` | `/predict` | `observe` | `/observe` "
        f"| {MANY_ROWS:,} rows in Python | by `fedlark predict` |\n{'|---' * 7}|"
    )
    for feature, (one, body, outcome, many, file) in cases.items():
        (kind, settings), out = FEATURES[feature], scratch / feature
        fedlark.run(data=scratch / kind, settings=settings | {"methods": ["personal"]}, out=out)
        predictor = fedlark.Predictor.load(out / "state", node="0", memory=scratch / f"{feature}.memory")
        bulk_s = wall_s(predictor.predict, many), measure("predict", out, scratch / file, "--node", "0")[0]
        with serving("0", out / "state") as url:
            connection, body = HTTPConnection(urlsplit(url).netloc), body | {"node": "0"}
            times_us = (
                call_us(predictor.predict, one),
                call_us(post, connection, "/predict", body),
                call_us(predictor.observe, one, outcome),
                call_us(post, connection, "/observe", body | {"outcome": outcome}),
            )
            connection.close()
        predictor.save()
        cells = [*(f"{each:,.0f} µs" for each in times_us), *(f"{each:.2f} s" for each in bulk_s)]
        print(f"| {feature} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        {"runs": runs, "predictions": predictions}[sys.argv[1]](Path(folder), *sys.argv[2:])
