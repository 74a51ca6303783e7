"""Who is the operator: the holder of the token, or a browser that has signed in."""

import hmac
import secrets
import time

from starlette.requests import HTTPConnection
from starlette.responses import Response

from fedlark_cloud.storage.store import Store
from fedlark_core.errors import FedlarkError

SESSION_S = 12 * 3600
CSRF_HEADER = "X-Fedlark"
"""Another origin cannot send a header of our own, since the cloud grants no CORS request."""
_SESSIONS = "sessions/1"
"""The bucket, with the version of its format: each session's expiry time, under its signed cookie."""


class Access:
    """A session lasts until it is signed out or expires. It outlives a restart, but not the token."""

    def __init__(self, token: str, store: Store, public_url: str | None = None) -> None:
        if not token:
            raise FedlarkError("the admin token is empty")
        self._token, self._store, self._public_url = token, store, public_url or ""
        self._expiries_s = {key: int(expiry) for key, expiry in store.items(_SESSIONS).items()}
        self.link_code = secrets.token_urlsafe(24)
        """Signs a browser in until the cloud stops. It stands in the log, so that the token need not."""
        # Browsers share cookies among the ports of a host, so each cloud names its own.
        self._cookie = f"fedlark_{self._sign('cookie')[:8]}"

    def has_token(self, request: HTTPConnection) -> bool:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and _equal(token.strip(), self._token)

    def is_operator(self, request: HTTPConnection) -> bool:
        return self.has_token(request) or time.time() < self._expiries_s.get(self._session(request), 0)

    def admits(self, secret: str) -> bool:
        """Whether this is the token or the link's code."""
        return _equal(secret, self._token) | _equal(secret, self.link_code)

    def start_session(self, request: HTTPConnection, response: Response) -> None:
        """It replaces the browser's earlier one, which could otherwise never be signed out."""
        value, now_s = secrets.token_urlsafe(32), int(time.time())
        self._forget([self._session(request), *(k for k, end_s in self._expiries_s.items() if end_s < now_s)])
        key, expiry_s = self._sign(f"session {value}"), now_s + SESSION_S
        self._store.write({(_SESSIONS, key): str(expiry_s).encode()})
        self._expiries_s[key] = expiry_s
        response.set_cookie(
            self._cookie, value, SESSION_S, secure=self._is_https(request), httponly=True, samesite="lax"
        )

    def end_session(self, request: HTTPConnection, response: Response) -> None:
        self._forget([self._session(request)])
        response.delete_cookie(self._cookie)

    def _forget(self, keys: list[str]) -> None:
        self._store.write({(_SESSIONS, key): None for key in keys})
        for key in keys:
            self._expiries_s.pop(key, None)

    def _session(self, request: HTTPConnection) -> str:
        return self._sign(f"session {request.cookies.get(self._cookie, '')}")

    def _is_https(self, request: HTTPConnection) -> bool:
        """As the browser sees it. Any sender is believed, since this only makes its own cookie stricter."""
        headers = request.headers
        return (
            request.url.scheme == "https"
            or headers.get("x-forwarded-proto", "").lower().startswith("https")
            or "proto=https" in headers.get("forwarded", "").lower().replace('"', "")
            or headers.get("origin", self._public_url).startswith("https:")
        )

    def _sign(self, message: str) -> str:
        return hmac.new(self._token.encode(), message.encode(), "sha256").hexdigest()


def _equal(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(), secret.encode())
