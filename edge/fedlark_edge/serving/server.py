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
from urllib.parse import urlsplit

import pandas as pd
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import ValidationError

from fedlark_core.config.build import explain
from fedlark_core.config.section import Section
from fedlark_core.errors import FedlarkError
from fedlark_edge.serving import links, metrics
from fedlark_edge.serving.desk import Desk, Station
from fedlark_edge.serving.predictor import Row

MAX_REQUEST_BYTES = 1_000_000
_LOOPBACK = "127.0.0.1"
_IDLE_S = 300
_ROUTES = ("/predict", "/observe", *links.ROUTES)


_Row = dict[str, float | str | None]


class _Example(Section):
    row: _Row | dict[str, list[Any]] | None = None
    rows: list[_Row] | None = None
    """In place of `row`, for a model with a history: the latest rows, oldest first."""
    reports: list[_Row] | None = None
    """In place of `row`: a raw srsRAN log's latest lines, to predict the report that follows them."""
    node: str | None = None
    dataset: str | None = None

    def row_for(self, station: Station) -> Row | list[Row]:
        if [self.row, self.rows, self.reports].count(None) != 2:
            raise FedlarkError("give one of row, rows and reports")
        if self.rows is not None:
            return list(self.rows)
        return station.predictor.next_row(pd.DataFrame(self.reports)) if self.row is None else self.row


class _Request(_Example):
    method: str | None = None


class _Outcome(_Example):
    outcome: bool | float | str | list[Any]


def _source(station: Station) -> dict[str, Any]:
    return {"run": station.kept.run, "method": station.kept.method, "fleet": station.kept.is_fleets}


def _observe(desk: Desk, body: bytes) -> dict[str, Any]:
    request = _Outcome.model_validate_json(body)
    station = desk.own_station(request.node, request.dataset)
    station.observe(request.row_for(station), request.outcome)
    return _source(station)


def _answer(desk: Desk, body: bytes) -> dict[str, Any]:
    request = _Request.model_validate_json(body)
    station = desk.station(request.node, request.dataset, request.method)
    predictor, answer = station.predictor, _source(station)
    found = station.answer(request.row_for(station))
    if array := predictor.model.encoding.form.target_array:
        return answer | {"prediction": {array.name: found.reshape(array.real_shape).tolist()}}
    if predictor.targets:
        return answer | {"prediction": dict(zip(predictor.targets, found.tolist(), strict=True))}
    probabilities = dict(zip(predictor.classes, found.tolist(), strict=True))
    if predictor.predicts_errors:
        answer["error_probability"] = probabilities["1"]
    return answer | {"probabilities": probabilities}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    timeout = _IDLE_S
    wbufsize = -1  # One write an answer; two would wait for a delayed TCP acknowledgement.
    desk: Desk
    controllers: links.Links

    def do_GET(self) -> None:
        # A web page can give its own name to this address, and its GET then carries no Origin.
        host = self.headers.get("Host", _LOOPBACK).rpartition(":")
        if isinstance(self.client_address, tuple) and (host[0] or host[2]) not in (_LOOPBACK, "localhost"):
            return self._refuse(HTTPStatus.FORBIDDEN, f"ask at {_LOOPBACK} or localhost")
        if (route := urlsplit(self.path).path) == "/metrics":
            text = metrics.Metrics(self.desk, self.controllers).text()
            return self._send_bytes(HTTPStatus.OK, text, CONTENT_TYPE_LATEST)
        if route != "/health":
            return self._refuse(HTTPStatus.NOT_FOUND, "GET has /health and /metrics; the rest takes POST")
        health = metrics.health(self.desk)
        return self._send(
            HTTPStatus.OK if health["serving_nodes"] else HTTPStatus.SERVICE_UNAVAILABLE, health
        )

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
            answer = _observe if self.path == "/observe" else _answer
            return self._send(HTTPStatus.OK, answer(self.desk, body))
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
        self._send_bytes(status, json.dumps(answer).encode() + b"\n", "application/json")

    def _send_bytes(self, status: HTTPStatus, body: bytes, content_type: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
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
def serving(address: str, state: Path | Desk) -> Iterator[str]:
    """Serves in the background at a port of 127.0.0.1 (0 picks one), or at a socket for this user alone.

    Gives the address as bound.
    """
    desk = state if isinstance(state, Desk) else Desk(state)
    controllers = links.Links(desk.state_dir)
    handler = type("Handler", (_Handler,), {"desk": desk, "controllers": controllers})
    with _listening(address, handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.1,), name="predictions", daemon=True).start()
        try:
            bound = server.server_address
            yield f"http://{_LOOPBACK}:{bound[1]}" if isinstance(bound, tuple) else address
        finally:
            server.shutdown()
            controllers.close()
            desk.close()
            if not address.isdecimal():
                Path(address).unlink(missing_ok=True)
