"""Who is the operator: the holder of the token, or a browser that has signed in."""

import hmac
import secrets
import time

from starlette.requests import HTTPConnection
from starlette.responses import Response

from fedlark_core.errors import FedlarkError

SESSION_S = 12 * 3600
CSRF_HEADER = "X-Fedlark"
"""Another origin cannot send a header of our own, since the cloud grants no CORS request."""


class Access:
    """A session is its expiry time, signed with the token. So it outlives a restart, but not the token."""

    def __init__(self, token: str) -> None:
        if not token:
            raise FedlarkError("the admin token is empty")
        self._token = token
        self.link_code = secrets.token_urlsafe(24)
        """Signs a browser in until the cloud stops. It stands in the log, so that the token need not."""
        # Browsers share cookies among the ports of a host, so each cloud names its own.
        self._cookie = f"fedlark_{self._sign('cookie')[:8]}"

    def has_token(self, request: HTTPConnection) -> bool:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and _equal(token.strip(), self._token)

    def has_session(self, request: HTTPConnection) -> bool:
        expiry, _, signature = request.cookies.get(self._cookie, "").partition(".")
        return _equal(signature, self._sign(f"session {expiry}")) and time.time() < int(expiry)

    def admits(self, secret: str) -> bool:
        """Whether this is the token or the link's code."""
        return _equal(secret, self._token) | _equal(secret, self.link_code)

    def start_session(self, response: Response, is_https: bool) -> None:
        expiry = int(time.time()) + SESSION_S
        value = f"{expiry}.{self._sign(f'session {expiry}')}"
        response.set_cookie(self._cookie, value, SESSION_S, secure=is_https, httponly=True, samesite="lax")

    def end_session(self, response: Response) -> None:
        response.delete_cookie(self._cookie)

    def _sign(self, message: str) -> str:
        return hmac.new(self._token.encode(), message.encode(), "sha256").hexdigest()


def _equal(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(), secret.encode())
