"""Secure aggregation over real gRPC and Redis, required by one edge, with `kill -9` in mid-run."""

import pytest

import fedlark
from support.deployment import Deployment, assert_same_outcome, until

SETTINGS = {"methods": ["fedavg"], "rounds": 12, "local_epochs": 1, "data": {"nodes": 8, "rows": 300}}


@pytest.mark.parametrize(
    "victims", [["a", "cloud"], pytest.param(["cloud", "b", "redis", "a", "cloud"], marks=pytest.mark.long)]
)
def test_a_secure_run_survives_kills_with_the_plain_result(tmp_path, victims):
    with Deployment(tmp_path) as deployment:
        deployment.start_servers()
        deployment.start_edge("a", "--share", "sums", "--min-group", "4")
        deployment.start_edge("b")
        deployment.wait_for_agents(2)
        run_id = deployment.submit(SETTINGS)
        for number, victim in enumerate(victims, 1):
            deployment.wait_for_round(number)
            until(lambda: (run := deployment.client.run(run_id)).ended_at or "secure sum" in run.activity)
            deployment.kill(victim)
            deployment.revive(victim)
        result, plain = deployment.result(run_id), fedlark.run(settings=SETTINGS)
        assert not any("Traceback" in deployment.log(name) for name in ("cloud", "a", "b"))
    assert result.config.aggregation.secure
    assert {own.min_group for own in result.nodes.values()} == {4, None}
    assert_same_outcome(result, plain, ["fedavg"])
    assert result.methods["fedavg"].log_loss == pytest.approx(plain.methods["fedavg"].log_loss, 1e-4)
