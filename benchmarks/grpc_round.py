"""A round of workload W on 10 nodes over gRPC, beside Flower's `start_server`, its fastest runtime.

    python benchmarks/grpc_round.py FLOWER_VENV

Ours has TLS, planning by the optimizer service and a durable checkpoint in Redis in every round; Flower has
none of them. Memory is the PSS of all of a side's processes, servers included.
"""

import os
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from deployed import Deployment, free_port, per_round, rounds_done
from workloads import W

NODES, DURATION_S = 10, 6
SPLIT = [f"--set=data.{key}={value}" for key, value in W.settings["data"].items()]
FLOWER_SCRIPT = Path(__file__).with_name("flower_round.py")
os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def measure(deployment, count_rounds):
    processes = [deployment.process(name) for name in deployment.processes]
    wall_s, cpu_s = per_round(count_rounds, processes, DURATION_S)
    return wall_s, cpu_s, sum(process.memory_full_info().pss for process in processes) / 2**20


def flower(venv):
    with TemporaryDirectory() as folder, Deployment(folder) as deployment:
        port, progress = free_port(), Path(folder, "progress")
        progress.touch()
        script = [Path(venv, "bin/python"), FLOWER_SCRIPT, f"127.0.0.1:{port}"]
        quiet = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1", "FLWR_HOME": folder}
        deployment.start("server", [*script, "server", NODES, progress], is_fedlark=False, **quiet)
        while deployment.processes["server"].poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.1)
        for index in range(NODES):
            deployment.start(f"client{index}", [*script, "client", index], is_fedlark=False, **quiet)
        return measure(deployment, lambda: progress.stat().st_size)


def ours(agents):
    with TemporaryDirectory() as folder, Deployment(folder, fresh=True) as deployment:
        deployment.start_servers()
        for agent in range(agents):
            data = Path(folder, f"data{agent}")
            data.mkdir()
            for index in range(agent, NODES, agents):
                W.node_table(index).to_csv(data / f"{index}.csv", index=False)
            deployment.start_edge(f"agent{agent}", "--data", data, *SPLIT)
        deployment.wait_for_agents(agents, timeout_s=600)
        run_id = deployment.submit(W.settings | {"rounds": 1000, "faults.min_nodes": NODES})
        figures = measure(deployment, lambda: rounds_done(deployment))
        assert all(
            len(record.plan.f) == NODES and not record.dropped for record in deployment.client.rounds(run_id)
        )
        return figures


def shown(wall_s, cpu_s, memory_mib):
    return f"{1000 * wall_s:.0f} ms ({1000 * cpu_s:.0f} ms of CPU), {memory_mib:,.0f} MiB"


if __name__ == "__main__":
    peer = flower(sys.argv[1])
    for agents, work in ((NODES, "10 agents of one node"), (2, "10 nodes on 2 agents")):
        figures = ours(agents)
        print(
            f"| a round of W over gRPC, {work} | {shown(*figures)} | Flower's start_server {shown(*peer)} "
            f"| {peer[0] / figures[0]:.1f}x, in {figures[2] / peer[2]:.2f} of the memory |",
            flush=True,
        )
