"""The committed Dockerfile and docker-compose.yml, on whichever engine `docker` reaches."""

import os
import re
import secrets
import shutil
import subprocess
import sys

import httpx
import pytest

import fedlark
from support import REPOSITORY, program
from support.deployment import Deployment, assert_same_outcome, free_port, until
from support.tables import frames_table

pytestmark = pytest.mark.compose
COLOSSEUM = REPOSITORY.parent / "shared/data/colosseum"
FIRST_RELEASE = "4cd98da"


class Stack:
    """A project of its own on free ports, so that a user's stack is left alone."""

    def __init__(self):
        self.folder = REPOSITORY
        self.url = f"http://127.0.0.1:{free_port()}"
        self.variables = {key: value for key, value in os.environ.items() if not key.startswith("FEDLARK_")}
        self.variables |= {
            "COMPOSE_PROJECT_NAME": f"fedlark-test-{secrets.token_hex(3)}",
            "FEDLARK_PORT": self.url.rpartition(":")[2],
            "FEDLARK_GATEWAY_PORT": str(free_port()),
        }

    def compose(self, *arguments):
        command = [program("docker"), "compose", *arguments]
        return subprocess.check_output(command, cwd=self.folder, env=self.variables, text=True)

    def up(self, edges, **variables):
        self.variables |= variables
        self.compose("up", "--detach", "--build", "--scale", f"edge={edges}")

    def run_in(self, service, script):
        return self.compose("exec", "-T", service, "sh", "-c", script)

    def fedlark(self, *arguments):
        command = [sys.executable, "-m", "fedlark", *arguments]
        return subprocess.check_output(
            command, cwd=self.folder, env=self.variables, stderr=subprocess.STDOUT, text=True
        )

    def client(self):
        until(lambda: fedlark.Client(self.url, "none yet").status(), timeout_s=300)
        return fedlark.Client(self.url, self.run_in("cloud", "cat $FEDLARK_HOME/cloud/token"))


@pytest.fixture
def stack():
    stack = Stack()
    try:
        yield stack
        print(stack.compose("logs", "--tail", "60"))
    finally:
        stack.compose("--profile", "monitoring", "down", "--volumes", "--rmi", "local")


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


def test_the_first_releases_volumes_upgrade_with_their_runs_ledgers_and_devices(stack, tmp_path):
    released = subprocess.run([program("git"), "archive", FIRST_RELEASE], cwd=REPOSITORY, capture_output=True)
    if released.returncode:
        pytest.skip("needs the repository's history")
    stack.folder, logs = tmp_path / "released", tmp_path / "logs"
    for folder in (stack.folder, logs):
        folder.mkdir(mode=0o755)
    subprocess.run([program("tar"), "-x"], input=released.stdout, cwd=stack.folder, check=True)
    for seed, path in enumerate([logs / "north.csv", logs / "south.csv", tmp_path / "car-7.csv"]):
        frames_table(600, seed=seed).to_csv(path, index=False)
    settings = "methods=fedavg,dp-fed rounds=3 local_epochs=1"
    stack.up(1, FEDLARK_DATA=str(logs), FEDLARK_SET=settings)

    until(lambda: "| fedavg" in stack.compose("logs", "cloud"), timeout_s=600)
    token = stack.run_in("cloud", "cat $FEDLARK_HOME/cloud/token").strip()
    with httpx.Client(
        base_url=stack.url, headers={"Authorization": f"Bearer {token}"}, trust_env=False
    ) as old:
        (run,) = old.get("/v1/runs").json()["items"]
        before = old.get(f"/v1/runs/{run['id']}/result").json()["methods"]
        kept, lost = (old.post("/v1/devices", json={"nodes": [node]}).json() for node in ("car-7", "car-8"))
        old.delete(f"/v1/devices/{lost['device']['id']}").raise_for_status()

    stack.folder = REPOSITORY
    stack.up(1)
    client = stack.client()
    assert [(found.id, found.state) for found in until(client.runs)] == [(run["id"], "finished")]
    for name, method in client.result(run["id"]).methods.items():
        assert (method.edge_accuracy, method.energy_j) == (
            before[name]["edge_accuracy"],
            before[name]["energy_j"],
        )
    assert "<html" in client.report(run["id"]) and client.model(run["id"], "fedavg")

    ledger = "from fedlark_edge.state import *; print(NodeState(Path('edge'), 'own', 'north').epsilon())"
    spent = float(stack.compose("exec", "-T", "edge", "python", "-c", ledger))
    assert spent >= before["dp-fed"]["epsilon"] > 0
    with Deployment(tmp_path) as devices:
        devices.gateway = f"127.0.0.1:{stack.variables['FEDLARK_GATEWAY_PORT']}"
        for name, issued in (("kept", kept), ("lost", lost)):
            devices.start_edge(
                name, "--data", tmp_path / "car-7.csv", FEDLARK_CREDENTIAL=issued["credential"]
            )
        assert devices.exit_code("lost") == 1 and "revoked" in devices.log("lost")
        until(lambda: client.status().agents == 2, timeout_s=300)
        again = client.submit(methods=["dp-fed"], rounds=2, local_epochs=1)
        outcome = client.wait(again.id, timeout_s=600).methods["dp-fed"]
    assert (list(outcome.nodes), outcome.dropped) == (["car-7", "north", "south"], {})
    assert float(stack.compose("exec", "-T", "edge", "python", "-c", ledger)) > spent


def test_a_stack_set_up_in_env_is_found_scaled_reached_by_https_and_taken_down_whole(stack, tmp_path):
    """Redis's image stands in for those of Prometheus and Grafana, since only their removal matters here."""
    stack.folder = tmp_path / "checkout"
    shutil.copytree(
        REPOSITORY, stack.folder, ignore=shutil.ignore_patterns(".venv", ".git", ".*_cache", ".env")
    )
    stand_in = "{image: redis:7.2-bookworm, ports: !reset []}"
    (stack.folder / "docker-compose.override.yml").write_text(
        f"services: {{prometheus: {stand_in}, grafana: {stand_in}}}"
    )
    own = {
        key: stack.variables.pop(key)
        for key in list(stack.variables)
        if key.startswith(("FEDLARK_", "COMPOSE_"))
    }
    own |= {"FEDLARK_RUNS": "none"}
    env_file = stack.folder / ".env"
    env_file.write_text("".join(f"{key}={value}\n" for key, value in own.items()))

    def services():
        label = f"label=com.docker.compose.project={own['COMPOSE_PROJECT_NAME']}"
        command = [program("docker"), "ps", "--all", "--filter", label, "--format", "{{.Names}}"]
        return sorted(name.split("-")[-2] for name in subprocess.check_output(command, text=True).split())

    stack.fedlark("up", "--monitoring")
    stack.fedlark("scale", "2")
    assert services() == ["cloud", "edge", "edge", "grafana", "optimizer", "prometheus", "redis"]
    until(lambda: f"{stack.url}: 2 agents" in stack.fedlark("status"), timeout_s=300)
    assert f":{own['FEDLARK_GATEWAY_PORT']} " in stack.fedlark("credential", "issue", "car-7")

    stack.compose("cp", "cloud:/var/lib/fedlark/cloud/certificate.pem", str(tmp_path))
    secure = fedlark.Client(stack.url.replace("http", "https"), certificate=tmp_path / "certificate.pem")
    assert len(secure.agents()) == 2
    assert httpx.get(stack.url, headers={"Host": "server.example"}, trust_env=False).status_code == 403

    stack.fedlark("down")
    assert services() == []
    env_file.write_text(f"{env_file.read_text()}COMPOSE_PROFILES=monitoring\n")
    stack.compose("up", "--no-start")
    assert "grafana" in services()
    stack.compose("down")
    assert services() == []
