import re

import httpx
import numpy as np

import fedlark
from support.deployment import Deployment, until
from support.tables import frames_table


def test_a_deployed_agent_serves_the_model_that_is_in_its_state_folder(tmp_path):
    table = frames_table(200)
    table.to_csv(tmp_path / "car7.csv", index=False)
    state, test = tmp_path / "state", table[100:]
    with Deployment(tmp_path) as deployment:
        deployment.start_servers()
        deployment.start_edge(
            "edge", "--data", tmp_path / "car7.csv", "--state", state, "--serve-predictions", 0
        )
        deployment.wait_for_agents(1)
        result = deployment.result(deployment.submit({"methods": ["local"]}))
        url = until(lambda: re.search(r"predicting at (http://127\.0\.0\.1:\d+)", deployment.log("edge")))[1]
        with httpx.Client(base_url=url, trust_env=False) as client:
            answers = [client.post("/predict", json={"row": row}).json() for row in test.to_dict("records")]
    served = np.array([answer["error_probability"] for answer in answers])
    assert np.mean((served > 0.5) == test["error"]) >= result.methods["local"].nodes["car7"].accuracy
    np.testing.assert_allclose(served, fedlark.Predictor.load(state).predict(test), atol=1e-5)
