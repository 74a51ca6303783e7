"""The dashboard of a deployment: real processes, gRPC and Redis."""

import re

import httpx
import pytest
from playwright.sync_api import expect

from support.deployment import Deployment, until
from support.tables import frames_table

QUICK = {"methods": ["fedavg"], "local_epochs": 1}


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    """Each of two agents has one node."""
    folder = tmp_path_factory.mktemp("fleet")
    with Deployment(folder) as deployment:
        deployment.start_servers("--grace-s", "0.5")
        for node in ("car1", "car2"):
            frames_table(200).to_csv(folder / f"{node}.csv", index=False)
            options = "--data", folder / f"{node}.csv", "--state", folder / node, "--serve-predictions", 0
            deployment.start_edge(node, *options)
        deployment.wait_for_agents(2)
        yield deployment


def sign_in(page, deployment):
    page.goto(re.search(r"dashboard: (\S+)", deployment.log("cloud"))[1])


def test_a_killed_agents_node_is_out_for_those_rounds_and_then_back(deployment, page):
    sign_in(page, deployment)
    run_id = deployment.submit(QUICK | {"rounds": 100_000, "faults.min_nodes": 2})
    deployment.wait_for_round(2)
    deployment.kill("car2")
    until(lambda: any(one.rounds for one in deployment.client.absences(run_id).left_out))
    expect(page.locator("#nodes th", has_text="left out")).to_be_visible()
    deployment.revive("car2")
    until(lambda: not any(node.left_out for node in deployment.client.nodes()))
    run = deployment.client.cancel(run_id)

    missed = [one.round for one in deployment.client.rounds(run_id) if "car2" in one.dropped]
    expect(page.locator("#state")).to_have_text("cancelled")
    expect(page.locator("#absent")).to_contain_text(f"{missed[-1]} of {run.rounds['fedavg']}car2")
    expect(page.locator("#nodes th", has_text="left out")).to_have_count(0)


def test_a_nodes_model_is_watched_rolled_back_and_pinned(deployment, page, tmp_path):
    first, second = (
        deployment.result(deployment.submit(QUICK | {"rounds": rounds})).run_id for rounds in (2, 3)
    )
    sign_in(page, deployment)
    page.get_by_role("link", name="Serving and schedules").click()
    car = page.locator("#served tr", has_text="car1")
    car.get_by_role("button", name="2 models").click()
    page.locator("#shelves tr", has_text=second).get_by_role("button", name="Pin", exact=True).click()
    expect(car).to_contain_text(f"fedavg of {second}pinned")
    car.get_by_role("button", name="Roll back").click()
    expect(car).to_contain_text(f"fedavg of {first}pinned")
    expect(page.locator("#shelves tr", has_text=second)).to_contain_text("rolled back")
    car.get_by_role("button", name="Unpin").click()
    expect(car).not_to_contain_text("pinned")
    assert page.questions[:2] == [f"Pin car1 to run {second}?", "Roll car1 back to its previous model?"]

    options = "--node", "car1", "--method", "fedavg", "--out", tmp_path / "own"
    deployment.start("export", ["export", deployment.folder / "car1", *options])  # as the Models table says
    assert deployment.exit_code("export") == 0 and (tmp_path / "own.safetensors").exists()

    url = re.search(r"predicting at (http://127\.0\.0\.1:\d+)", deployment.log("car1"))[1]
    with httpx.Client(base_url=url, trust_env=False) as radio:
        for row in frames_table(200).dropna()[:40].to_dict("records"):
            radio.post("/predict", json={"row": row}).raise_for_status()
            radio.post("/observe", json={"row": row, "outcome": 1}).raise_for_status()
    expect(car.locator("td").nth(3)).to_have_text("40")
    expect(page.locator("#served")).to_contain_text("errors seen")
    titles = page.locator("#served th").all_text_contents()
    expect(car.locator("td").nth(titles.index("errors seen"))).to_have_text("100.0%")
    expect(car.locator("td").nth(titles.index("drift"))).to_contain_text(" in ")


def test_a_schedule_is_made_in_the_form_and_stopped(deployment, page):
    sign_in(page, deployment)
    page.get_by_role("button", name="New run").click()
    page.get_by_label("Name", exact=True).fill("nightly")
    page.get_by_label("rounds", exact=True).fill("1")
    page.get_by_label("Repeat every").fill("often")
    page.get_by_role("button", name="Start").click()
    expect(page.locator("#submit-error")).to_contain_text("duration")
    page.get_by_label("Repeat every").fill("6h")
    page.get_by_role("button", name="Start").click()
    schedule = page.locator("#schedules tr", has_text="nightly")
    expect(schedule).to_contain_text("6 h")
    schedule.get_by_role("button", name="Stop").click()
    expect(page.locator("#schedules")).to_contain_text("None.")
    assert deployment.client.runs()[0].name == "nightly"
