"""A plugin with its own settings, tasks and node state, on real processes."""

import numpy as np
import pytest

import fedlark
from fedlark_edge.serving.kept import scored_model
from fedlark_edge.state import NodeState
from support import REPOSITORY
from support.deployment import Deployment, until

DITTO = str(REPOSITORY / "examples/ditto.py")
SETTINGS = {
    "methods": ["ditto"],
    "ditto.pull": 0.3,
    "rounds": 40,
    "local_epochs": 1,
    "data.nodes": 4,
    "data.rows": 300,
}


def test_ditto_survives_kills_of_the_cloud_and_of_an_agent(tmp_path):
    reference = fedlark.run(plugins=[DITTO], settings=SETTINGS)
    with Deployment(tmp_path) as deployment:
        deployment.start_servers("--plugin", DITTO)
        for name in ("one", "two"):
            deployment.start_edge(name, "--plugin", DITTO)
        deployment.wait_for_agents(2)
        run_id = deployment.submit(SETTINGS)
        for victim, at_round in (("one", 2), ("cloud", 8)):
            until(lambda at=at_round: deployment.client.run(run_id).round >= at)
            deployment.kill(victim)
            deployment.revive(victim)
        result = deployment.result(run_id)
    assert result.methods["ditto"].dropped == {} and result.config.ditto == {"pull": 0.3}
    assert result.methods["ditto"].energy_j == pytest.approx(reference.methods["ditto"].energy_j, 1e-4)
    for node in result.nodes:
        kept = scored_model(NodeState(deployment.home.edge, "simulated", node).path, "ditto").weights
        np.testing.assert_allclose(kept, reference.predictor(node, "ditto").model.weights, atol=1e-3)
