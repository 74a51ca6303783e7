from datetime import UTC, datetime

import pytest

from fedlark_cloud.rounds.run import Services
from fedlark_cloud.runs.autostart import Wanted, autostart
from fedlark_cloud.runs.queue import RunQueue
from fedlark_cloud.storage.run_store import RunStore
from fedlark_cloud.storage.store import SqliteStore


@pytest.fixture
def queue(tmp_path):
    return RunQueue(Services(RunStore(SqliteStore(tmp_path / "store")), fleet=None, planner=None))


def restart(queue, data="", **overrides):
    autostart(queue, [Wanted.of("frames", overrides, data)])
    return [record.state for record in queue.records()]


def end_latest(queue, state):
    queue.runs.save(queue.records()[-1].model_copy(update={"state": state, "ended_at": datetime.now(UTC)}))


def test_a_restart_repeats_no_run_and_a_deleted_one_stays_deleted(queue):
    assert restart(queue) == restart(queue) == ["waiting"]
    end_latest(queue, "finished")
    assert restart(queue) == ["finished"]
    queue.delete(queue.records()[0].id)
    assert restart(queue) == []


def test_new_data_or_settings_start_a_new_run_in_place_of_an_unfinished_one(queue):
    restart(queue)
    end_latest(queue, "finished")
    assert restart(queue, data="a") == ["finished", "waiting"]
    assert restart(queue, data="a", rounds=3) == ["finished", "cancelled", "waiting"]
    assert restart(queue, data="a") == ["finished", "cancelled", "cancelled", "waiting"]


def test_a_failed_run_is_tried_again_and_a_cancelled_one_is_not(queue):
    restart(queue)
    end_latest(queue, "failed")
    assert restart(queue) == ["failed", "waiting"]
    queue.cancel(queue.records()[-1].id)
    assert restart(queue) == ["failed", "cancelled"]
