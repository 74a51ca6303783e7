"""The store seam on Redis: a hash for each bucket."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import cast

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from fedlark_cloud.storage.store import Writes
from fedlark_core.errors import FedlarkError, UnavailableError
from fedlark_core.wire.credentials import read_secret

log = logging.getLogger(__name__)
_PREFIX = "fedlark:"
_TIMEOUT_S = 10


class _PasswordFile(redis.CredentialProvider):
    """Read at each connection, since Redis may write it after the cloud has started."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def get_credentials(self) -> tuple[str]:
        return (read_secret(self._path),)


class RedisStore:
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

    def get(self, bucket: str, keys: Sequence[str]) -> list[bytes | None]:
        with _guard():
            return cast(list[bytes | None], self._redis.hmget(_PREFIX + bucket, list(keys))) if keys else []

    def items(self, bucket: str) -> dict[str, bytes]:
        with _guard():
            found = cast(dict[bytes, bytes], self._redis.hgetall(_PREFIX + bucket))
        return {key.decode(): value for key, value in found.items()}

    def write(self, writes: Writes, drop: Sequence[str] = ()) -> None:
        with _guard(), self._redis.pipeline(transaction=True) as step:
            for bucket in drop:
                step.delete(_PREFIX + bucket)
            for (bucket, key), value in writes.items():
                if value is None:
                    step.hdel(_PREFIX + bucket, key)
                else:
                    step.hset(_PREFIX + bucket, key, value)
            step.execute()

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
