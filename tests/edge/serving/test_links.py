from contextlib import contextmanager

import httpx
import pytest

from fedlark_edge.link.controller import LinkController
from fedlark_edge.serving import links
from fedlark_edge.serving.kept import model_key
from fedlark_edge.serving.server import serving
from fedlark_edge.state import NodeState
from support.links import link_model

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
        assert "choose a dataset" in ask("choose", row=ROW)["detail"]
        assert ask("choose", row=ROW, dataset="own")["run"] == "friday"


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
