"""JSON replies, and errors in OpenAI's shape."""

import json
import logging
import traceback
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.responses import Response

from hfystore.errors import HfyError, InputError, ModelError, ReadError, WindowError

log = logging.getLogger("hfystore.server")

_KINDS = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_CODES = {401: "invalid_api_key", 404: "not_found", 413: "too_large", 429: "rate_limit_exceeded"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


class Refusal(HTTPException):
    def __init__(self, status: int, message: str, param: str | None = None) -> None:
        super().__init__(status, message, _HEADERS.get(status))
        self.param = param


def reply(value: Any) -> Response:
    return Response(to_json(value), media_type="application/json")


def describe(error: Exception) -> tuple[int, dict[str, Any], Mapping[str, str] | None]:
    """An error's status, body and headers. An unforeseen one is logged without its message."""
    status, message, headers = 500, str(error), None
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, InputError | ReadError):
        status = 400
    elif isinstance(error, ModelError):
        headers = {"x-should-retry": "false"}  # OpenAI's client would load the model twice more
    elif not isinstance(error, HfyError):
        message = f"internal error ({type(error).__name__})"
        log.error("%s\n%s", message, "".join(traceback.format_tb(error.__traceback__)))
    kind = _KINDS.get(status, "invalid_request_error" if status < 500 else "server_error")
    about = {"message": message[:2000], "type": kind, "param": getattr(error, "param", None)}
    code = "context_length_exceeded" if isinstance(error, WindowError) else _CODES.get(status)
    return status, {"error": about | {"code": code}}, headers


def error_reply(error: Exception) -> Response:
    status, body, headers = describe(error)
    return Response(json.dumps(body), status, headers, "application/json")
