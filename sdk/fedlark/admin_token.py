"""Finding the admin token of a cloud on this machine."""

from collections.abc import Iterator
from contextlib import suppress

from fedlark_core.errors import FedlarkError
from fedlark_core.wire.home import Home

DEFAULT_PORT = 8000


def local_tokens(port: int) -> Iterator[str]:
    """That of the container which publishes this port, then that of a plain `fedlark cloud`."""
    from fedlark.containers import engine, token_at

    found = None
    with suppress(FedlarkError), engine() as docker:
        found = token_at(docker, port)
    if found:
        yield found
    with suppress(OSError):
        yield Home().admin_token.read_text(encoding="utf-8-sig").strip()
