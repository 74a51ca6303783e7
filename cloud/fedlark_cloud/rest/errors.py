"""Every failure becomes one `Error` body."""

import json
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from fedlark_cloud.rest.models import Error
from fedlark_core.errors import FedlarkError, UnavailableError

_MAX_DETAIL_CHARS = 1000
_MEANINGS = {
    400: ("bad_request", "The body is not JSON."),
    401: ("unauthorized", "The token is missing or wrong."),
    403: ("forbidden", "A browser session changed something without the `X-Fedlark` header."),
    404: ("not_found", "There is no such thing."),
    405: ("method_not_allowed", "The route has no such method."),
    409: ("conflict", "The run has not produced this yet."),
    413: ("too_large", "The body is above the limit."),
    422: ("invalid", "A value is refused; `detail` names it."),
    429: ("too_many_requests", "A rate limit was passed."),
    500: ("internal", "A fault in the cloud."),
    503: ("unavailable", "The store is down."),
}


def documented(*statuses: int) -> dict[int | str, dict[str, Any]]:
    schema = {"application/json": {"schema": {"$ref": f"#/components/schemas/{Error.__name__}"}}}
    return {status: {"description": _MEANINGS[status][1], "content": schema} for status in statuses}


def error_response(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    code = _MEANINGS[status][0] if status in _MEANINGS else HTTPStatus(status).name.lower()
    # ASCII JSON, since the detail may quote text that is not valid Unicode.
    body = json.dumps({"code": code, "detail": detail[:_MAX_DETAIL_CHARS]})
    return Response(body, status, headers, media_type="application/json")


def handle_errors(app: FastAPI) -> None:
    @app.exception_handler(HTTPException)
    async def refused(_: Request, error: HTTPException) -> Response:
        return error_response(error.status_code, error.detail, error.headers)

    @app.exception_handler(RequestValidationError)
    async def malformed(_: Request, error: RequestValidationError) -> Response:
        fault = error.errors()[0]
        if fault["type"] == "json_invalid" or isinstance(fault.get("input"), bytes):
            return error_response(400, "the body must be JSON, sent as Content-Type: application/json")
        where = ".".join(map(str, fault["loc"][1:] or fault["loc"]))
        return error_response(422, f"{where}: {fault['msg']}")

    @app.exception_handler(FedlarkError)
    async def explained(_: Request, error: FedlarkError) -> Response:
        return error_response(503 if isinstance(error, UnavailableError) else 422, str(error))

    @app.exception_handler(Exception)
    async def unexpected(_: Request, __: Exception) -> Response:
        return error_response(500, "the cloud met a fault, which its log describes")
