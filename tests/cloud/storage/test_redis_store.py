import psutil
import pytest
import redis

from fedlark_cloud.storage.redis_store import RedisStore
from fedlark_cloud.storage.store import SqliteStore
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


def test_it_behaves_as_the_sqlite_store(store, tmp_path):
    reference = SqliteStore(tmp_path / "reference.sqlite")
    steps = [
        ({("a", "x"): b"1", ("a", "ü/\n"): b"\x00\xff", ("b", "x"): b""}, ()),
        ({("a", "x"): None, ("a", "never"): None}, ()),
        ({("b", "y"): b"after the drop"}, ["b", "absent"]),
        ({}, ()),
    ]
    for writes, drop in steps:
        store.write(writes, drop)
        reference.write(writes, drop)
        for bucket in "abc":
            assert store.items(bucket) == reference.items(bucket)
            for keys in ([], ["y", "x", "ü/\n"]):
                assert store.get(bucket, keys) == reference.get(bucket, keys)


def test_it_is_unavailable_while_redis_is_down_and_loses_nothing(store, deployment):
    store.write({("a", "x"): b"kept"})
    deployment.kill("redis")
    with pytest.raises(UnavailableError, match="waiting for Redis"):
        store.write({("a", "x"): b"lost"})
    deployment.revive("redis")
    assert until(lambda: store.items("a")) == {"x": b"kept"}


def test_a_full_redis_says_so_and_writes_nothing(store, deployment):
    store.write({("a", "x"): b"kept"})
    redis.Redis.from_url(deployment.redis_url, password=deployment.password).config_set("maxmemory", 1)
    with pytest.raises(UnavailableError, match="full"):
        store.write({("b", "y"): b"new"}, drop=["a"])
    assert (store.items("a"), store.items("b")) == ({"x": b"kept"}, {})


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
