"""The vehicles study through the services, where only the agents have the images."""

import pytest

import fedlark
from support.deployment import Deployment, until

SETTINGS = {
    "methods": ["bs-uav-dyni", "lean"],
    "planning.progress": 2,
    "deadline_s": 4,
    "lean.uav_speed_m_s": 15,
}


def test_two_agents_give_the_in_process_result_and_the_pictures(tmp_path):
    with Deployment(tmp_path) as deployment:
        deployment.start_servers()
        deployment.start_edge("a")
        deployment.start_edge("b")
        deployment.wait_for_agents(2)
        run_id = deployment.client.submit("vehicles", settings=SETTINGS).id
        result = deployment.result(run_id)
        page = until(lambda: deployment.client.report(run_id))
    reference = fedlark.run("vehicles", settings={**SETTINGS, "pictures": False})
    for name, expected in reference.methods.items():
        found = result.methods[name]
        assert (found.rounds, found.dropped) == (expected.rounds, {})
        assert found.energy_j == pytest.approx(expected.energy_j, rel=0.01)
        assert found.train_loss == pytest.approx(expected.train_loss, rel=0.01)
        assert found.test_accuracy == pytest.approx(expected.test_accuracy, abs=0.005)
    assert all(title in page for title in ("The road", "Sample digits", "t-SNE view"))
