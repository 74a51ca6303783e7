import random

import psutil
import pytest
import redis

from fedlark_cloud.storage import pieces
from fedlark_cloud.storage.redis_store import RedisStore
from fedlark_cloud.storage.run_store import RunStore
from fedlark_cloud.storage.store import SqliteStore
from fedlark_core.config.run import RunConfig
from fedlark_core.errors import FedlarkError, UnavailableError
from support.deployment import Deployment, until


@pytest.fixture
def deployment(tmp_path):
    with Deployment(tmp_path) as deployment:
        deployment.start_redis()
        yield deployment


@pytest.fixture
def store(deployment):
    store = RedisStore(deployment.redis_url, deployment.folder / "password")
    until(store.is_durable)
    return store


def client(deployment):
    return redis.Redis.from_url(deployment.redis_url, password=deployment.password)


def test_it_behaves_as_the_sqlite_store(store, tmp_path):
    reference = SqliteStore(tmp_path / "reference.sqlite")
    steps = [
        ({("a", "x"): b"1", ("a", "ü/\n"): b"\x00\xff", ("b", "x"): b""}, ()),
        ({("a", "x"): None, ("a", "never"): None}, ()),
        ({("b", "y"): b"after the drop"}, ["b", "absent"]),
        ({}, ()),
        (
            {("c", "x"): bytes(pieces.PIECE_BYTES + 1), ("c", "y"): b"\0fedlark pieces 1\0 in look only"},
            ["c"],
        ),
    ]
    for writes, drop in steps:
        store.write(writes, drop)
        reference.write(writes, drop)
        for bucket in "abc":
            assert store.items(bucket) == reference.items(bucket)
            for keys in ([], ["y", "x", "ü/\n"]):
                assert store.get(bucket, keys) == reference.get(bucket, keys)
        assert all(store.get(bucket, [key]) == [blob] for (bucket, key), blob in writes.items())


def test_it_is_unavailable_while_redis_is_down_and_loses_nothing(store, deployment):
    store.write({("a", "x"): b"kept"})
    deployment.kill("redis")
    with pytest.raises(UnavailableError, match="waiting for Redis"):
        store.write({("a", "x"): b"lost"})
    deployment.revive("redis")
    assert until(lambda: store.items("a")) == {"x": b"kept"}


def test_a_full_redis_says_so_and_writes_nothing(store, deployment):
    store.write({("a", "x"): b"kept"})
    client(deployment).config_set("maxmemory", 1)
    with pytest.raises(UnavailableError, match="full"):
        store.write({("b", "y"): b"new", ("a", "x"): None})
    assert (store.items("a"), store.items("b")) == ({"x": b"kept"}, {})


def test_a_full_redis_is_freed_by_cancelling_and_deleting_runs(store, deployment):
    runs, raw = RunStore(store), client(deployment)
    old, stuck = runs.create(RunConfig()), runs.create(RunConfig())
    runs.save(old, {(f"run/{old.id}/results", "result"): bytes(20_000_000)})
    runs.save(stuck, {(f"run/{stuck.id}/work", "stage"): bytes(5_000_000)})
    raw.config_set("maxmemory", 15_000_000)
    with pytest.raises(UnavailableError, match="full"):
        runs.create(RunConfig())
    runs.save(stuck.model_copy(update={"state": "cancelled"}))
    runs.delete(old.id)
    new = runs.create(RunConfig())
    assert RunStore(store).states() == runs.states() == {stuck.id: "cancelled", new.id: "waiting"}


def test_a_blob_over_the_limit_of_redis_is_stored_whole_or_not_at_all(store, deployment, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 2**19)
    raw, (first, second) = client(deployment), (random.Random(seed).randbytes(3_000_000) for seed in (1, 2))
    raw.config_set("proto-max-bulk-len", 2**20)
    store.write({("a", "x"): first, ("a", "round"): b"1"})
    raw.config_set("maxmemory", raw.info()["used_memory"] + 2_000_000)
    for _ in range(3):
        with pytest.raises(UnavailableError, match="full"):
            store.write({("a", "x"): second, ("a", "round"): b"2"})
    assert store.items("a") == {"x": first, "round": b"1"}
    raw.config_set("maxmemory", 0)
    store.write({("a", "x"): second})
    assert store.get("a", ["x"]) == [second]
    assert raw.hlen("fedlark:pieces") == 6
    store.write({}, drop=["a"])
    assert raw.keys() == []


def test_the_list_of_runs_follows_another_writer_and_a_wiped_redis(store, deployment):
    ours, theirs = RunStore(store), RunStore(store)
    first, second = ours.create(RunConfig()), theirs.create(RunConfig())
    theirs.save(first.model_copy(update={"state": "failed"}))
    assert list(ours.states().items()) == [(first.id, "failed"), (second.id, "waiting")]
    client(deployment).flushall()
    assert ours.states() == {}


def test_a_write_torn_by_a_full_disk_is_undone_whole(store, deployment):
    store.write({("a", "x"): b"kept"})
    deployment.process("redis").rlimit(psutil.RLIMIT_FSIZE, (50_000, 50_000))
    with pytest.raises(UnavailableError, match="out of disk"):
        store.write({("b", "y"): bytes(100_000)}, drop=["a"])
    deployment.kill("redis")
    deployment.revive("redis")
    assert until(lambda: [store.items("a"), store.items("b")]) == [{"x": b"kept"}, {}]


@pytest.mark.usefixtures("store")
@pytest.mark.parametrize("password", ["", ":wrong@"])
def test_a_missing_or_wrong_password_is_named(deployment, password):
    with pytest.raises(UnavailableError, match="password"):
        RedisStore(deployment.redis_url.replace("//", f"//{password}")).items("a")


def test_a_malformed_address_is_not_echoed():
    with pytest.raises(FedlarkError, match="not of the form") as caught:
        RedisStore(":secret@host")
    assert "secret" not in str(caught.value)
