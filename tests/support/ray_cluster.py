"""Runs the same study in one process and on a two-node Ray cluster, and prints both results.

Ray looks for cloud metadata servers, so this runs only where the network is loopback alone.
"""

import json
import socket
import sys
from pathlib import Path

import psutil

import fedlark

if __name__ == "__main__":
    interfaces = psutil.net_if_stats()
    assert [name for _, name in socket.if_nameindex() if interfaces[name].isup] == ["lo"]
    # With this file, Ray knows that it is on no cloud.
    (Path.home() / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")

    import ray
    from ray.cluster_utils import Cluster

    small = {"num_cpus": 1, "object_store_memory": 100_000_000, "node_ip_address": "127.0.0.1"}
    cluster = Cluster(initialize_head=True, head_node_args={**small, "include_dashboard": False})
    cluster.add_node(**small)
    ray.init(address=cluster.address, _node_ip_address="127.0.0.1")
    settings, found = json.loads(sys.argv[1]), {}
    for engine in ("process", "ray"):
        result = fedlark.run(seed=3, settings=settings, engine=engine)
        found[engine] = {
            "methods": result.model_dump()["methods"],
            "sweep": fedlark.sweep(seeds=2, settings=settings, methods=["fedavg"], engine=engine)
            .runs["log_loss"]
            .tolist(),
        }
    found["machines"] = len({actor["Address"]["NodeID"] for actor in ray._private.state.actors().values()})
    Path(sys.argv[2]).write_text(json.dumps(found))
    ray.shutdown()
    cluster.shutdown()
