"""What the page says of one run."""

import tarfile
from contextlib import closing

from playwright.sync_api import expect

from fedlark_cloud.runs.wording import quantity
from fedlark_cloud.storage.store import SqliteStore
from fedlark_core.learning.trained_model import TrainedModel
from fedlark_core.link_results import Carried, LinkLoop, LinkShadow
from fedlark_core.results import Headline, Score
from support import REPOSITORY
from support.browser import charted
from support.results import HOSTILE_NAME, made_up_result, made_up_round, method_result, random_result
from support.web import SMALL, running_cloud


def download(page, name):
    with page.expect_download() as started:
        page.get_by_role("link", name=name).click()
    return started.value.path().read_bytes()


def test_a_live_run_from_waiting_to_the_downloaded_report(cloud, page):
    page.goto(cloud.link)
    expect(page.get_by_text("No runs yet")).to_be_visible()
    assert "code=" not in page.url
    cloud.fleet.is_connected, cloud.fleet.held_round = False, 3
    cloud.fleet.silence(lambda order, node: (node, order.method, order.round) == ("link01", "fedavg", 2))
    run_id = cloud.client.submit(settings=SMALL | {"test_every": 1}).id
    expect(page.locator("#notice")).to_have_text("Waiting for an agent to connect.")

    cloud.fleet.is_connected = True
    expect(page.locator("#map-round")).to_contain_text("fedavg, round 2")
    expect(page.locator("#state")).to_have_text("running")
    assert charted(page.locator("#second")) == [["fedavg", 2]]
    expect(page.locator("#first-rows")).to_contain_text("test rows")
    expect(page.locator("#nodes tr", has_text="link01")).to_contain_text("no agent holds it")
    page.get_by_role("button", name="to station").focus()

    cloud.fleet.released.set()
    methods = cloud.client.wait(run_id).methods
    accuracy = f"{100 * methods['fedavg'].edge_accuracy:.1f}"
    expect(page.locator("#results tr", has_text="fedavg").first).to_contain_text(accuracy)
    expect(page.get_by_role("button", name="to station")).to_be_focused()
    expect(page.locator("#absent tbody tr")).to_have_text(["fedavground 2 of 3link01no agent holds it"])
    expect(page.locator("#nodes")).not_to_contain_text("no agent holds it")
    titles = [table["title"] for table in cloud.http.get(f"/v1/runs/{run_id}/tables").json()]
    expect(page.locator("#results h3")).to_have_text([*titles, "Models"])
    expect(page.locator(".tile").first).to_contain_text("mean over 4 nodes, on their test rows")
    expect(page.locator(".tile").nth(2)).to_contain_text(quantity(methods["fedavg"].energy_j, "J"))
    expect(page.locator(".tile").nth(3)).to_contain_text("fedavg, to round 3")
    assert charted(page.locator("#energy")) == [["local", 1], ["fedavg", 3]]
    assert charted(page.locator("#cost")) == [["compute", 2], ["uplink", 2], ["downlink", 2]]
    assert charted(page.locator("#gain"))[0][1] == 4
    report = download(page, "Report").decode()
    assert run_id in report and accuracy in report
    assert TrainedModel.from_bytes(download(page, "global model of fedavg")).weights.size > 1000


def test_the_model_of_personal_is_called_the_shared_one_and_the_nodes_own_is_pointed_to(cloud, page):
    cloud.finished_run(methods=["personal"], rounds=1, **{"aggregation.secure": True})
    page.goto(cloud.link)
    expect(page.locator("#subtitle")).to_contain_text("secure aggregation")
    expect(page.locator("#nodes")).to_contain_text("personal: online accuracy")
    models = page.locator("#results section").last
    expect(models.locator("td")).to_have_text(
        ["personal", "each node's own model", "shared model, which has other scores"]
    )
    expect(models).to_contain_text("fedlark export STATE_FOLDER --node ID")
    with page.expect_download() as started:
        page.get_by_role("link", name="shared model of personal").click()
    assert started.value.suggested_filename.endswith("-personal-shared.safetensors")


def test_map_tiles_and_table_show_the_chosen_round_by_tap_and_by_keyboard(cloud, page):
    nodes = ["a", "b", "c"]

    def at(method, number, f_hz, **changes):
        record = made_up_round(nodes, method, number, **changes)
        record.plan.f.update(dict.fromkeys(nodes, f_hz))
        record.channel.position_m["b"] = 500, 100
        return record

    result = made_up_result({"fedavg": dict.fromkeys(nodes, 0.61), "fedprox": dict.fromkeys(nodes, 0.72)})
    rounds = [at("fedavg", 1, 1e8, dropped={"b": "it was late"}), at("fedavg", 2, 2e8), at("fedprox", 1, 3e8)]
    cloud.store_run(result, rounds)
    page.goto(cloud.link)
    tip, table = page.locator("#map-tip"), page.locator("#nodes")
    expect(table.locator("tbody tr").first).to_contain_text("300 MHz")
    expect(table.locator("tbody tr").first).to_contain_text("61.0%72.0%")

    page.locator("#map").press("ArrowRight")
    expect(tip).to_contain_text("a · fedprox, round 1relayed, 300 MHz")
    page.locator("#pipeline button", has_text="fedavg").tap()
    expect(tip).to_contain_text("a · fedavg, round 2relayed, 200 MHz")
    expect(table).to_contain_text("200 MHz")
    page.get_by_label("Round shown").press("ArrowLeft")
    expect(table.locator("tr", has_text="it was late")).to_contain_text("100 MHz")
    expect(page.locator(".tile").nth(2)).to_contain_text("500 mJfedavg, to round 1")
    table.get_by_role("button", name="b", exact=True).tap()
    expect(tip).to_contain_text("b · fedavg, round 1left out: it was late")

    page.locator("#map").tap(position={"x": 3, "y": 3})
    expect(tip).to_be_hidden()
    spot = page.evaluate(
        """() => {
          const canvas = document.getElementById("map");
          const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
          const rose = data.findIndex((red, i) => i % 4 == 0 && red == 0xfb && data[i + 1] == 0x71) / 4;
          return { x: rose % canvas.width, y: Math.floor(rose / canvas.width) + 3 };
        }"""
    )
    page.locator("#map").tap(position=spot)
    expect(tip).to_contain_text("b · fedavg, round 1")

    heading = table.get_by_role("button", name="node", exact=True)
    heading.press("Enter")
    expect(table.locator("td").first).to_have_text("c")
    expect(heading).to_be_focused()


def test_refused_methods_say_so_even_if_no_method_ran(cloud, page):
    refusals = {"kd-scr": "the edges keep their rows", "tf-kd": "the edges keep their samples"}
    result = made_up_result({name: {"a": 0.5} for name in refusals}, methods={}, refused=refusals)
    cloud.store_run(result, error="every method was refused")
    page.goto(cloud.link)
    expect(page.locator("#pipeline li")).to_have_text(["kd-scrrefused", "tf-kdrefused"])
    expect(page.locator("#absent")).to_contain_text("the edges keep their samples")


def test_for_regression_the_lowest_error_is_best_and_has_its_unit(cloud, page):
    def method(rmse):
        scores = {"a": Score(metrics={"rmse": rmse, "mae": 0.25}, test_rows=100)}
        return method_result(
            {"a": 0}, nodes=scores, metrics=scores["a"].metrics, edge_accuracy=None, frame_accuracy=None
        )

    headline = Headline(name="rmse", title="RMSE of snr", unit="dB", higher_is_better=False)
    methods = {"local": method(4), "fedavg": method(3)}
    result = made_up_result({name: {"a": 0} for name in methods}, methods=methods, headline=headline)
    cloud.store_run(result, [made_up_round(["a"], metrics={"loss": 0.5, "test_rmse": 3})])
    page.goto(cloud.link)
    expect(page.locator(".tile").first).to_contain_text("Lowest RMSE of snr3 dBfedavg")
    expect(page.locator(".tile").nth(1)).to_contain_text("mean +25.0% less error")
    expect(page.locator("#nodes tbody tr")).to_contain_text("4 dB3 dB+25.00.25")
    expect(page.locator("#first-metric")).to_have_value("test_rmse")


def test_a_link_run_shows_its_throughput_and_says_that_it_is_simulated(cloud, page):
    ours, olla = Carried(throughput=2.2, error_rate=0.09), Carried(throughput=2, error_rate=0.1)
    loop = LinkLoop(link=ours, olla=olla, bound=ours, olla_step_db=0.1, frames=100)
    details = {"link_loop": loop.model_dump(), "link_shadow": dict.fromkeys(LinkShadow.model_fields, 0.5)}
    methods = {"link": method_result({"a": 0.9}, details=details)}
    cloud.store_run(made_up_result({"link": {"a": 0.9}}, methods=methods))
    page.goto(cloud.link)
    expect(page.locator(".tile").first).to_contain_text("over OLLA, simulated+10.0%link · 9.0% errors")
    expect(page.locator("#results")).to_contain_text("Shadow mode")


def test_a_run_of_format_1_opens_with_its_understated_epsilons(tmp_path, page):
    with tarfile.open(REPOSITORY / "tests/released/format-1.tar.xz") as archive:
        archive.extractall(tmp_path / "old", filter="data")
    with (
        closing(SqliteStore(tmp_path / "old/run/run.sqlite")) as store,
        running_cloud(tmp_path, run_store=store) as cloud,
    ):
        page.goto(cloud.link)
        expect(page.locator("#nodes")).to_contain_text("uploads only, understated")
        expect(page.get_by_role("link", name="global model of dp-fed")).to_be_visible()
        expect(page.get_by_role("link", name="shared model of personal")).to_be_visible()
        assert [label for label, _ in charted(page.locator("#cost"))] == ["all parts"]


def test_a_thousand_nodes_with_hostile_names_on_a_phone(cloud, page):
    nodes = [HOSTILE_NAME, "__proto__", "constructor", *(f"node-{number}" for number in range(997))]
    dropped = {HOSTILE_NAME: "<script>alert(2)</script>"}
    cloud.store_run(random_result(nodes, run_id="large"), [made_up_round(nodes, dropped=dropped)])
    page.set_viewport_size({"width": 380, "height": 800})
    page.goto(cloud.link)
    expect(page.locator("#node-range")).to_contain_text("of 1,000 nodes")
    expect(page.locator("#map-round")).to_contain_text("1 of 1000 relayed")
    expect(page.locator("#absent")).to_contain_text("<script>alert(2)</script>")
    assert charted(page.locator("#gain"))[0][1] == 1000
    assert page.evaluate("document.querySelectorAll('*').length") < 1200
    assert page.evaluate("document.documentElement.scrollWidth") <= 380

    page.get_by_role("button", name="over local").click()
    worst = min(cloud.client.nodes("large"), key=lambda node: node.gain_over_local["personal"])
    expect(page.locator("#nodes td").first).to_have_text(worst.id)
    page.get_by_label("Filter nodes").fill("onerror")
    assert page.locator("#nodes td").first.text_content() == HOSTILE_NAME
    assert page.locator("#run img, #run script").count() == 0
