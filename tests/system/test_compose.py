"""The committed Dockerfile and docker-compose.yml, on whichever engine `docker` reaches."""

import os
import re
import secrets
import subprocess

import httpx
import pytest

import fedlark
from support import REPOSITORY, program
from support.deployment import assert_same_outcome, free_port, until
from support.tables import frames_table

pytestmark = pytest.mark.compose
COLOSSEUM = REPOSITORY.parent / "shared/data/colosseum"


class Stack:
    """A project of its own on free ports, so that a user's stack is left alone."""

    def __init__(self):
        self.url = f"http://127.0.0.1:{free_port()}"
        self.variables = {key: value for key, value in os.environ.items() if not key.startswith("FEDLARK_")}
        self.variables |= {
            "COMPOSE_PROJECT_NAME": f"fedlark-test-{secrets.token_hex(3)}",
            "FEDLARK_PORT": self.url.rpartition(":")[2],
            "FEDLARK_GATEWAY_PORT": str(free_port()),
        }

    def compose(self, *arguments):
        command = [program("docker"), "compose", *arguments]
        return subprocess.check_output(command, cwd=REPOSITORY, env=self.variables, text=True)

    def up(self, edges, **variables):
        self.variables |= variables
        self.compose("up", "--detach", "--scale", f"edge={edges}")

    def run_in(self, service, script):
        return self.compose("exec", "-T", service, "sh", "-c", script)

    def client(self):
        until(lambda: fedlark.Client(self.url, "none yet").status(), timeout_s=300)
        return fedlark.Client(self.url, self.run_in("cloud", "cat $FEDLARK_HOME/cloud/token"))


@pytest.fixture
def stack():
    stack = Stack()
    try:
        stack.compose("build")
        yield stack
        print(stack.compose("logs", "--tail", "60"))
    finally:
        stack.compose("down", "--volumes", "--rmi", "local")


def test_the_default_run_survives_scaling_and_matches_the_in_process_run(stack):
    """On the Colosseum logs where they are at hand, and else on simulated data."""
    data = os.path.relpath(COLOSSEUM, REPOSITORY) if COLOSSEUM.exists() else ""
    stack.up(3, FEDLARK_DATA=data, FEDLARK_RUNS="frames")
    client = stack.client()
    nodes = until(lambda: (status := client.status()).agents == 3 and status.nodes, timeout_s=300)
    run_id = client.status().run.id
    for edges in (5, 2):
        # A slow engine could else take longer to scale than the run takes.
        stack.compose("pause", "optimizer")
        stack.compose("up", "--detach", "--no-deps", "--scale", f"edge={edges}", "edge")
        until(lambda edges=edges: client.status().agents == edges, timeout_s=300)
        stack.compose("unpause", "optimizer")
        until(lambda: all(agent.nodes for agent in client.agents()) and client.status().nodes == nodes, 300)
        assert re.search(
            rf"^fedlark_agents\S* {edges}\.0$", httpx.get(f"{stack.url}/metrics").text, re.MULTILINE
        )
        at = client.status().run
        assert not at.state.startswith("f")
        until(lambda at=at: (now := client.status().run).round != at.round or now.method != at.method, 300)

    result = client.wait(run_id, timeout_s=1200)
    print({name: round(method.edge_accuracy, 4) for name, method in result.methods.items()})
    assert all(len(method.nodes) == nodes for method in result.methods.values())
    reference = fedlark.run(data=COLOSSEUM if data else None, methods=["local", "fedavg"])
    assert_same_outcome(result, reference, ["local", "fedavg"])
    until(lambda: re.search(r"\| fedavg +\d", stack.compose("logs", "cloud")))
    until(lambda: stack.compose("ps", "--format", "{{.Health}}").split() == ["healthy"] * 5)


def test_secrets_stay_apart_one_file_serves_as_data_and_a_restart_keeps_the_run(stack, tmp_path):
    table = tmp_path / "my frames.csv.gz"
    frames_table(600).assign(node=list("abc") * 200).to_csv(table, index=False)
    table.chmod(0o644)
    stack.up(1, FEDLARK_DATA=str(table), FEDLARK_SET="methods=fedavg,kd-scr rounds=3 local_epochs=1")
    client = stack.client()
    (run,) = until(client.runs)
    result = client.wait(run.id, timeout_s=300)
    assert (list(result.nodes), list(result.refused)) == (["a", "b", "c"], ["kd-scr"])

    readable = stack.run_in("edge", "cd $FEDLARK_HOME && find . -type f -not -path './edge/*'")
    assert readable.split() == ["./edge-access/credential"]
    assert "NOAUTH" in stack.run_in("redis", "redis-cli ping || true")
    for service in ("redis", "optimizer", "cloud", "edge"):
        assert stack.run_in(service, "grep Uid /proc/1/status").split()[1] != "0"
    assert set(re.findall(r"(\S+):\d+->", stack.compose("ps", "--format", "{{.Ports}}"))) == {"127.0.0.1"}

    stack.compose("down")
    stack.up(1)
    assert [(kept.id, kept.state) for kept in until(client.runs, timeout_s=300)] == [(run.id, "finished")]
