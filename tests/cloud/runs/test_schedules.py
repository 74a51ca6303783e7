from datetime import timedelta

import pytest
from typer.testing import CliRunner

import fedlark
from fedlark.cli import app
from fedlark_cloud.runs.schedules import Schedules
from support.web import SMALL, TOKEN, running_cloud

TINY = SMALL | {"methods": ["fedavg"], "rounds": 1}


def test_a_schedule_outlasts_a_restart_and_missed_turns_make_one_run(tmp_path):
    with running_cloud(tmp_path) as cloud:
        made = cloud.client.schedule("1h", keep=2, settings=TINY)
        cloud.client.wait(made.runs[0], timeout_s=120)
    with running_cloud(tmp_path) as cloud:
        schedules, counts = Schedules(cloud.queue), []
        for hours in (-0.1, 5.5, 5.6, 6.1):
            schedules.take_turns(made.next_at + timedelta(hours=hours))
            [now] = cloud.client.schedules()
            cloud.client.wait(now.runs[-1], timeout_s=120)
            counts.append(len(cloud.client.runs()))
        assert counts == [1, 2, 2, 2]
        assert now.next_at == made.next_at + timedelta(hours=7)
        assert made.runs[0] not in now.runs
        assert cloud.queue.deleted() == []  # The nodes keep what they serve.
        cloud.client.remove_schedule(made.id)
        assert cloud.client.schedules() == []


def test_no_run_is_queued_behind_one_that_has_not_ended(tmp_path):
    with running_cloud(tmp_path) as cloud:
        cloud.fleet.is_connected = False
        made = cloud.client.schedule("1min", settings=TINY)
        Schedules(cloud.queue).take_turns(made.next_at + timedelta(days=1))
        assert len(cloud.client.runs()) == 1
        for every in ("6", "0s", "soon"):
            with pytest.raises(fedlark.FedlarkError, match="such as 30min"):
                cloud.client.schedule(every)
        with pytest.raises(fedlark.FedlarkError, match="no agent that answered keeps a model"):
            cloud.client.change_models("rollback", ["car"])


def test_the_commands_make_list_and_stop_a_schedule(tmp_path):
    with running_cloud(tmp_path) as cloud:
        cloud.fleet.is_connected = False

        def said(*words):
            variables = {"FEDLARK_URL": cloud.url, "FEDLARK_TOKEN": TOKEN}
            return CliRunner().invoke(app, words, env=variables, catch_exceptions=False).stdout

        run_id = said("submit", "--every", "6h", "--set", "start_from=latest").strip()
        [made] = cloud.client.schedules()
        assert (made.runs, made.config.start_from) == ([run_id], "latest")
        assert f"{made.id}  every 21,600 s" in said("schedules")
        assert said("schedules", "--stop", made.id) == "No run repeats.\n"
        assert said("models") == "No node keeps a model yet.\n"
