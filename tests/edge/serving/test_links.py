from contextlib import contextmanager

import httpx
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

import fedlark
from fedlark.cli import app
from fedlark_edge.link.controller import LinkController
from fedlark_edge.serving import links
from fedlark_edge.serving.kept import model_key
from fedlark_edge.serving.server import serving
from fedlark_edge.state import NodeState
from support.links import link_model, logs
from support.lives import Life

ROW = {"sinr_db": 12}


def keep(state_dir, run="monday", dataset="own"):
    NodeState(state_dir, dataset, "radio").put(model_key(run, "link"), link_model().to_bytes())


@contextmanager
def asking(state_dir):
    with serving("0", state_dir) as url, httpx.Client(base_url=url, trust_env=False) as client:
        yield lambda route, **body: client.post(f"/link/{route}", json=body).json()


def test_the_agent_chooses_as_a_controller_does_and_remembers_through_a_restart(tmp_path):
    keep(tmp_path)
    controller = LinkController(link_model())
    for _ in range(2):
        with asking(tmp_path) as ask:
            for frame in range(10):
                answer, choice = ask("choose", row=ROW), controller.choose(ROW)
                assert (answer["mcs"], answer["error_probability"]) == (choice.mcs, choice.error_probability)
                assert ask("observe", choice=answer["choice"], error=frame == 3) == {"known": True}
                controller.observe(choice, frame == 3)
            assert ask("observe", choice=answer["choice"], error=True) == {"known": False}
            assert ask("score")["frames"] == controller.score().frames
            assert ask("score", link="another user")["frames"] == 0


def test_a_new_node_gets_the_fleet_s_model_and_a_new_run_is_served(tmp_path, monkeypatch):
    monkeypatch.setattr(links, "LOOK_EVERY_S", 0)
    with asking(tmp_path) as ask:
        assert "no link model" in ask("choose", row=ROW)["detail"]
        for run in ("monday", "friday"):
            keep(tmp_path, run)
            assert ask("choose", row=ROW, node="joined today")["run"] == run
        keep(tmp_path, "demo", "simulated")
        assert ask("choose", row=ROW)["run"] == "friday"
        keep(tmp_path, "other", "uplink")
        assert "choose a dataset" in ask("choose", row=ROW)["detail"]
        assert ask("choose", row=ROW, dataset="own")["run"] == "friday"


def link_figures(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {
        " ".join([each.name.removeprefix("fedlark_edge_link_"), *sorted(each.labels.values())]): each.value
        for family in families
        for each in family.samples
        if each.name.startswith("fedlark_edge_link_")
    }


def test_metrics_tell_latency_errors_against_predicted_and_fallbacks(tmp_path, monkeypatch):
    monkeypatch.setattr(links, "LOOK_EVERY_S", 0)
    keep(tmp_path)
    with serving("0", tmp_path) as url, httpx.Client(base_url=url, trust_env=False) as client:

        def choose(report=12, **body):
            return client.post("/link/choose", json={"row": {"sinr_db": report}, **body}).json()

        assert link_figures(client) == {}
        answers = [choose(), choose(link="another user"), choose(node="joined today"), choose(90)]
        assert "error_rate own radio" not in link_figures(client)
        for number, answer in enumerate(answers):
            client.post("/link/observe", json={"choice": answer["choice"], "error": number == 0})
        client.post("/link/observe", json={"choice": choose()["choice"], "error": True, "sent": 31})
        figures = link_figures(client)
        assert figures["choice_seconds_count own radio"] == 5 and figures["choice_seconds_sum own radio"] > 0
        assert (figures["outcomes_total own radio"], figures["error_rate own radio"]) == (4, 0.25)
        predicted = np.mean([answer["error_probability"] for answer in answers])
        assert figures["predicted_error_rate own radio"] == pytest.approx(predicted)
        assert figures["fallbacks_total own radio unfamiliar"] == 1
        assert figures["fallbacks_total own radio worse"] == 0

        keep(tmp_path, "friday")
        assert link_figures(client) == {}
        shadowed = choose(link="new")
        client.post("/link/observe", json={"choice": shadowed["choice"], "error": True, "sent": 28})
        figures = link_figures(client)
        assert figures["outcomes_total own radio"] == 1
        assert figures["predicted_error_rate own radio"] > shadowed["error_probability"]


def test_a_link_model_is_rolled_back_and_pinned_and_the_predictor_is_left_alone(tmp_path, monkeypatch):
    def models(*words):
        return CliRunner().invoke(app, ["models", *words, f"--state={life.state}"], catch_exceptions=False)

    def learn(run, seed):
        life.run(run, methods=["link"], rounds=1, seed=seed)
        return fedlark.LinkController.load(life.state, node="radio0").choose(ROW).error_probability

    def served(node="radio0"):
        return ask("choose", row=ROW, node=node)["run"]

    monkeypatch.setattr(links, "LOOK_EVERY_S", 0)
    life = Life(tmp_path)
    for radio, log in logs(2, 400).items():
        life.write(0, log, radio)
    life.run("predictor")
    monday, tuesday = learn("monday", 1), learn("tuesday", 2)
    with asking(life.state) as ask:
        assert served() == "tuesday" and monday != tuesday
        models("rollback", "--node", "radio0")
        assert (served(), served("radio1")) == ("monday", "tuesday")
    assert learn("wednesday", 3) == monday
    with asking(life.state) as ask:
        assert (served(), served("radio1")) == ("monday", "wednesday")
        assert ask("choose", row=ROW, node="radio0", link="new")["error_probability"] == monday
        with pytest.raises(fedlark.FedlarkError, match="no earlier model"):
            models("rollback", "--node", "radio0")
        models("pin", "tuesday", "--all")
        assert (served(), served("radio1"), served("joined today")) == ("tuesday",) * 3
        models("unpin", "--all")
        assert served() == "wednesday"
    assert life.node("radio0").serving == "predictor"


def test_links_and_waiting_choices_are_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(links, "MOST_LINKS", 2)
    monkeypatch.setattr(links, "MOST_WAITING", 3)
    keep(tmp_path)
    with asking(tmp_path) as ask:
        choices = [ask("choose", row=ROW, link=f"../{n}")["choice"] for n in range(6)]
        known = [ask("observe", choice=choice, error=False)["known"] for choice in choices]
    assert known == [False] * 3 + [True] * 3
    assert len(list((tmp_path / links.FOLDER).iterdir())) == 4


@pytest.mark.parametrize(
    ("route", "body", "cause"),
    [("choose", {"row": {}}, "lacks the column"), ("observe", {"choice": 1, "error": "lost"}, "error")],
)
def test_a_faulty_request_is_told_why(tmp_path, route, body, cause):
    keep(tmp_path)
    with asking(tmp_path) as ask:
        assert cause in ask(route, **body)["detail"]
