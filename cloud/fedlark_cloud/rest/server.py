"""Serving the application on a thread of its own."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI

from fedlark_cloud.rest.dashboard import SIGN_IN_PATH
from fedlark_core.errors import FedlarkError

log = logging.getLogger(__name__)
_SHUTDOWN_S = 2


@contextmanager
def serving(app: FastAPI, host: str, port: int, public_url: str | None = None) -> Iterator[int]:
    """Yields the port, which accepts connections from then on. Logs the link that signs a browser in."""
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, OverflowError) as error:
        raise FedlarkError(f"cannot serve REST on {host} port {port}: {error}") from None
    # Connections inherit it. Without it, a response's body waits 40 ms for the acknowledgement of its head.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    port = listener.getsockname()[1]
    config = uvicorn.Config(
        app,
        log_config=None,
        log_level="warning",
        access_log=False,
        lifespan="off",
        ws="none",
        server_header=False,
        timeout_graceful_shutdown=_SHUTDOWN_S,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="rest", daemon=True)
    thread.start()
    shown_host = "127.0.0.1" if host in ("", "0.0.0.0") else f"[{host}]" if ":" in host else host
    url = (public_url or f"http://{shown_host}:{port}").rstrip("/")
    log.info("dashboard: %s%s?code=%s", url, SIGN_IN_PATH, app.state.access.link_code)
    try:
        yield port
    finally:
        server.should_exit = True
        app.state.events.close()
        thread.join(_SHUTDOWN_S + 1)
        listener.close()
