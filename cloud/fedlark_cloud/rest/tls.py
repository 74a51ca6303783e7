"""TLS for REST. One port takes both HTTPS and plain HTTP, and plain HTTP is for this machine alone."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from fedlark_cloud.rest.errors import error_response
from fedlark_cloud.rest.guard import OPEN_PATHS
from fedlark_core.errors import FedlarkError
from fedlark_core.wire.hosts import is_loopback

_TLS_FIRST_BYTE = b"\x16"
_FIRST_BYTE_S = 20
_RETRY_S = 0.1


def server_context(certificate: Path, key: Path) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        is_form = isinstance(error, ssl.SSLError)
        cause = "they must be a matching pair in PEM, with no password" if is_form else error.strerror
        raise FedlarkError(f"cannot use the certificate {certificate} with the key {key}: {cause}") from None
    return context


async def accept_both(
    listener: socket.socket, protocol: Callable[[], asyncio.Protocol], context: ssl.SSLContext | None
) -> None:
    """Serves each connection with or without TLS, as its first byte asks."""
    loop, opening = asyncio.get_running_loop(), set()

    async def take(connection: socket.socket) -> None:
        try:
            is_tls = await _peek(connection) == _TLS_FIRST_BYTE
            await loop.connect_accepted_socket(protocol, connection, ssl=context if is_tls else None)
        except OSError:
            connection.close()

    listener.setblocking(False)
    while True:
        try:
            connection, _ = await loop.sock_accept(listener)
        except OSError:  # Such as too many open files, which passes.
            await asyncio.sleep(_RETRY_S)
            continue
        opening.add(task := asyncio.create_task(take(connection)))
        task.add_done_callback(opening.discard)


async def _peek(connection: socket.socket) -> bytes:
    with suppress(BlockingIOError):
        return connection.recv(1, socket.MSG_PEEK)
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(connection, readable.set)
    try:
        await asyncio.wait_for(readable.wait(), _FIRST_BYTE_S)
    finally:
        loop.remove_reader(connection)
    return connection.recv(1, socket.MSG_PEEK)


class RequireTls:
    """Refuses plain HTTP that has crossed a network, so that nobody works that way unawares.

    Behind a container's published port the sender's address is lost, so the headers count too. Forging
    them gains nothing: it exposes only the forger's own traffic, and the token is still needed.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http" and not _is_safe(Request(scope)):
            app = error_response(403, "plain HTTP is served only at 127.0.0.1: write https:// instead")
        await app(scope, receive, send)


def _is_safe(request: Request) -> bool:
    host = request.headers.get("host", "")
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    return (
        "https" in (request.scope["scheme"], request.headers.get("x-forwarded-proto", "").partition(",")[0])
        or is_loopback(name)
        or is_loopback(request.client.host if request.client else "")
        or (request.scope["path"] in OPEN_PATHS and "authorization" not in request.headers)
    )
