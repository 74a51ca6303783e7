"""The researcher's guide as printed, and the scheduler example in one process and deployed."""

import re
import shlex

import pandas as pd
import pytest
from typer.testing import CliRunner

from fedlark.cli import app
from support import REPOSITORY
from support.deployment import Deployment

GUIDE = (REPOSITORY / "docs/guide-researcher.md").read_text()
EXAMPLE = REPOSITORY / "examples/own_scheduler.py"
SHORTER = ["--set", "rounds=2", "--set", "data.nodes=20", "--seeds", "2"]


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(REPOSITORY / "examples")


def fedlark(*arguments):
    done = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert done.exit_code == 0, done.output


@pytest.mark.parametrize(
    "more", [SHORTER, pytest.param([], marks=pytest.mark.long)], ids=["shortened", "whole"]
)
def test_the_guides_commands_give_the_files_that_it_names(tmp_path, monkeypatch, more):
    if more:
        monkeypatch.setattr("fedlark.report.html.render_html", lambda result, rounds: "")
    (tmp_path / "patient.py").write_text(re.search(r"```python\n(.*?)```", GUIDE, re.S)[1])
    for command in re.findall(r"^fedlark (.*)", GUIDE, re.M):
        fedlark(*shlex.split(command), *more)
    named = re.findall(r"`((?:study|rivals)/[^`]+)`", GUIDE)
    assert len(named) == 4 and all((tmp_path / name).stat().st_size for name in named)
    assert set(pd.read_csv("study/figures/accuracy-by-time.csv").series) == {"random", "patient"}
    if not more:
        assert pd.read_csv("study/summary.csv").reached_target.eq(1).all()


def test_the_example_scheduler_is_short_and_a_cloud_sweeps_it_to_the_same_figures(tmp_path, monkeypatch):
    assert len(EXAMPLE.read_text().splitlines()) < 30
    monkeypatch.setattr("fedlark.report.html.render_html", lambda result, rounds: "")
    common = ["examples/schedulers.toml", "--sweep", "scheduler=[quickest,loss-aware]", *SHORTER]
    fedlark("run", *common, "--plugin", str(EXAMPLE), "--out", "here")
    with Deployment(tmp_path) as deployment:
        deployment.start_servers("--plugin", EXAMPLE)
        deployment.start_edge("one")
        deployment.wait_for_agents(1)
        monkeypatch.setenv("FEDLARK_HOME", str(deployment.home.root))
        fedlark("submit", *common, "--url", deployment.url, "--out", "there")
    here, there = (pd.read_csv(f"{folder}/figures/accuracy-by-time.csv") for folder in ("here", "there"))
    assert set(there.series) == {"quickest", "loss-aware"}
    pd.testing.assert_frame_equal(here, there, rtol=0.02)
