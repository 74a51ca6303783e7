"""Runs the guide's commands as printed. Only the agent's port is another."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fedlark
from support import REPOSITORY, program
from support.deployment import Deployment, free_port

GUIDE = (REPOSITORY / "docs/guide-engineer.md").read_text()
LOG, LEARN, USE, AGENT, ASK = re.findall(r"```\w+\n(.*?)```", GUIDE, re.DOTALL)


def shell(commands, folder, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = {**os.environ, "PATH": path, "NO_PROXY": "*", "no_proxy": "*", **variables}
    return subprocess.check_output([program("bash"), "-ec", commands], cwd=folder, env=variables, text=True)


@pytest.fixture
def folder(tmp_path):
    shutil.copy(REPOSITORY / "examples/toy_radio.py", tmp_path)
    shell(LOG, tmp_path)
    return tmp_path


def test_logs_become_a_controller_that_beats_the_old_one(folder):
    assert "Shadow mode" in shell(LEARN, folder)
    watched, decided = (
        {name: float(value) for name, value in re.findall(r"(\w+)=([-\d.e]+)", line)}
        for line in shell(f"python -c {shlex.quote(USE)}", folder).splitlines()
    )
    assert watched["log_loss"] < watched["olla_log_loss"]
    assert decided["throughput"] > watched["throughput"]
    assert decided["error_rate"] < 0.105


def test_a_deployed_agent_learns_from_its_log_and_serves_the_controller(folder):
    program("curl")
    port = str(free_port())
    submit, choose, observe = ASK.replace("8100", port).splitlines()
    options = shlex.split(AGENT.replace("8100", port).replace("logs/", f"{folder}/logs/"))[2:]
    with Deployment(folder) as deployment:
        deployment.start_servers()
        deployment.start_edge("edge", *options, FEDLARK_STATE=str(folder / "state"))
        deployment.wait_for_agents(1)
        output = shell(submit, folder, FEDLARK_URL=deployment.url, FEDLARK_HOME=str(deployment.home.root))
        answer = json.loads(shell(choose, folder))
        assert json.loads(shell(observe.replace("CHOICE", str(answer["choice"])), folder)) == {"known": True}
    assert "Shadow mode" in output and "simulated" not in output
    choice = fedlark.LinkController.load(folder / "state", node="radio0").choose({"snr_db": 14.2})
    assert (answer["mcs"], answer["error_probability"]) == (choice.mcs, choice.error_probability)
