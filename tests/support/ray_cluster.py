"""Runs the same study in one process and on a two-node Ray cluster, and prints both results.

Ray looks for cloud metadata servers, so this runs only where the network is loopback alone.
"""

import json
import socket
import sys
from contextlib import closing
from pathlib import Path

import psutil

import fedlark
from fedlark_core.wire.messages import Reading
from fedlark_edge.catalog import Catalog
from fedlark_edge.options import EdgeOptions

if __name__ == "__main__":
    interfaces = psutil.net_if_stats()
    assert [name for _, name in socket.if_nameindex() if interfaces[name].isup] == ["lo"]
    # With this file, Ray knows that it is on no cloud.
    (Path.home() / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")

    import ray
    from ray.cluster_utils import Cluster

    from fedlark.ray_engine import RayFleet, spread

    small = {"num_cpus": 1, "object_store_memory": 100_000_000, "node_ip_address": "127.0.0.1"}
    cluster = Cluster(initialize_head=True, head_node_args={**small, "include_dashboard": False})
    cluster.add_node(**small, num_gpus=1)  # Ray only counts GPUs, so none need exist.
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
    found["gpus"] = {
        device: len(spread([lambda: ray.get_gpu_ids()], device)[0]) for device in ("cpu", "cuda")
    }
    options = EdgeOptions(Path.home() / "state", device="cuda")
    with closing(RayFleet(Catalog(), options, "simulated", ())) as fleet:
        fleet.open(Reading(), None)
        alive = [actor for actor in ray._private.state.actors().values() if actor["State"] != "DEAD"]
        found["actors_on_gpu"] = len(alive)
        found["free_gpus"] = ray.available_resources().get("GPU", 0)
    Path(sys.argv[2]).write_text(json.dumps(found))
    ray.shutdown()
    cluster.shutdown()
