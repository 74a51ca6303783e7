"""The dashboard in headless Chromium, against a real server and real runs."""

import json

import pytest
from playwright.sync_api import expect

from fedlark_core.learning.trained_model import TrainedModel
from support.browser import chromium
from support.results import HOSTILE_NAME, made_up_round, random_result
from support.web import SMALL, TOKEN, running_cloud

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    """Fails the test on a script error, an alert, or a request to anywhere but the cloud."""
    faults = []
    with browser.new_context(viewport={"width": 1280, "height": 900}, reduced_motion="reduce") as context:
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", faults.append)
        page.on(
            "dialog",
            lambda box: box.accept() if box.type == "confirm" else (faults.append(box), box.dismiss()),
        )
        page.on(
            "request", lambda sent: sent.url.startswith(("http://127.0.0.1:", "data:")) or faults.append(sent)
        )
        yield page
    assert faults == []


def charted(page, chart):
    return page.evaluate(
        "id => Chart.getChart(id).data.datasets.map(one => [one.label, one.data.length])", chart
    )


def download(page, name):
    with page.expect_download() as started:
        page.get_by_role("link", name=name).click()
    return started.value.path().read_bytes()


def test_a_live_run_from_sign_in_to_the_downloaded_report(cloud, page):
    page.goto(cloud.url)
    page.get_by_label("Admin token").fill("wrong")
    page.get_by_role("button").click()
    expect(page.get_by_role("alert")).to_contain_text("not the token")
    page.goto(cloud.link)
    expect(page.get_by_text("No runs yet")).to_be_visible()
    assert "code=" not in page.url

    cloud.fleet.is_connected, cloud.fleet.held_round = False, 3
    page.get_by_role("button", name="New run").click()
    page.get_by_label("Other settings").fill('{"roundz": 3}')
    page.get_by_role("button", name="Start").click()
    expect(page.locator("#submit-error")).to_contain_text("did you mean 'rounds'")
    page.get_by_label("Other settings").fill(json.dumps(SMALL))
    page.get_by_role("button", name="Start").click()
    expect(page.locator("#notice")).to_have_text("Waiting for an agent to connect.")

    cloud.fleet.is_connected = True
    expect(page.locator("#map-round")).to_contain_text("fedavg, round 2")
    expect(page.locator("#state")).to_have_text("running")
    assert charted(page, "loss") == [["fedavg", 2]]
    expect(page.locator("#nodes tbody tr").first).to_contain_text("agent-1")

    cloud.fleet.released.set()
    expect(page.locator("#state")).to_have_text("finished")
    run_id = cloud.client.status().run.id
    accuracy = f"{100 * cloud.client.result(run_id).methods['fedavg'].edge_accuracy:.1f}"
    expect(page.locator("#results tr", has_text="fedavg")).to_contain_text(accuracy)
    assert charted(page, "energy") == [["local", 1], ["fedavg", 3]] and charted(page, "gain")[0][1] == 4
    page.get_by_label("Round shown on the map").fill("0")
    expect(page.locator("#map-round")).to_contain_text("local, round 1")
    report = download(page, "Report").decode()
    assert run_id in report and accuracy in report
    assert TrainedModel.from_bytes(download(page, "download")).weights.size > 1000
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Admin token")).to_be_visible()


def test_failed_cancelled_and_disconnected_states(tmp_path, page):
    with running_cloud(tmp_path) as cloud:
        cloud.fleet.fault = f"{HOSTILE_NAME} has no label"
        cloud.client.submit()
        page.goto(cloud.url)
        page.get_by_label("Admin token").fill(TOKEN)
        page.keyboard.press("Enter")
        expect(page.locator("#notice")).to_contain_text("The run failed: <img src=x")
    expect(page.locator("#disconnected")).to_be_visible()

    with running_cloud(tmp_path, int(cloud.url.rpartition(":")[2])) as cloud:
        expect(page.locator("#connection")).to_have_text("live")
        cloud.fleet.is_connected = False
        cloud.client.submit()
        page.get_by_role("button", name="Cancel").click()
        expect(page.locator("#state")).to_have_text("cancelled")
        page.get_by_role("button", name="Delete").click()
        expect(page.locator("#runs li")).to_have_count(1)
        assert [run.state for run in cloud.client.runs()] == ["failed"]


def test_a_thousand_nodes_with_hostile_names_on_a_phone_and_compared(cloud, page):
    nodes = [HOSTILE_NAME, "__proto__", "constructor", *(f"node-{number}" for number in range(997))]
    cloud.store_run(random_result(nodes[:2], ("local", "fedavg"), run_id="small"))
    dropped = {HOSTILE_NAME: "<script>alert(2)</script>"}
    cloud.store_run(random_result(nodes, run_id="large"), [made_up_round(nodes, dropped=dropped)])
    page.set_viewport_size({"width": 380, "height": 800})
    page.goto(cloud.link)
    expect(page.locator("#node-range")).to_contain_text("of 1,000 nodes")
    expect(page.locator("#map-round")).to_contain_text("1 of 1000 relayed")
    expect(page.locator("#absent")).to_contain_text("<script>alert(2)</script>")
    assert charted(page, "gain")[0][1] == 1000
    assert page.evaluate("document.querySelectorAll('*').length") < 1000
    assert page.evaluate("document.documentElement.scrollWidth") <= 380

    page.get_by_role("button", name="over local").click()
    worst = min(cloud.client.nodes("large"), key=lambda node: node.gain_over_local["personal"])
    expect(page.locator("#nodes td").first).to_have_text(worst.id)
    page.get_by_label("Filter nodes").fill("onerror")
    assert page.locator("#nodes td").first.text_content() == HOSTILE_NAME
    assert page.locator("#run img, #run script").count() == 0

    for index in range(2):
        page.locator("#runs input").nth(index).check()
    page.get_by_role("button", name="Compare").click()
    expect(page.locator("#compare-results tbody tr")).to_have_count(5)
    expect(page.locator("#compare-settings td").first).to_have_text("methods")
