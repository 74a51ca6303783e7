import sqlite3
from contextlib import closing

import pytest

from fedlark_core.errors import FedlarkError, RefusedError
from fedlark_edge.commits import Commits
from fedlark_edge.privacy.accountant import gaussian
from fedlark_edge.state import FencedError, NodeState


def test_blobs_last_and_are_deleted_by_literal_prefix(tmp_path):
    state = NodeState(tmp_path, "d", "n")
    assert state.get("a%/1") is None
    assert not state.path.exists()
    state.put("a%/1", b"x")
    state.put("ab/1", b"y")
    state.delete("a%")
    reopened = NodeState(tmp_path, "d", "n")
    assert (reopened.get("a%/1"), reopened.get("ab/1")) == (None, b"y")


def test_any_node_name_gets_its_own_folder_inside_the_root(tmp_path):
    names = ["..", "../x", "a/b", "a_b", "A_B", "", "é" * 400, "nul\0"]
    for name in names:
        NodeState(tmp_path, "..", name).put("k", name.encode())
    assert len(list(tmp_path.glob("*/*/state.sqlite"))) == len(names)


def test_an_earlier_holder_can_no_longer_write_or_release(tmp_path):
    NodeState(tmp_path, "d", "n", fence=5).put("k", b"new")
    stale = NodeState(tmp_path, "d", "n", fence=4)
    with pytest.raises(FencedError):
        stale.put("k", b"old")
    with pytest.raises(FencedError):
        stale.release("s", gaussian(2.0), b"old")
    assert (stale.get("k"), stale.epsilon()) == (b"new", 0)


def test_a_repeated_step_sends_the_stored_bytes_and_costs_nothing(tmp_path):
    NodeState(tmp_path, "d", "n").release("run", gaussian(2.0), b"first", step="1")
    restarted = NodeState(tmp_path, "d", "n", fence=1)
    assert restarted.release("run", gaussian(2.0), b"second", step="1") == b"first"
    assert restarted.epsilon() == gaussian(2.0).epsilon(1e-5)


def test_the_ledger_composes_steps_and_series(tmp_path):
    state = NodeState(tmp_path, "d", "n")
    for series, step in [("a", "1"), ("a", "2"), ("a", "3"), ("b", "1")]:
        state.release(series, gaussian(4.0), step.encode(), step)
    state.delete("")
    assert state.epsilon() == pytest.approx(gaussian(2.0).epsilon(1e-5))
    assert state.epsilon("b") == gaussian(4.0).epsilon(1e-5)
    assert (state.released("a", "2"), state.released("a", "3")) == (None, b"3")


def test_the_cap_refuses_and_records_nothing(tmp_path):
    state = NodeState(tmp_path, "d", "n", cap=3)
    state.release("a", gaussian(2.0), b"")
    with pytest.raises(RefusedError, match="past the cap of 3"):
        state.release("b", gaussian(2.0), b"")
    assert state.released("b") is None
    assert state.epsilon() < 3


def test_a_newer_or_damaged_file_is_refused_not_replaced(tmp_path):
    state = NodeState(tmp_path, "d", "n")
    state.put("k", b"x")
    with closing(sqlite3.connect(state.path)) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(FedlarkError, match="newer fedlark"):
        state.get("k")
    state.path.write_bytes(b"not a database" * 100)
    with pytest.raises(FedlarkError, match="cannot use the state of node 'n'"):
        state.epsilon()


def test_overlapped_commits_are_read_back_in_order_and_a_failed_one_is_never_forgotten(tmp_path):
    with Commits() as commits:
        states = [NodeState(tmp_path, "data", str(number), commits=commits) for number in range(40)]
        for value in (b"first", b"second"):
            for state in states:
                state.put("key", value)
        assert [state.get("key") for state in states] == [b"second"] * 40
        with states[0]._writing() as database:
            database.execute("DELETE FROM blobs")
            database.set_authorizer(lambda *asked: sqlite3.SQLITE_DENY)
        for _ in range(2):
            with pytest.raises(FedlarkError, match="cannot use the state of node '0'"):
                states[0].settle()
    assert NodeState(tmp_path, "data", "0").get("key") == b"second"
