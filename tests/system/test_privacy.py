"""What a cloud can get from real edge processes, over real gRPC."""

import pytest

from fedlark_edge.state import NodeState
from support.deployment import Deployment, until
from support.tables import frames_table

QUICK = {"methods": ["dp-fed"], "rounds": 3, "local_epochs": 1, "model.hidden": [4]}


@pytest.fixture
def deployment(tmp_path):
    frames_table(600).assign(imsi=lambda frame: 310150000 + frame.index % 3).to_csv(
        tmp_path / "radio.csv", index=False
    )
    with Deployment(tmp_path) as deployment:
        deployment.start_servers("--grace-s", "20")
        yield deployment


def start_edge(deployment, *options, data="radio.csv"):
    if "edge" in deployment.processes:
        deployment.kill("edge")
        deployment.wait_for_agents(0)
    deployment.start_edge(
        "edge", "--data", data.replace("radio.csv", str(deployment.folder / "radio.csv")), *options
    )
    deployment.wait_for_agents(1)


def failure(deployment, settings):
    run_id = deployment.submit({**QUICK, **settings})
    record = until(lambda: (found := deployment.client.run(run_id)).ended_at and found)
    assert record.state == "failed"
    return record.error


def test_only_the_operator_says_how_its_data_are_read(deployment):
    start_edge(
        deployment, "--share", "private", "--set", 'data.ignore=["t","imsi"]', "--set", "data.train_share=0.5"
    )
    for hostile in (
        {"data.node": "imsi"},
        {"data.partition": "label-skew", "data.nodes": 2, "data.classes_per_node": 1},
        {"data.label": "imsi", "data.error_value": "310150001"},
        {"data.train_share": 0.01},
    ):
        assert "a run cannot change how an edge reads" in failure(deployment, hostile)
    assert "not among the features" in failure(deployment, {"data.features": ["imsi"]})
    result = deployment.result(deployment.submit({**QUICK, "data.features": ["snr_db"]}))
    assert (list(result.nodes), result.nodes["radio"].train_rows) == (["radio"], 300)
    assert result.config.data.train_share == 0.5
    assert (result.methods["dp-fed"].epsilon_covers, result.methods["dp-fed"].noisy_scores) == (
        "all sent",
        True,
    )
    [node] = deployment.client.nodes(result.run_id)
    assert node.noisy and node.epsilon_covers == {"dp-fed": "all sent"}


def test_a_budget_is_refused_before_it_is_spent_and_follows_the_rows_under_any_name(deployment):
    ledger = NodeState(deployment.home.edge, "own", "radio")
    start_edge(deployment, "--share", "private")
    deployment.result(deployment.submit({**QUICK, "privacy.epsilon": 3}))
    spent = ledger.epsilon()
    assert 2.9 < spent <= 3
    refusal = failure(deployment, {"privacy.epsilon": 8})
    assert ledger.epsilon() == spent
    left = float(refusal.rpartition("an epsilon of ")[2])
    assert (
        deployment.result(deployment.submit({**QUICK, "privacy.epsilon": left})).methods["dp-fed"].rounds == 3
    )
    assert 7.7 < ledger.epsilon() <= 8

    start_edge(deployment, "--share", "private", "--set", "data.partition=iid", "--set", "data.nodes=2")
    assert "past the cap of 8" in failure(deployment, {})
    start_edge(deployment, "--share", "private", data="other=radio.csv")
    assert "past the cap of 8" in failure(deployment, {"data.source": "other"})


def test_a_later_run_never_repeats_a_release_which_would_show_that_no_row_had_changed(deployment):
    start_edge(deployment, "--share", "private", "--epsilon-cap", "50")
    ledger, models, costs = NodeState(deployment.home.edge, "own", "radio"), [], []
    for _ in range(2):
        run_id = deployment.result(deployment.submit(QUICK)).run_id
        costs.append(ledger.spent(f"{run_id}/survey/").rdp[0])
        models.append(deployment.client.model(run_id))
    assert min(costs) > 0
    assert models[0] != models[1]


def test_a_log_that_grows_during_a_run_is_scored_as_it_was_at_the_start(deployment):
    settings = {**QUICK, "methods": ["fedavg"], "rounds": 30}
    start_edge(deployment)
    undisturbed = deployment.result(deployment.submit(settings))
    run_id = deployment.submit(settings)
    until(lambda: deployment.client.run(run_id).round >= 1)
    with deployment.between_rounds():
        assert not deployment.client.run(run_id).ended_at
        frames_table(900, seed=1).assign(imsi=1).to_csv(deployment.folder / "radio.csv", index=False)
        start_edge(deployment)
    result = deployment.result(run_id)
    assert (result.nodes, result.methods["fedavg"].nodes) == (
        undisturbed.nodes,
        undisturbed.methods["fedavg"].nodes,
    )


def test_a_device_that_cannot_read_its_data_is_named_in_the_result(deployment):
    start_edge(deployment)
    (deployment.folder / "car.csv").write_bytes(b"\xff\xfe")
    credential = until(lambda: deployment.client.add_device(["car"])).credential
    deployment.start_edge("car", "--data", deployment.folder / "car.csv", FEDLARK_CREDENTIAL=credential)
    deployment.wait_for_agents(2)
    result = deployment.result(deployment.submit({**QUICK, "methods": ["fedavg"]}))
    assert (list(result.nodes), list(result.skipped)) == (["radio"], ["car"])
