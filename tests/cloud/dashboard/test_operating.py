"""Signing in, and starting, comparing and deleting runs, while things fail."""

import re
from contextlib import closing

from playwright.sync_api import expect

from fedlark_cloud.storage.redis_store import RedisStore
from fedlark_core.results import DataSummary
from support.browser import charted
from support.deployment import Deployment, until
from support.results import HOSTILE_NAME, made_up_round, random_result
from support.web import TOKEN, running_cloud

NODES = ["a", "b"]


def test_signing_in_keeps_the_link_and_signing_out_ends_every_tab(cloud, page):
    for run_id in ("linked", "newer"):
        cloud.store_run(random_result(NODES, run_id=run_id), name=f"the {run_id} one")
    page.goto(f"{cloud.url}/#linked")
    page.get_by_label("Admin token").fill("wrong")
    page.get_by_role("button").click()
    expect(page.get_by_role("alert")).to_contain_text("not the token")
    page.get_by_label("Admin token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.locator("#title")).to_have_text("the linked one")

    other = page.context.new_page()
    other.goto(cloud.url)
    expect(other.locator("#connection")).to_have_text("live")
    page.get_by_role("button", name="Sign out").click()
    for tab in (page, other):
        expect(tab.get_by_label("Admin token")).to_be_visible()


def test_the_form_finds_explains_and_checks_settings_and_forgets_them(cloud, page):
    cloud.fleet.is_connected = False
    page.goto(cloud.link)
    page.get_by_role("button", name="New run").click()
    epsilon, search = page.get_by_label("privacy.epsilon", exact=True), page.get_by_label("Search all")
    start = page.get_by_role("button", name="Start")
    page.get_by_label("data.source", exact=True).fill("simulated")
    epsilon.fill("-1")
    start.click()
    expect(epsilon).to_be_focused()
    expect(epsilon).to_have_accessible_description(re.compile("greater than or equal to 0.1 Each DP"))

    search.fill("learning_rate=0.1")
    start.click()
    expect(page.locator("#submit-error")).to_contain_text("“learning_rate=0.1” is not set")
    assert cloud.client.runs() == []
    search.fill("epsilon=1")
    search.press("Enter")
    expect(epsilon).to_have_value("1")
    search.fill("fedprox")
    mu = page.get_by_label("fedprox.mu")
    mu.fill("0.5")
    search.fill("round-robin")
    expect(mu).to_have_accessible_description(re.compile("no effect"))
    page.get_by_label("scheduler", exact=True).select_option("quickest")
    start.click()
    expect(page.locator("#subtitle")).to_contain_text("quickest scheduler")
    [config] = [run.config for run in cloud.client.runs()]
    assert (config.privacy.epsilon, config.data.source) == (1, "simulated")

    page.get_by_role("button", name="New run").click()
    expect(epsilon).to_have_value("")
    page.get_by_label("Preset", exact=False).first.select_option("vehicles")
    expect(page.get_by_label("data.source", exact=True)).to_have_attribute("placeholder", "mnist")
    start.click()
    expect(page.locator("#title")).to_have_text("Vehicles")
    config = cloud.client.runs()[0].config
    assert (config.privacy.epsilon, config.scheduler) == (4, "random")


def test_runs_on_other_data_or_nodes_are_flagged_and_charted_apart(cloud, page):
    def store(run_id, nodes, digest, **options):
        data = DataSummary(dataset="own", simulated=False, digest=digest)
        cloud.store_run(random_result(nodes, run_id=run_id, data=data), name=run_id, **options)

    def compare(*names):
        for name in names:
            page.get_by_label(f"Compare “{name}”").check()
        page.get_by_role("button", name="Compare").click()
        expect(page.locator("#compare-dialog")).to_be_visible()
        return [[label for label, _ in charted(one)] for one in page.locator("#compare-charts canvas").all()]

    store("first", NODES, "same")
    store("broken", NODES, "same", error="the disk was full")
    store("other", ["a", "c"], "changed")
    page.goto(cloud.link)
    alike = ["first (first)", "broken (broken, failed)"]
    assert compare("first", "broken") == [alike]
    expect(page.locator("#compare-warning")).to_be_hidden()
    expect(page.locator("#compare-data")).to_contain_text("failed the disk was full")
    page.keyboard.press("Escape")
    assert compare("other") == [alike, ["other (other)"]]
    expect(page.locator("#compare-warning")).to_contain_text("differ in their data and nodes")
    expect(page.locator("#compare-data tr", has_text="not in every run")).to_contain_text("bbc")
    expect(page.locator("#compare-results table").first.locator("tr", has_text="fedavg")).to_have_count(3)


def test_old_runs_open_and_deleted_ones_leave_nothing_behind(cloud, page):
    for number in range(39):
        cloud.store_run(random_result(NODES, run_id=f"r{number}"), name=f"run {number}")
    page.goto(cloud.link)
    page.get_by_role("button", name="Show older").click()
    page.mouse.move(700, 500)
    page.mouse.wheel(0, 5000)
    page.locator('#runs a[href="#r0"]').click()
    expect(page.locator("#title")).to_have_text("run 0")
    expect(page.locator("#title")).to_be_in_viewport()

    page.get_by_role("link", name="fedlark").click()
    expect(page.locator("#title")).to_have_text("run 38")
    # The list is read before the deletions, and reaches the page after them.
    held = []
    page.route("**/v1/runs?*", lambda route: held.append((route, route.fetch())), times=1)
    cloud.client.delete("r38")
    until(lambda: page.wait_for_timeout(20) or held)
    for number in range(31, 38):
        cloud.client.delete(f"r{number}")
    expect(page.locator('#runs a[href="#r31"]')).to_have_count(0)
    held[0][0].fulfill(response=held[0][1])
    expect(page.locator("#title")).to_have_text("run 30")
    expect(page.locator("#runs b")).to_have_text([f"run {number}" for number in range(30, 0, -1)])
    expect(page.locator(".banner:visible")).to_have_count(0)

    page.goto(f"{cloud.url}/#r5")
    expect(page.locator("#title")).to_have_text("run 5")
    page.get_by_role("button", name="Delete").click()
    for _ in ("as it happens", "by a link"):
        expect(page.get_by_text("There is no run r5")).to_be_visible()
        expect(page.get_by_role("button", name="Delete")).to_be_hidden()
        page.reload()
    assert page.questions == ["Delete the run “run 5” (r5), with its results and models?"]


def test_a_store_that_is_down_shows_and_what_it_refused_stays(tmp_path, page):
    with Deployment(tmp_path) as deployment:
        deployment.start_redis()
        store = RedisStore(deployment.redis_url, tmp_path / "password")
        until(store.is_durable)
        with closing(store), running_cloud(tmp_path, run_store=store) as cloud:
            rounds = [made_up_round(NODES, number=number) for number in (1, 2, 3)]
            cloud.store_run(random_result(NODES), rounds)
            page.goto(cloud.link)
            expect(page.locator("#map-round")).to_contain_text("round 3")
            deployment.kill("redis")
            expect(page.locator("#connection")).to_have_text("store down")
            expect(page.locator("#problem")).to_contain_text("waiting for Redis")
            page.get_by_role("button", name="Replay").click()
            expect(page.locator("#failure")).to_contain_text("Could not show that round")
            expect(page.get_by_label("Round shown")).to_have_value("2")
            expect(page.locator("#map-round")).to_contain_text("round 3")

            deployment.revive("redis")
            cloud.fleet.is_connected = False
            until(lambda: cloud.client.submit(name="stuck"))
            expect(page.locator("#title")).to_have_text("stuck")
            deployment.kill("redis")
            page.get_by_role("button", name="Cancel").click()
            expect(page.locator("#failure")).to_contain_text("Could not cancel the run “stuck”")
            deployment.revive("redis")
            until(lambda: cloud.client.submit(name="later"))
            expect(page.locator("#runs")).to_contain_text("later")
            expect(page.locator("#connection")).to_have_text("live")
            expect(page.locator("#failure")).to_be_visible()
            page.get_by_role("button", name="Dismiss").click()
            expect(page.locator(".banner:visible")).to_have_count(0)


def test_failed_cancelled_and_disconnected_states(tmp_path, page):
    with running_cloud(tmp_path) as cloud:
        cloud.fleet.fault = f"{HOSTILE_NAME} has no label"
        cloud.client.submit()
        page.goto(cloud.link)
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
