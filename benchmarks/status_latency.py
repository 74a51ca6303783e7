"""How quickly `/v1/status` answers while the cloud trains the teacher.

The cloud, the optimizer, one edge and Redis run as real processes. Needs redis-server on PATH.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import closing
from http.client import HTTPConnection
from tempfile import TemporaryDirectory

import numpy as np
from deployed import Deployment, until

PAUSE_S = 0.01
TARGET_MS = 50
ENDLESS_TEACHER = {
    "methods": ["kd-smote"],
    "data.nodes": 12,
    "teacher": {"max_steps": 10**9, "max_epochs": 10_000, "patience": 10_000},
}


def latencies_ms(port: int, requests: int, activity: str | None) -> list[float]:
    """Each request opens a new connection, as curl or a health check does."""
    found = []
    for _ in range(requests):
        started_s = time.perf_counter()
        with closing(HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("GET", "/v1/status")
            body = connection.getresponse().read()
        found.append(1000 * (time.perf_counter() - started_s))
        run = json.loads(body)["run"]
        assert activity in run["activity"] if activity else run is None, run
        time.sleep(PAUSE_S)
    return found


def command_s(deployment: Deployment) -> float:
    environment = {**os.environ, "FEDLARK_URL": deployment.url, "FEDLARK_HOME": str(deployment.home.root)}
    started_s = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "fedlark", "status"], env=environment, capture_output=True, check=True
    )
    return time.perf_counter() - started_s


def main() -> None:
    with TemporaryDirectory() as folder, Deployment(folder, fresh=True) as deployment:
        deployment.start_servers()
        deployment.start_edge("edge")
        deployment.wait_for_agents(1)
        idle = latencies_ms(deployment.ports["rest"], 300, None)
        deployment.submit(ENDLESS_TEACHER)
        until(lambda: (run := deployment.client.status().run) and "teacher" in run.activity, 300)
        busy = latencies_ms(deployment.ports["rest"], 1500, "teacher")
        status_s = np.median([command_s(deployment) for _ in range(5)])
    print(f"| `fedlark status`, while the teacher trains | {status_s:.2f} s | | under 1 s |")
    print(f"While the teacher trains: median {np.median(busy):.1f} ms, slowest {max(busy):.1f} ms")
    print(
        f"| `/v1/status` while the teacher trains, 99th percentile of {len(busy):,} | "
        f"{np.percentile(busy, 99):.1f} ms | idle: {np.percentile(idle, 99):.1f} ms | target {TARGET_MS} ms |"
    )


if __name__ == "__main__":
    main()
