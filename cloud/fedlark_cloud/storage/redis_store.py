"""The store seam on Redis: a hash for each bucket."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from fedlark_cloud.storage.pieces import PiecedStore, Writes
from fedlark_core.errors import FedlarkError, UnavailableError
from fedlark_core.wire.credentials import read_secret

log = logging.getLogger(__name__)
_PREFIX = "fedlark:"
_TIMEOUT_S = 10
_SMALL_BYTES = 2**20
_EVEN_IF_FULL = """#!lua flags=allow-oom
local at, arguments = 1, {DEL = 0, HDEL = 1, HSET = 2}
for _, key in ipairs(KEYS) do
    local last = at + arguments[ARGV[at]]
    redis.call(ARGV[at], key, unpack(ARGV, at + 1, last))
    at = last + 1
end"""
"""A full Redis refuses every transaction, even one that only deletes."""


class _PasswordFile(redis.CredentialProvider):
    """Read at each connection, since Redis may write it after the cloud has started."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def get_credentials(self) -> tuple[str]:
        return (read_secret(self._path),)


class RedisStore(PiecedStore):
    def __init__(self, url: str, password_file: Path | None = None) -> None:
        try:
            self._redis = redis.Redis.from_url(
                url,
                credential_provider=_PasswordFile(password_file) if password_file else None,
                socket_timeout=_TIMEOUT_S,
                socket_connect_timeout=2,
                retry=Retry(NoBackoff(), 1),  # Once, for a pooled connection that a restart has closed.
            )
        except ValueError:
            raise FedlarkError("the Redis address is not of the form redis://[:PASSWORD@]HOST:PORT") from None

    def _get(self, bucket: str, keys: Sequence[str]) -> list[bytes | None]:
        with _guard():
            return cast(list[bytes | None], self._redis.hmget(_PREFIX + bucket, list(keys))) if keys else []

    def _items(self, bucket: str) -> dict[str, bytes]:
        with _guard():
            found = cast(dict[bytes, bytes], self._redis.hgetall(_PREFIX + bucket))
        return {key.decode(): value for key, value in found.items()}

    def _keys(self, bucket: str) -> list[str]:
        with _guard():
            return [key.decode() for key in cast(list[bytes], self._redis.hkeys(_PREFIX + bucket))]

    def _write(self, writes: Writes, drop: Sequence[str]) -> None:
        commands: list[tuple[Any, ...]] = [("DEL", _PREFIX + bucket) for bucket in drop]
        commands += [
            ("HDEL", _PREFIX + bucket, key) if value is None else ("HSET", _PREFIX + bucket, key, value)
            for (bucket, key), value in writes.items()
        ]
        with _guard(), self._redis.pipeline(transaction=True) as step:
            try:
                for command in commands:
                    step.execute_command(*command)  # type: ignore[no-untyped-call]
                step.execute()
            except redis.ResponseError as error:
                if "maxmemory" not in str(error) or not _frees_room(writes, drop):
                    raise
                arguments = [part for name, _, *rest in commands for part in (name, *rest)]
                self._redis.eval(_EVEN_IF_FULL, len(commands), *(each[1] for each in commands), *arguments)

    def is_durable(self) -> bool:
        """False if Redis says that it could lose an acknowledged write. Hosted ones may not say."""
        with _guard():
            try:
                settings = cast(dict[str, str], self._redis.config_get("append*"))
            except redis.ResponseError:
                return True
        return settings.get("appendonly") == "yes" and settings.get("appendfsync") == "always"

    def close(self) -> None:
        self._redis.close()


def _frees_room(writes: Writes, drop: Sequence[str]) -> bool:
    """As deleting, cancelling or finishing a run does."""
    return sum(len(value) for value in writes.values() if value) <= (_SMALL_BYTES if drop else 0)


@contextmanager
def _guard() -> Iterator[None]:
    try:
        yield
    except redis.AuthenticationError:
        raise UnavailableError("waiting for Redis, which refuses the cloud's password") from None
    except (redis.ConnectionError, redis.TimeoutError) as error:
        log.debug("Redis: %s", error)
        raise UnavailableError("waiting for Redis, which is down, still loading, or out of disk") from None
    except redis.RedisError as error:
        log.debug("Redis: %s", error)
        is_full = any(word in str(error) for word in ("MISCONF", "maxmemory"))
        cause = "its disk or memory is full" if is_full else type(error).__name__
        raise UnavailableError(f"waiting for Redis, which cannot store the run: {cause}") from None
