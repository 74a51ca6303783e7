"""A real device: its credential, its one command, and its revocation."""

import re
import subprocess
import sys

import httpx
import pytest
from typer.testing import CliRunner

from fedlark.cli import app
from fedlark_core.wire.credentials import Credential
from support import REPOSITORY
from support.deployment import Deployment
from support.tables import frames_table


@pytest.fixture
def deployment(tmp_path, monkeypatch):
    with Deployment(tmp_path) as deployment:
        deployment.start_servers()
        deployment.wait_for_agents(0)
        monkeypatch.setenv("FEDLARK_URL", deployment.url)
        monkeypatch.setenv("FEDLARK_HOME", str(deployment.home.root))
        yield deployment


def credential(*arguments):
    return CliRunner().invoke(app, ["credential", *arguments], catch_exceptions=False).stdout


def test_the_example_trains_a_device_beside_the_clouds_own_agents(deployment):
    deployment.start_edge("pool")
    command = [sys.executable, REPOSITORY / "examples/one_device.py", deployment.gateway]
    done = subprocess.run(command, capture_output=True, text=True, timeout=180, check=True)
    assert float(re.search(r"rooftop: accuracy (\S+)", done.stdout)[1]) > 0.85
    assert "the credential was revoked" in done.stderr


def test_a_revoked_device_leaves_the_run_which_goes_on_without_it(deployment, tmp_path):
    deployment.kill("cloud")
    deployment.revive("cloud", FEDLARK_GRACE_S="0.2")
    deployment.wait_for_agents(0)
    for node in "ab":
        frames_table(200).to_csv(tmp_path / f"{node}.csv", index=False)
        (tmp_path / node).write_text(credential("issue", node))
        options = "--credential", tmp_path / node, "--data", tmp_path / f"{node}.csv"
        deployment.start_edge(node, *options, FEDLARK_HOME=str(tmp_path / f"home-{node}"))
    as_device = dict(Credential.read(tmp_path / "a").metadata)
    assert httpx.get(f"{deployment.url}/v1/runs", headers=as_device).status_code == 401

    run_id = deployment.submit(
        {"methods": ["fedavg"], "rounds": 100, "local_epochs": 1, "faults.min_nodes": 2}
    )
    deployment.wait_for_round(2)
    with deployment.between_rounds():
        credential("revoke", credential("list").split()[0])
    assert deployment.exit_code("a") == 1
    assert [line.split()[1] for line in credential("list").splitlines()] == ["revoked", "valid"]
    outcome = deployment.result(run_id).methods["fedavg"]
    assert (list(outcome.nodes), outcome.dropped) == (["b"], {"a": "no connected agent serves it"})
