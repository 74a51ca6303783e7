"""The door of the API. It refuses by default, and before any body is read."""

import time
from collections import Counter

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fedlark_cloud.rest.access import CSRF_HEADER, Access
from fedlark_cloud.rest.dashboard import SIGN_IN_PATH, sign_in_page
from fedlark_cloud.rest.errors import error_response

OPEN_PATHS = frozenset({"/healthz", "/v1/status", "/metrics"})
MAX_BODY_BYTES = 1 << 20
REQUESTS_PER_S = {"open": 2000, "operator": 1000, "stranger": 200}
"""For each client address. They are counted apart, so that a stranger cannot use up the operator's."""
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
        "base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "private, no-cache",
}


class Guard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access
        self._second = 0
        self._requests: Counter[tuple[str, str]] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = self._refusal(Request(scope)) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send_with_headers)

    def _refusal(self, request: Request) -> Response | None:
        path, has_token = request.scope["path"], self._access.has_token(request)
        is_operator = request.state.is_operator = self._access.is_operator(request)
        kind = "open" if path in OPEN_PATHS else "operator" if is_operator else "stranger"
        if self._count(kind, request.client.host if request.client else "") > REQUESTS_PER_S[kind]:
            return error_response(429, f"over {REQUESTS_PER_S[kind]} requests a second", {"Retry-After": "1"})
        is_signing_in = path == SIGN_IN_PATH or (path, request.method) == ("/", "POST")
        if kind == "stranger" and not is_signing_in:
            if path == "/":
                return sign_in_page()
            detail = "this route needs the admin token, as `Authorization: Bearer TOKEN`"
            return error_response(401, detail, {"WWW-Authenticate": "Bearer"})
        is_change = request.method not in ("GET", "HEAD") and not is_signing_in
        if kind == "operator" and is_change and not has_token and CSRF_HEADER not in request.headers:
            return error_response(403, f"a browser session must send the {CSRF_HEADER} header with a change")
        if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return error_response(413, f"the body is above the limit of {MAX_BODY_BYTES:,} bytes")
        return None

    def _count(self, kind: str, address: str) -> int:
        """Requests within this second of the clock."""
        if (second := int(time.monotonic())) != self._second:
            self._second, self._requests = second, Counter()
        self._requests[kind, address] += 1
        return self._requests[kind, address]
