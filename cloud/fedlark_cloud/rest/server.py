"""Serving the application on a thread of its own."""

import asyncio
import logging
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

import uvicorn
from fastapi import FastAPI

from fedlark_cloud.rest.dashboard import SIGN_IN_PATH
from fedlark_cloud.rest.tls import RequireTls, accept_both
from fedlark_core.errors import FedlarkError
from fedlark_core.wire.hosts import is_loopback

log = logging.getLogger(__name__)
_SHUTDOWN_S = 2
_BACKLOG = 2048


@contextmanager
def serving(
    app: FastAPI, host: str, port: int, public_url: str | None = None, tls: ssl.SSLContext | None = None
) -> Iterator[int]:
    """Yields the port, which accepts connections from then on. Logs the link that signs a browser in."""
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=_BACKLOG
        )
    except (OSError, OverflowError) as error:
        raise FedlarkError(f"cannot serve REST on {host} port {port}: {error}") from None
    # Connections inherit it. Without it, a response's body waits 40 ms for the acknowledgement of its head.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    port = listener.getsockname()[1]
    config = uvicorn.Config(
        RequireTls(app),
        log_config=None,
        log_level="warning",
        access_log=False,
        lifespan="off",
        ws="none",
        server_header=False,
        timeout_graceful_shutdown=_SHUTDOWN_S,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=_serve, args=(server, listener, tls), name="rest", daemon=True)
    thread.start()
    shown_host = "127.0.0.1" if host in ("", "0.0.0.0") else f"[{host}]" if ":" in host else host
    url = (public_url or f"http://{shown_host}:{port}").rstrip("/")
    if url.startswith("http://") and not is_loopback(urlsplit(url).hostname or ""):
        url = url.replace("http", "https", 1)  # The link holds a secret.
    log.info("dashboard: %s%s?code=%s", url, SIGN_IN_PATH, app.state.access.link_code)
    try:
        yield port
    finally:
        server.should_exit = True
        app.state.events.close()
        thread.join(_SHUTDOWN_S + 1)
        listener.close()


def _serve(server: uvicorn.Server, listener: socket.socket, tls: ssl.SSLContext | None) -> None:
    """uvicorn gets no socket of its own, since it would serve only one scheme there."""

    def protocol() -> asyncio.Protocol:
        return server.config.http_protocol_class(server.config, server.server_state, {})  # type: ignore[call-arg]

    async def serve() -> None:
        server.config.load()
        accepting = asyncio.create_task(accept_both(listener, protocol, tls))
        await server.serve([])
        accepting.cancel()

    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
        runner.run(serve())
