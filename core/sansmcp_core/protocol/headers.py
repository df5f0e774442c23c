"""Values from a message that travel in HTTP headers too (spec: Streamable HTTP, request metadata)."""

import re
from base64 import b64encode
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from sansmcp_core.jsonschema.keywords import subschemas

from .errors import UsageError, excerpt
from .methods import Method

MARK = "x-mcp-header"
TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
MAX_SAFE_INTEGER = 2**53 - 1
MARKABLE = ("string", "integer", "boolean")
# Framing and the protocol's own headers are not the user's to set.
RESERVED = frozenset(
    [
        "accept",
        "accept-encoding",
        "connection",
        "content-length",
        "content-type",
        "host",
        "last-event-id",
        "mcp-method",
        "mcp-name",
        "mcp-protocol-version",
        "mcp-session-id",
        "transfer-encoding",
    ]
)

Marks: TypeAlias = dict[str, tuple[str, ...]]  # header name: path to its argument


class Mirror:
    """Says which values of a request go in its headers: its name or URI, and the arguments that its tool marks."""

    def __init__(self, max_tools: int) -> None:
        self._max_tools = max_tools
        self._marks: dict[str, Marks] = {}  # by tool: the last seen, however old, since a wrong guess is only refused

    @property
    def has_marks(self) -> bool:
        return bool(self._marks)

    def learn(self, tools: list[Any]) -> dict[int, str]:
        """Note the marks in one page of tools. Returns the flaw of each tool with an invalid one, by its index."""
        if len(self._marks) > self._max_tools:
            self._marks = {}
        flaws = {}
        for index, tool in enumerate(tools):
            if type(tool) is dict and type(name := tool.get("name")) is str:
                self._marks.pop(name, None)
                try:
                    if marks := find_marks(tool.get("inputSchema") or {}):
                        self._marks[name] = marks
                except ValueError as flaw:
                    flaws[index] = str(flaw)
        return flaws

    def headers(self, method: Method, params: Mapping[str, Any] | None) -> dict[str, str] | None:
        """Values for `Envelope.headers`, not yet encoded."""
        if not (method.named_by and params and isinstance(name := params.get(method.named_by), str)):
            return None
        if method.name == "tools/call" and name in self._marks:
            return {"mcp-name": name, **marked_values(self._marks[name], params.get("arguments"))}
        return {"mcp-name": name}


def routing_headers(version: str, method: str) -> tuple[tuple[str, str], ...]:
    """Those of every message that bears its revision in `_meta`."""
    return ("mcp-protocol-version", encode_value(version)), ("mcp-method", encode_value(method))


def encode_value(text: str) -> str:
    if text.isascii() and text.isprintable() and text == text.strip():
        if not (text.startswith("=?base64?") and text.endswith("?=")):
            return text
    return f"=?base64?{b64encode(text.encode(errors='replace')).decode()}?="


def check_header(name: str, value: str) -> tuple[str, str]:
    """A user's header, ready to send. The error never quotes the value, which may be a secret."""
    if not isinstance(name, str) or not TOKEN.fullmatch(name):
        raise UsageError("A header's name must be one word, with no space or colon")
    if not isinstance(value, str) or not (value.isascii() and value.strip().replace("\t", " ").isprintable()):
        raise UsageError(f"The value of the header {name} must be one line of ASCII text")
    return name.lower(), value.strip()


def check_call_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """The headers of one call, ready to send."""
    if not isinstance(headers, Mapping):
        raise UsageError("`headers` must be a mapping of names to values")
    checked = dict(check_header(name, value) for name, value in headers.items())
    for name in checked:
        if name in RESERVED or name.startswith("mcp-param-"):
            raise UsageError(f"The header {name} is the protocol's own, and cannot be set for a call")
    return checked


def find_marks(schema: Mapping[str, Any]) -> Marks:
    """The arguments that a tool wants mirrored. Raises `ValueError` if a mark is invalid."""
    marks: Marks = {}
    for path, marked in _marked(schema, ()):
        name = marked[MARK]
        if not isinstance(name, str) or not TOKEN.fullmatch(name):
            raise ValueError(f"{MARK} {excerpt(repr(name), 60)} is not a valid header name")
        header = f"mcp-param-{name.lower()}"
        kinds = marked.get("type")
        kinds = [kind for kind in kinds if kind != "null"] if isinstance(kinds, list) else [kinds]
        if not path:
            raise ValueError(f"{MARK} {excerpt(name)} is not on a property reached by `properties` alone")
        if header in marks:
            raise ValueError(f"{MARK} {excerpt(name)} is used twice")
        if not kinds or any(kind not in MARKABLE for kind in kinds):
            raise ValueError(f"{MARK} {excerpt(name)} is not on a string, integer or boolean")
        marks[header] = path
    return marks


def _marked(schema: Any, path: tuple[str, ...] | None) -> Iterator[tuple[tuple[str, ...] | None, Any]]:
    """Each schema with a mark, and its path; None once the way to it has left `properties`."""
    if isinstance(schema, list):
        for item in schema:
            yield from _marked(item, None)
    elif isinstance(schema, dict):
        if MARK in schema:
            yield path, schema
        for keyword, name, inner in subschemas(schema, unknown=True):
            if path is not None and keyword == "properties" and isinstance(name, str):
                yield from _marked(inner, (*path, name))
            else:
                yield from _marked(inner, None)


def marked_values(marks: Marks, arguments: Any) -> dict[str, str]:
    values = {}
    for header, path in marks.items():
        value = arguments
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        if isinstance(value, bool):
            values[header] = "true" if value else "false"
        elif isinstance(value, str):
            values[header] = str.__str__(value)  # an enum's value, as in the body
        elif isinstance(value, int | float):
            if not abs(value) <= MAX_SAFE_INTEGER:
                raise UsageError(f"The argument {'.'.join(path)} goes in a header, so it must lie within ±(2^53-1)")
            values[header] = str(int(value) if value == int(value) else value)
    return values
