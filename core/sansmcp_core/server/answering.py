"""The server's end of JSON-RPC, whatever is served: by the responder, or by the bridge for each of its callers."""

from collections.abc import Container, Sequence
from typing import Any

from sansmcp_core.machine.binding import Envelope
from sansmcp_core.machine.port import FullPort
from sansmcp_core.models import codec
from sansmcp_core.protocol.errors import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    INVALID_REQUEST,
    MCPError,
    UnsupportedError,
    excerpt,
    shortage_in,
)
from sansmcp_core.protocol.jsonrpc import Json, quote, server_error
from sansmcp_core.protocol.revisions import BATCHING

from .admission import Terms, admit
from .invocation import OpenRequest

RequestId = str | int


class Answering:
    """Sorts one client's messages, holds each request to its revision, and refuses what is malformed."""

    _port: FullPort
    _revisions: Sequence[str]
    _served: Container[str]  # the methods that are served
    _agreed: Terms | None = None  # what the handshake agreed

    def _serve(self, request: OpenRequest) -> None:
        """Answer the request, now or later. Raise `MCPError` to refuse it."""
        raise NotImplementedError

    def _is_open(self, id: RequestId) -> bool:
        raise NotImplementedError

    def _cancel(self, id: RequestId) -> None:
        """Stop work on the request, if it is open, and send no reply."""
        raise NotImplementedError

    def _answered(self, id: Any, answer: Any) -> None:
        """The client's reply to a request of ours: a result, or an `MCPError`."""
        raise NotImplementedError

    def _notified(self, name: str, params: Any) -> None:
        """Any notification but a cancellation."""

    def _send(self, message: Json, about: RequestId | None = None) -> None:
        """`about` is the client's request that the message belongs to."""
        raise NotImplementedError

    def _take(self, message: Any) -> None:
        is_batch = type(message) is list and message and self._agreed and self._agreed.revision == BATCHING
        for each in message if is_batch else [message]:
            self._route(each)

    def _route(self, message: Any) -> None:
        fields = message if type(message) is dict else {}
        id: Any = fields.get("id")
        name, params, usable = fields.get("method"), fields.get("params"), type(id) in (str, int)
        if name is None and ("result" in fields or "error" in fields):
            self._answered(id, server_error(fields["error"]) if "error" in fields else fields["result"])
        elif fields.get("jsonrpc") != "2.0" or type(name) is not str or ("id" in fields and not usable):
            self._refuse(id if usable else None, MCPError(INVALID_REQUEST, f"Invalid request: {quote(message)}"))
        elif id is None:
            if name != "notifications/cancelled":
                self._notified(name, params)
            elif type(params) is dict and type(params.get("requestId")) in (str, int):
                self._cancel(params["requestId"])
        elif self._is_open(id):
            self._refuse(id, MCPError(INVALID_REQUEST, "A request with this id is still open"))
        else:
            try:
                params = {} if params is None else params
                self._serve(admit(id, name, params, self._revisions, self._agreed, self._served))
            except codec.ShapeError as flaw:
                self._refuse(id, MCPError(INVALID_PARAMS, f"Invalid params for {excerpt(name)}: {flaw}"))
            except UnsupportedError as error:
                self._refuse(id, MCPError(INTERNAL_ERROR, error.message))
            except MCPError as error:
                self._refuse(id, error)
            except Exception as error:
                self._fail(error, id)

    def _refuse(self, id: RequestId | None, error: MCPError) -> None:
        """If a request with this id is open, the error is about another message, and does not end that request."""
        data = {} if error.data is None else {"data": error.data}
        about = None if id is None or self._is_open(id) else id
        self._send({"id": id, "error": {"code": error.code, "message": error.message, **data}}, about)

    def _fail(self, error: Exception, *ids: RequestId) -> None:
        """Answer the requests that an exception of our own has stopped. `poll` then raises it, if it is a bug."""
        self._port.blame(error)
        reason = shortage_in(error) or f"a bug in sansmcp ({type(error).__name__}: {excerpt(str(error))})"
        refusal = MCPError(INTERNAL_ERROR, f"The server could not answer: {reason}")
        self._port.warn("failure", refusal.message, error)
        for id in ids:
            self._cancel(id)
            self._refuse(id, refusal)


class OneClientOwner:
    """Handlers that do nothing, for the reports of a binding that a server need not act on."""

    _port: FullPort

    def broke_rule(self, kind: str, text: str, id: Any = None) -> None:
        """No reply is sent, since there is no request to name. Any usable part of the line is still delivered."""
        self._port.warn(kind, "The client sent a line that is not one plain JSON-RPC message within the limits")

    def connected(self) -> None:
        """The client speaks first."""

    def awaited(self) -> tuple[Envelope, ...]:
        return ()

    def expired(self, error: MCPError) -> None:
        """Only an HTTP client's binding says so."""

    def missed(self, reason: str) -> None:
        """Only an HTTP client's binding says so."""
