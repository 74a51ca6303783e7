import asyncio
import json

import pytest

from fedlark.client import ApiError
from fedlark_cloud.rest import events, output_routes
from fedlark_cloud.rest.models import Health
from fedlark_cloud.runs.tables import result_tables
from fedlark_core.errors import FedlarkError, UnavailableError
from fedlark_core.learning.trained_model import TrainedModel
from support.results import made_up_result, made_up_round, method_result
from support.web import SMALL


def test_outputs_are_those_in_the_store(finished):
    cloud, run_id = finished
    client, runs = cloud.client, cloud.queue.runs
    assert client.result(run_id) == runs.result(run_id)
    assert [(one.method, one.round) for one in client.rounds(run_id)] == [
        ("local", 1), ("fedavg", 1), ("fedavg", 2), ("fedavg", 3),
    ]  # fmt: skip
    assert len(client.rounds(run_id, "fedavg")) == 3
    assert TrainedModel.from_bytes(client.model(run_id)).weights.size > 1000
    assert f"{100 * runs.result(run_id).methods['fedavg'].edge_accuracy:.1f}" in client.report(run_id)
    served = cloud.http.get(f"/v1/runs/{run_id}/tables").json()
    assert [table["rows"] for table in served] == [table.rows for table in result_tables(runs.result(run_id))]
    with pytest.raises(ApiError, match="global model are: fedavg"):
        client.model(run_id, "local")
    status = client.status()
    assert (status.agents, status.nodes, status.run.id, status.run.state) == (1, 4, run_id, "finished")


def test_nodes_join_the_agent_the_last_round_and_the_scores(finished):
    cloud, run_id = finished
    methods, last = cloud.client.result(run_id).methods, cloud.client.rounds(run_id)[-1]
    nodes = cloud.client.nodes()
    assert [node.id for node in nodes] == list(methods["local"].nodes)
    for node in nodes:
        gain = methods["fedavg"].nodes[node.id].accuracy - methods["local"].nodes[node.id].accuracy
        assert (node.agent, node.gain_over_local) == ("agent-1", {"fedavg": gain})
        assert (node.f_hz, node.p_w, node.relayed) == (
            last.plan.f[node.id],
            last.plan.p[node.id],
            last.plan.x[node.id],
        )
        assert node.gain_bs == last.channel.gain_bs[node.id]


def test_nodes_show_privacy_spent_and_why_they_were_left_out(cloud):
    scores = {"a": 0.8, "b": 0.7}
    result = made_up_result({"fedavg": scores}, skipped={"c": "no rows"})
    result.methods["fedavg"] = method_result(scores)
    cloud.store_run(
        result, [made_up_round(["a"], "dp-fed", epsilon={"a": 1.5}, dropped={"b": "it sent NaN"})]
    )
    seen = [(node.id, node.epsilon, node.left_out) for node in cloud.client.nodes(result.run_id)]
    assert seen == [("a", {"dp-fed": 1.5}, None), ("b", {}, "it sent NaN"), ("c", {}, "no rows")]


def test_pages_cover_a_list_once_and_end_early_when_heavy(finished, monkeypatch):
    cloud, run_id = finished
    path = f"/v1/runs/{run_id}/round-summaries"
    pages = [cloud.http.get(path, params={"offset": offset, "limit": 3}).json() for offset in (0, 3, 99)]
    assert [(len(page["items"]), page["total"], page["next_offset"]) for page in pages] == [
        (3, 4, 3), (1, 4, None), (0, 4, None),
    ]  # fmt: skip
    monkeypatch.setattr(output_routes, "MAX_PAGE_NODES", 5)
    assert cloud.http.get(path).json()["next_offset"] == 2
    assert len(cloud.client.rounds(run_id)) == 4


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ({"settings": {"data.source": "/etc"}}, 422, "cannot be a path"),
        ({"settings": {"data": {"source": "../tests"}}}, 422, "cannot be a path"),
        ({"preset": "../run.toml"}, 422, "unknown preset"),
        ({"settings": {"methods": ["os:system"]}}, 422, "methods"),
        ({"settings": {"methods": ["fedavgg"]}}, 422, "did you mean 'fedavg'"),
        ({"settings": {"plugins": ["os"]}}, 422, "unknown setting 'plugins'"),
        ({"settings": {"rounds": 0}}, 422, "rounds = 0"),
        ({"settings": {"deadline_s": float("nan")}}, 422, "deadline_s"),
        ({"settings": {"data.label": "\ufdfa" * 100}}, 422, "data.label"),
        ({"settings": {"\ud800": 1}}, 422, ""),
        ({"settings": {"model.name": "\ud800"}}, 422, ""),
        ({"name": "\ud800"}, 422, "name"),
        ({"config": {}}, 422, "config"),
        ("{", 400, "JSON"),
        ("[" * 100_000, 400, "body"),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_a_bad_submission_is_refused_by_name_and_stores_nothing(finished, body, status, cause):
    cloud, _ = finished
    content = body if isinstance(body, str) else json.dumps(body)
    answer = cloud.http.post("/v1/runs", content=content, headers={"Content-Type": "application/json"})
    assert (answer.status_code, set(answer.json())) == (status, {"code", "detail"})
    assert cause in answer.json()["detail"]
    assert len(cloud.client.runs()) == 1


def test_a_dataset_name_is_never_opened_as_a_folder(cloud, tmp_path, monkeypatch):
    (tmp_path / "links").mkdir()
    (tmp_path / "links" / "a.csv").write_text("snr,error\n" + "1,0\n2,1\n" * 50)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FedlarkError, match="no dataset is named 'links'"):
        cloud.finished_run(**{"data.source": "links"})


def test_runs_queue_and_can_be_cancelled_and_deleted(cloud):
    client = cloud.client
    cloud.fleet.held_round = 2
    first, second, third = (client.submit(settings=SMALL, name=name).id for name in "abc")
    next(record for record in client.follow(first) if (record.method, record.round) == ("fedavg", 1))
    assert [(run.name, run.state) for run in client.runs()] == [
        ("c", "waiting"),
        ("b", "waiting"),
        ("a", "running"),
    ]
    with pytest.raises(ApiError, match="no method of it has finished") as refusal:
        client.result(second)
    assert refusal.value.status == 409

    assert client.cancel(second).state == "cancelled"
    assert 'fedlark_run_state{state="running"} 1.0' in cloud.http.get("/metrics").text
    assert client.cancel(first).state == "cancelled"
    with pytest.raises(FedlarkError, match="was cancelled"):
        client.wait(first)
    assert "incomplete: fedavg did not finish" in client.report(first)
    cloud.fleet.released.set()
    assert list(client.wait(third).methods) == ["local", "fedavg"]
    assert client.cancel(third).state == "finished"

    client.delete(first)
    assert [run.id for run in client.runs()] == [third, second]
    assert cloud.queue.runs.result(first) is None
    for unknown in (first, "..", "", "a/b"):
        with pytest.raises(ApiError) as refusal:
            client.delete(unknown)
        assert refusal.value.status == 404


def test_status_answers_while_the_store_is_down(finished, monkeypatch):
    def down(*_):
        raise UnavailableError("waiting for Redis")

    cloud, run_id = finished
    monkeypatch.setattr(cloud.queue.runs.store, "get", down)
    assert cloud.http.get(f"/v1/runs/{run_id}").json() == {
        "code": "unavailable",
        "detail": "waiting for Redis",
    }
    assert cloud.client.status().run.id == run_id


def test_the_stream_tells_of_every_round_and_of_the_end(cloud):
    stream = cloud.client.events()
    assert next(stream)[0] == "status"
    run_id = cloud.client.submit(settings=SMALL, name="two\u2028lines\n\ndata: x").id
    rounds = []
    for kind, body in stream:
        if kind == "round":
            rounds.append((body.method, body.round, body.wall_s))
        elif kind == "run" and body.state == "finished":
            break
    assert body.name == "two\u2028lines\n\ndata: x"
    assert rounds == [(one.method, one.round, one.wall_s) for one in cloud.client.rounds(run_id)]


def test_a_reader_that_falls_behind_is_cut_off():
    async def backlog():
        hub = events.Events()
        with hub.subscribed() as inbox:
            for _ in range(3 * events.MAX_BACKLOG):
                hub.publish("status", Health())
            await asyncio.sleep(0)
            return [inbox.get_nowait() for _ in range(inbox.qsize())]

    held = asyncio.run(backlog())
    assert len(held) == events.MAX_BACKLOG + 1 and held[-1] is None
