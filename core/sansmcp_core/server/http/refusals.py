"""Errors, as JSON-RPC messages and as statuses."""

from collections.abc import Mapping
from typing import Any

from sansmcp_core.protocol.errors import (
    HEADER_MISMATCH,
    INVALID_PARAMS,
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    MISSING_REQUIRED_CLIENT_CAPABILITY,
    UNSUPPORTED_PROTOCOL_VERSION,
)
from sansmcp_core.protocol.jsonrpc import Json

# The HTTP status of these errors outside a session. In a session, a 404 would mean that the session has ended.
STATUS_OF_ERROR = {
    METHOD_NOT_FOUND: 404,
    INVALID_REQUEST: 400,
    INVALID_PARAMS: 400,
    HEADER_MISMATCH: 400,
    MISSING_REQUIRED_CLIENT_CAPABILITY: 400,
    UNSUPPORTED_PROTOCOL_VERSION: 400,
}


class HttpRefusal(Exception):
    """A request is turned away, and none of its messages is delivered."""

    def __init__(self, status: int, text: str, code: int = INVALID_REQUEST, headers: Mapping[str, str] = {}) -> None:
        super().__init__(text)
        self.status, self.text, self.code, self.headers = status, text, code, headers


def error_reply(id: Any, code: int, text: str) -> Json:
    """An error response. If `id` is None it is left out, as the specification has it for an error of no request."""
    return {"jsonrpc": "2.0", **({} if id is None else {"id": id}), "error": {"code": code, "message": text}}
