import json
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import replace

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from support import REPOSITORY, program
from support.deployment import free_port, until

MONITORING = REPOSITORY / "deploy" / "monitoring"


def samples(cloud):
    families = text_string_to_metric_families(cloud.http.get("/metrics").text)
    return [sample for family in families for sample in family.samples]


def values(cloud):
    return {(sample.name, *sample.labels.values()): sample.value for sample in samples(cloud)}


def test_metrics_agree_with_the_result_and_have_bounded_labels(finished):
    cloud, run_id = finished
    found, fedavg = values(cloud), cloud.client.result(run_id).methods["fedavg"]
    rounds = cloud.client.rounds(run_id)
    assert found["fedlark_energy_joules_total", "fedavg"] == pytest.approx(fedavg.energy_j)
    assert found["fedlark_uplink_bytes_total", "fedavg"] == fedavg.uplink_bytes
    assert found["fedlark_edge_accuracy_ratio", "fedavg"] == fedavg.edge_accuracy
    assert found["fedlark_node_rounds_total", "relayed"] == sum(sum(one.plan.x.values()) for one in rounds)
    assert found["fedlark_round_duration_seconds_count",] == len(rounds)
    assert (found["fedlark_agents",], found["fedlark_nodes",], found["fedlark_run_state", "finished"]) == (
        1,
        4,
        1,
    )
    assert all(sample.name.startswith("fedlark_") for sample in samples(cloud))
    assert {label for sample in samples(cloud) for label in sample.labels} == {
        "method",
        "state",
        "route",
        "problem",
        "le",
    }


def test_a_rejected_update_is_counted_and_logged_by_name(cloud, caplog):
    ask = cloud.fleet.ask

    def spoil(order, *rest):
        for reply in ask(order, *rest):
            is_spoilt = (order.task_kind, order.round, reply.node) == ("Train", 2, "link01")
            yield replace(reply, payload=b"not tensors") if is_spoilt else reply

    cloud.fleet.ask = spoil
    with caplog.at_level("INFO"):
        cloud.finished_run()
        until(lambda: "edge %" in caplog.text)
    assert values(cloud)["fedlark_rejected_updates_total",] == 1
    assert "node 'link01' left out (rejected)" in caplog.text and "fedavg round 1: 4 nodes" in caplog.text


@contextmanager
def prometheus(folder, target):
    """The shipped configuration, aimed at this test's cloud and scraping faster."""
    config = (MONITORING / "prometheus.yml").read_text().replace("cloud:8000", target).replace("5s", "200ms")
    (folder / "prometheus.yml").write_text(config)
    address = f"127.0.0.1:{free_port()}"
    command = [program("prometheus"), f"--web.listen-address={address}", "--config.file=prometheus.yml"]
    process = subprocess.Popen([*command, "--storage.tsdb.path=tsdb"], cwd=folder, stderr=subprocess.DEVNULL)
    http = httpx.Client(base_url=f"http://{address}", trust_env=False)

    def query(expression):
        with suppress(httpx.HTTPError):
            found = http.get("/api/v1/query", params={"query": expression}).raise_for_status().json()
            return [series for series in found["data"]["result"] if series["value"][1] != "NaN"]

    try:
        yield query
    finally:
        http.close()
        process.kill()
        process.wait()


def test_prometheus_scrapes_a_run_and_every_query_of_the_board_returns_data(cloud, tmp_path):
    board = json.loads((MONITORING / "grafana" / "dashboards" / "fedlark.json").read_text())
    queries = [target["expr"] for panel in board["panels"] for target in panel["targets"]]
    assert len(queries) >= 20
    with prometheus(tmp_path, cloud.url.removeprefix("http://")) as query:
        until(lambda: query("up == 1"))
        assert query('fedlark_rounds_total{method="fedavg"} == 0')
        cloud.finished_run()
        for expression in queries:
            until(lambda expression=expression: query(expression.replace("$__rate_interval", "5m")), 30)
        # Every round counts, also those before the scrape that first saw the method at work.
        rise = "max_over_time({0}[5m]) - min_over_time({0}[5m]) == 3"
        until(lambda: query(rise.format('fedlark_rounds_total{method="fedavg"}')), 30)
    lint = [program("promtool"), "check"]
    checked = subprocess.run(
        [*lint, "metrics"], input=cloud.http.get("/metrics").content, capture_output=True
    )
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, b"")
    subprocess.run([*lint, "config", MONITORING / "prometheus.yml"], check=True, capture_output=True)
