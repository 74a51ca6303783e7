"""The commands that talk to a cloud, against a real server; and those that need Docker, without it."""

import json
import re
import subprocess
import sys
import threading

import pytest
from typer.testing import CliRunner

import fedlark
from fedlark.cli import app
from fedlark.containers import Container, project_name
from fedlark.overview import Overview, print_overview
from fedlark_core.errors import FedlarkError, UnavailableError
from support import REPOSITORY
from support.deployment import free_port
from support.results import made_up_round, random_result
from support.web import SMALL, TOKEN, running_cloud


@pytest.fixture(autouse=True)
def bare_machine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-engine")
    monkeypatch.setenv("FEDLARK_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("FEDLARK_URL", f"127.0.0.1:{free_port()}")
    monkeypatch.delenv("FEDLARK_TOKEN", raising=False)


@pytest.fixture
def cloud(tmp_path, monkeypatch, bare_machine):
    """Its token lies where a plain `fedlark cloud` keeps it."""
    (tmp_path / "home" / "cloud").mkdir(parents=True)
    (tmp_path / "home" / "cloud" / "token").write_text(f"{TOKEN}\n")
    with running_cloud(tmp_path) as running:
        monkeypatch.setenv("FEDLARK_URL", running.url)
        yield running


def command(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def test_submit_follow_status_and_report(cloud, tmp_path):
    assert "none yet" in command("status")
    with pytest.raises(FedlarkError, match="no run on the cloud has results"):
        command("report")
    (tmp_path / "small.toml").write_text(
        "".join(f"{key} = {json.dumps(value)}\n" for key, value in SMALL.items())
    )
    output = command(
        "submit", "small.toml", "--set", "data.nodes=3", "--seed", "7", "--name", "<b>trial", "--follow"
    )
    run_id = output.split()[0]
    assert "3 nodes" in output and "Seed 7" in output and re.search(r"fedavg +3 ", output)
    assert f"{run_id} finished" in command("status") and re.search("agent-1 +connected +3", command("status"))
    assert "edge %" in command("report")
    page = (tmp_path / f"report-{run_id}.html").read_text()
    assert run_id in page and "<h1>&lt;b&gt;trial: " in page and "<b>trial: " in output


def test_status_shows_the_queue_and_a_failure_with_its_cause(cloud, monkeypatch):
    cloud.fleet.is_connected = False
    first, second = (command("submit").strip() for _ in range(2))
    assert json.loads(command("status", "--json"))["queued"] == [second]
    assert command("cancel", second) == f"run {second} is cancelled\n"
    cloud.fleet.fault, cloud.fleet.is_connected = "radio-3 has no label", True
    with pytest.raises(FedlarkError, match=f"run {first} failed: radio-3 has no label"):
        cloud.client.wait(first)
    assert "failed; radio-3 has no label" in command("status")
    monkeypatch.setenv("FEDLARK_TOKEN", "wrong")
    assert "refused the token" in command("status") and "radio-3" not in command("status")


def test_a_found_token_goes_only_to_this_machine(cloud):
    assert fedlark.Client()._token == TOKEN
    assert fedlark.Client("cloud.invalid:8000")._token is None


def test_the_port_and_project_come_from_the_checkouts_env_file(cloud, tmp_path, monkeypatch):
    for name in ("FEDLARK_URL", "FEDLARK_PORT", "COMPOSE_PROJECT_NAME"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "cloud/fedlark_cloud").mkdir(parents=True)
    (tmp_path / "docker-compose.yml").touch()
    lines = f'\ufeffFEDLARK_PORT={cloud.client.port} # REST\r\nexport COMPOSE_PROJECT_NAME="lab"\r\n'
    (tmp_path / ".env").write_bytes(lines.encode())
    monkeypatch.chdir(tmp_path / "cloud")
    assert cloud.url in command("status") and project_name() == "lab"
    monkeypatch.setenv("COMPOSE_PROJECT_NAME", "shell")
    assert project_name() == "shell"


def test_an_issued_credential_comes_with_the_gateways_real_port(cloud):
    assert f":{cloud.fleet.public_port} " in CliRunner().invoke(app, ["credential", "issue", "car-7"]).stderr


def test_following_outlasts_a_restart_of_the_cloud(tmp_path):
    port, results = free_port(), []
    with fedlark.Client(f"127.0.0.1:{port}", TOKEN) as client:
        with running_cloud(tmp_path, port) as cloud:
            cloud.fleet.held_round = 2
            records = client.follow(client.submit(settings=SMALL).id, timeout_s=120)
            next(record for record in records if (record.method, record.round) == ("fedavg", 1))
        follower = threading.Thread(target=lambda: results.extend(records))
        follower.start()
        with running_cloud(tmp_path, port):
            follower.join()
    assert (results[-1].state, results[-1].round) == ("finished", 3)


def test_report_from_a_folder_needs_no_cloud_and_overwrites_no_data(tmp_path):
    folder = tmp_path / "out"
    folder.mkdir()
    (folder / "result.json").write_text(random_result(["a", "b"], ("fedavg",)).model_dump_json())
    (folder / "rounds.jsonl").write_text(made_up_round(["a", "b"]).model_dump_json() + "\n")
    with pytest.raises(FedlarkError, match=r"must name an \.html file"):
        command("report", "out", "--out", "out/result.json")
    assert "edge %" in command("report", "out")
    assert "Every node under every method" in (folder / "report.html").read_text()
    with pytest.raises(FedlarkError, match="holds no finished run"):
        command("report", "runs/typo")


def test_status_joins_containers_with_their_agents(capsys):
    def edge(number, id_):
        return Container(id_ * 64, f"fedlark-edge-{number}", "edge", "Up 1 minute", True, None, (), {})

    agents = {"a" * 12: 40, "car-7": 1}
    print_overview(
        Overview(url="u", agents=2, nodes=41, nodes_by_agent=agents, containers=[edge(1, "a"), edge(2, "b")])
    )
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[-3:] == [
        "fedlark-edge-1 Up 1 minute 40",
        "fedlark-edge-2 Up 1 minute, not connected -",
        "car-7 connected 1",
    ]


@pytest.mark.parametrize("arguments", [["up", "--edges", "3"], ["scale", "2"], ["down"]])
def test_with_no_engine_the_stack_commands_point_to_run(arguments):
    with pytest.raises(FedlarkError, match=r"cannot reach a Docker engine.*`fedlark run`"):
        command(*arguments)


def test_with_no_cloud_the_client_says_so():
    with pytest.raises(UnavailableError, match=r"no cloud answers.*`fedlark run`"):
        command("submit")


def test_status_imports_nothing_heavy(cloud):
    script = (
        "import sys; from fedlark.cli import app; app(['status'], standalone_mode=False); print(*sys.modules)"
    )
    words = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.split()
    assert "agent-1" in words and not {"torch", "pandas", "matplotlib", "fastapi", "grpc"} & set(words)


def test_scale_can_recover_every_variable_of_the_edge_service():
    compose = (REPOSITORY / "docker-compose.yml").read_text()
    edge = re.search(r"^  edge:\n(?:    .*\n)+", compose, re.MULTILINE)[0]
    assert set(re.findall(r"\$\{(\w+)", edge)) == set(re.findall(r"fedlark\.variable\.(\w+):", compose))
