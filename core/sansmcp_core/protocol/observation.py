"""What is recorded of a call or a session, by OpenTelemetry's semantic conventions for MCP.

Arguments, results and the messages of errors are never recorded, since any of them may hold a secret.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from .call import Call, Request
from .errors import ConnectError, ServerError
from .redaction import redact_url
from .urls import parse_url

TOOL, PROMPT, URI = "gen_ai.tool.name", "gen_ai.prompt.name", "mcp.resource.uri"


class _SpanSubject(NamedTuple):
    attribute: str
    path: tuple[str, ...]  # to its value, within the params
    operation: str | None = None


# method: what its calls are about
SUBJECTS = {
    "tools/call": _SpanSubject(TOOL, ("name",), "execute_tool"),
    "prompts/get": _SpanSubject(PROMPT, ("name",)),
    "completion/complete": _SpanSubject(PROMPT, ("ref", "name")),
    "resources/read": _SpanSubject(URI, ("uri",)),
    "resources/subscribe": _SpanSubject(URI, ("uri",)),
    "resources/unsubscribe": _SpanSubject(URI, ("uri",)),
}


class Observation:
    """Describes a call for tracing and metrics or, with no `request`, a session.

    `name` is the span's. `attributes` are for the span and the duration metric, and `details` for the span alone,
    since they can take too many values for a metric. `transport` is "pipe", "tcp" or "unix", and `url` the server's.

    The docstring of `sansmcp.Client` tells users what each attribute holds.
    """

    def __init__(
        self,
        protocol_version: str | None,
        request: Request[Any] | None = None,
        *,
        transport: str | None = None,
        url: str | None = None,
    ) -> None:
        self.name = request.method if request else "session"
        known = {"mcp.protocol.version": protocol_version, "network.transport": transport}
        self.attributes: dict[str, str | int] = {name: value for name, value in known.items() if value}
        if url is not None:
            with suppress(ConnectError):  # which connecting reports
                server = parse_url(url, websocket=True)
                self.attributes |= {"server.address": server.host, "server.port": server.port}
        self.details: dict[str, str | int] = {}
        if request is not None:
            self.attributes["mcp.method.name"] = request.method
            if (subject := SUBJECTS.get(request.method)) is not None:
                self._note_subject(subject, request.params)

    def _note_subject(self, subject: _SpanSubject, value: Any) -> None:
        if subject.operation is not None:
            self.attributes["gen_ai.operation.name"] = subject.operation
        for key in subject.path:
            value = value.get(key) if isinstance(value, Mapping) else getattr(value, key, None)
        if not isinstance(value, str):
            return
        if subject.attribute == URI:
            self.details[URI] = "data:" if value[:5].lower() == "data:" else redact_url(value)  # that one is content
        else:
            self.attributes[subject.attribute] = value
            self.name += f" {value}"

    def note_call(self, call: Call[Any]) -> None:
        """Add to `details` the id of the request that the finished call sent, if it sent one."""
        if (id := getattr(call, "_request_id", None)) is not None:
            self.details["jsonrpc.request.id"] = str(id)

    def end(self, outcome: object) -> None:
        """Add what the result or the exception says to `attributes`."""
        if isinstance(outcome, ServerError):
            self.attributes["error.type"] = self.attributes["rpc.response.status_code"] = str(outcome.code)
        elif isinstance(outcome, BaseException):
            self.attributes["error.type"] = type(outcome).__name__
        elif getattr(outcome, "is_error", False):
            self.attributes["error.type"] = "tool_error"

    @property
    def failed(self) -> bool:
        """Whether `end` was given a failure."""
        return "error.type" in self.attributes
