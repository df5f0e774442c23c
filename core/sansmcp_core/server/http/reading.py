"""What a POST must be: JSON-RPC in its body, and headers that agree with that (spec: Streamable HTTP)."""

import json
import re
from base64 import b64decode
from collections.abc import Callable, Mapping
from typing import Any, NoReturn, TypeAlias

from sansmcp_core.protocol.errors import HEADER_MISMATCH, INVALID_PARAMS, PARSE_ERROR, UsageError
from sansmcp_core.protocol.headers import find_marks, marked_values
from sansmcp_core.protocol.jsonrpc import Json, deeper_than
from sansmcp_core.protocol.methods import CLIENT_REQUESTS, TASK_REQUESTS
from sansmcp_core.protocol.numbers import read_float
from sansmcp_core.protocol.revisions import LEGACY, MODERN, PROTOCOL_VERSION_KEY

from .refusals import HttpRefusal

SchemaOf: TypeAlias = Callable[[str], Mapping[str, Any] | None]  # a tool's input schema by its name, if it is known
JSON, EVENTS = "application/json", "text/event-stream"
VERSION, SESSION = "mcp-protocol-version", "mcp-session-id"
NAMED_BY = {name: method.named_by for name, method in (CLIENT_REQUESTS | TASK_REQUESTS).items() if method.named_by}
_UNWANTED = re.compile(r";\s*q=0(?:\.0*)?\s*$")


def accepts(headers: Mapping[str, str], kind: str) -> bool:
    ranges = (headers.get("accept") or "*/*").lower().split(",")
    wanted = {each.partition(";")[0].strip() for each in ranges if not _UNWANTED.search(each)}
    return not wanted.isdisjoint((kind, kind.partition("/")[0] + "/*", "*/*"))


def check_content_type(headers: Mapping[str, str]) -> None:
    # A browser sends text or a form anywhere, but asks before it sends JSON.
    if headers.get("content-type", "").partition(";")[0].strip().lower() != JSON:
        raise HttpRefusal(415, f"The Content-Type must be {JSON}")
    if headers.get("content-encoding", "identity").lower() != "identity":
        raise HttpRefusal(415, "The body must not be compressed")


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def parse(body: bytes | bytearray, max_depth: int) -> Any:
    try:
        value = json.loads(body.decode("utf-8-sig"), parse_float=read_float, parse_constant=_refuse_constant)
        if len(body) <= 2 * max_depth or not deeper_than(value, max_depth):
            return value
    except ValueError:
        raise HttpRefusal(400, "The body is not JSON in UTF-8", PARSE_ERROR) from None
    except RecursionError:
        pass
    raise HttpRefusal(400, f"The body is nested more than {max_depth} deep")


def request_id(message: Any) -> str | int | None:
    """None for anything but a request with an id that a reply can bear."""
    if type(message) is dict and "method" in message and type(message.get("id")) in (str, int):
        id: str | int = message["id"]
        return id
    return None


def check_message(message: Any) -> None:
    if type(message) is dict and message.get("jsonrpc") == "2.0":
        if "method" not in message:
            if "error" in message or ("result" in message and "id" in message):
                return
        elif type(message["method"]) is str and ("id" not in message or request_id(message) is not None):
            return
    raise HttpRefusal(400, "The body is not a JSON-RPC request, notification or response")


def member(value: Any, *path: str) -> Any:
    """What lies at `path`, or None if the message has some other shape."""
    for key in path:
        value = value.get(key) if type(value) is dict else None
    return value


def needs_no_session(message: Any, headers: Mapping[str, str]) -> bool:
    """Whether a POST is of the era that has no handshake. Any session id on such a POST is ignored."""
    stated = member(message, "params", "_meta", PROTOCOL_VERSION_KEY)
    if member(message, "method") == "initialize" and stated not in MODERN:
        return False
    if SESSION in headers:
        return stated in MODERN
    return stated is not None or headers.get(VERSION, LEGACY[0]) not in LEGACY


def check_mirrored(request: Json, headers: Mapping[str, str], schema_of: SchemaOf) -> None:
    """A proxy may have acted on the headers, so a request whose body says something else must not run."""
    method, params = request["method"], request.get("params")
    if type(version := member(params, "_meta", PROTOCOL_VERSION_KEY)) is not str:
        raise HttpRefusal(400, f"Invalid params for the request: _meta lacks {PROTOCOL_VERSION_KEY}", INVALID_PARAMS)
    _compare(headers, VERSION, version)
    _compare(headers, "mcp-method", method)
    if method in NAMED_BY and type(name := member(params, NAMED_BY[method])) is str:
        _compare(headers, "mcp-name", name)
        if method == "tools/call":
            _compare_arguments(headers, schema_of(name) or {}, member(params, "arguments"))


def _compare_arguments(headers: Mapping[str, str], schema: Mapping[str, Any], arguments: Any) -> None:
    try:
        marks = find_marks(schema)
    except ValueError:  # clients leave such a tool out, so none would know what to send
        return
    try:
        values = marked_values(marks, arguments)
    except UsageError as error:
        raise HttpRefusal(400, str(error), HEADER_MISMATCH) from None
    for name, path in marks.items():
        _compare(headers, name, values.get(name), is_number=type(member(arguments, *path)) in (int, float))


def _compare(headers: Mapping[str, str], name: str, wanted: str | None, *, is_number: bool = False) -> None:
    """With None for `wanted`, there must be no such header."""
    try:
        sent = _decode(headers[name]) if name in headers else None
    except ValueError:
        raise HttpRefusal(400, f"The header {name} is not well encoded", HEADER_MISMATCH) from None
    if sent is None and wanted is not None:
        raise HttpRefusal(400, f"The header {name} is missing", HEADER_MISMATCH)
    if sent != wanted and not (is_number and re.sub(r"\.0+$", "", sent or "") == wanted):
        raise HttpRefusal(400, f"The header {name} does not match the body", HEADER_MISMATCH)


def _decode(value: str) -> str:
    if not (value.isascii() and value.replace("\t", " ").isprintable()):
        raise ValueError(value)
    if value.startswith("=?base64?") and value.endswith("?="):
        return b64decode(value[len("=?base64?") : -len("?=")], validate=True).decode()
    return value
