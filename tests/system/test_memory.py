import pytest
import redis

from fedlark_cloud.storage.run_store import bucket
from support.deployment import Deployment

SERVICES = ["cloud", "optimizer", "a", "b"]


@pytest.mark.long
def test_memory_stays_flat_over_2000_rounds_and_redis_grows_only_by_their_records(tmp_path):
    settings = {"methods": ["fedavg"], "rounds": 2400, "local_epochs": 1, "data.nodes": 6, "data.rows": 500}
    with Deployment(tmp_path) as deployment:
        deployment.start_servers()
        deployment.start_edge("a")
        deployment.start_edge("b")
        run_id = deployment.submit(settings)
        store = redis.Redis.from_url(deployment.redis_url, password=deployment.password)

        def measure(round_number):
            deployment.wait_for_round(round_number, timeout_s=900)
            stored = {key.decode(): store.memory_usage(key, samples=0) for key in store.scan_iter()}
            records = stored.pop(f"fedlark:{bucket(run_id, 'rounds')}")
            resident = {name: deployment.process(name).memory_info().rss for name in SERVICES}
            return resident, sum(stored.values()), records

        (resident, rest, records), (resident_after, rest_after, records_after) = measure(200), measure(2200)
    growth_mib = {name: (resident_after[name] - resident[name]) / 2**20 for name in SERVICES}
    print(f"growth in MiB: {growth_mib}; Redis, bytes a round: {(records_after - records) / 2000:.0f}")
    assert max(growth_mib.values()) < 5
    assert abs(rest_after - rest) < 2000
