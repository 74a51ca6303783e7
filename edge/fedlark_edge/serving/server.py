"""Serves a node's predictions to programs on the same machine, from the models in the edge's state folder."""

import json
import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import ValidationError

from fedlark_core.config.build import explain
from fedlark_core.config.section import Section
from fedlark_core.errors import FedlarkError
from fedlark_edge.serving import links
from fedlark_edge.serving.kept import current_predictor

MAX_REQUEST_BYTES = 1_000_000
_LOOPBACK = "127.0.0.1"
_IDLE_S = 300
_ROUTES = ("/predict", *links.ROUTES)


_Row = dict[str, float | str | None]


class _Request(Section):
    row: _Row | None = None
    reports: list[_Row] | None = None
    """In place of `row`: a raw srsRAN log's latest lines, to predict the report that follows them."""
    node: str | None = None
    method: str | None = None
    dataset: str | None = None


def _answer(state_dir: Path, body: bytes) -> dict[str, Any]:
    request = _Request.model_validate_json(body)
    kept, predictor = current_predictor(state_dir, request.node, request.method, request.dataset)
    if (request.row is None) == (request.reports is None):
        raise FedlarkError("give either row or reports")
    row = predictor.next_row(pd.DataFrame(request.reports)) if request.row is None else request.row
    answer: dict[str, Any] = {"run": kept.run, "method": kept.method}
    probabilities = dict(zip(predictor.classes, predictor.probabilities(row).tolist(), strict=True))
    if predictor.predicts_errors:
        answer["error_probability"] = probabilities["1"]
    return answer | {"probabilities": probabilities}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    timeout = _IDLE_S
    wbufsize = -1  # One write an answer; two would wait for a delayed TCP acknowledgement.
    state_dir: Path
    controllers: links.Links

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not (
            length.isascii() and length.isdigit() and len(length) < 20 and int(length) <= MAX_REQUEST_BYTES
        ):
            self.close_connection = True
            return self._refuse(
                HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
                f"send at most {MAX_REQUEST_BYTES:,} bytes, with a Content-Length",
            )
        body = self.rfile.read(int(length))
        if (
            "Origin" in self.headers
        ):  # Browsers add it to every POST, and a web page must not reach the model.
            return self._refuse(HTTPStatus.FORBIDDEN, "web pages may not ask for predictions")
        if self.path not in _ROUTES:
            return self._refuse(HTTPStatus.NOT_FOUND, f"the routes are {', '.join(_ROUTES)}")
        try:
            if self.path in links.ROUTES:
                return self._send(HTTPStatus.OK, self.controllers.answer(self.path, body))
            return self._send(HTTPStatus.OK, _answer(self.state_dir, body))
        except ValidationError as error:
            return self._refuse(HTTPStatus.BAD_REQUEST, explain(error))
        except FedlarkError as error:
            return self._refuse(HTTPStatus.BAD_REQUEST, str(error))

    def handle_expect_100(self) -> bool:
        proceed = super().handle_expect_100()
        self.wfile.flush()
        return proceed

    def _refuse(self, status: HTTPStatus, cause: str) -> None:
        self._send(status, {"detail": cause})

    def _send(self, status: HTTPStatus, answer: dict[str, Any]) -> None:
        body = json.dumps(answer).encode() + b"\n"
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """A radio asks for every frame: a line each would drown the agent's log."""


def _remove_if_stale(path: Path) -> None:
    """A killed agent leaves its socket file behind."""
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe:
            try:
                probe.connect(str(path))
            except ConnectionRefusedError:
                path.unlink()


def _listening(address: str, handler: type[_Handler]) -> socketserver.BaseServer:
    server: socketserver.ThreadingTCPServer | socketserver.ThreadingUnixStreamServer
    if address.isdecimal():
        server = socketserver.ThreadingTCPServer((_LOOPBACK, int(address)), handler, bind_and_activate=False)
        server.allow_reuse_address = True
    elif ":" in address or not address:
        raise FedlarkError(
            f"predictions stay on this machine: give a port or a socket's path, not {address!r}"
        )
    elif not hasattr(socket, "AF_UNIX"):
        raise FedlarkError(f"this system has no Unix sockets: serve predictions at a port, not {address!r}")
    else:
        server = socketserver.ThreadingUnixStreamServer(address, handler, bind_and_activate=False)
    server.daemon_threads = True
    try:
        if not address.isdecimal():
            _remove_if_stale(Path(address))
        server.server_bind()
        if not address.isdecimal():
            Path(address).chmod(0o600)
        server.server_activate()
    except (OSError, OverflowError) as error:
        server.server_close()
        raise FedlarkError(f"cannot serve predictions at {address}: {error}") from error
    return server


@contextmanager
def serving(address: str, state_dir: Path) -> Iterator[str]:
    """Serves in the background at a port of 127.0.0.1 (0 picks one), or at a socket for this user alone.

    Gives the address as bound.
    """
    controllers = links.Links(state_dir)
    handler = type("Handler", (_Handler,), {"state_dir": state_dir, "controllers": controllers})
    with _listening(address, handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.1,), name="predictions", daemon=True).start()
        try:
            bound = server.server_address
            yield f"http://{_LOOPBACK}:{bound[1]}" if isinstance(bound, tuple) else address
        finally:
            server.shutdown()
            controllers.close()
            if not address.isdecimal():
                Path(address).unlink(missing_ok=True)
