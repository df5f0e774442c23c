"""A request's POST in Streamable HTTP: finding its answer in the response, and resuming a stream that breaks."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from sansmcp_core.machine.binding import Envelope
from sansmcp_core.machine.framing import receive
from sansmcp_core.machine.io import Headers, HttpExchange, HttpHead
from sansmcp_core.machine.port import FullPort
from sansmcp_core.machine.timers import back_off
from sansmcp_core.protocol.errors import (
    ConnectionClosedError,
    MCPError,
    ProtocolError,
    RequestTimeoutError,
    SessionNotFoundError,
    excerpt,
)
from sansmcp_core.protocol.jsonrpc import quote

from .endpoint import JSON, QUOTABLE
from .posts import Post, add_own_headers
from .standing import resume_exchange, resume_point, wait_to_resume

if TYPE_CHECKING:
    from .binding import StreamableConnection

MAX_FAILED_RESUMES = 3  # in a row
LONGEST_RESUME_WAIT = 2.0  # seconds of our own back-off: a call is waiting, and has a deadline


class RequestPost(Post):
    """A request's POST, and the GETs that resume its stream. It passes messages on, and looks for its answer."""

    wants_body = True

    def __init__(self, connection: StreamableConnection, envelope: Envelope, modern: bool) -> None:
        super().__init__(connection.posts, envelope)
        self._connection = connection
        self._session = connection.session
        self._failures = self._empty_streams = 0
        self._modern = modern

    @property
    def needs_notice(self) -> bool:
        """Whether hanging up leaves the server at work, in a session that still stands."""
        return self.envelope.written and not self._modern and self._session is self._connection.session

    def on_event(self, kind: bytes, data: bytearray) -> None:
        if data and not self._posts.closed:
            if kind == b"message":  # keep a short wait, or a server that only repeats itself would make us spin
                self._empty_streams = min(self._empty_streams, 1)
            self.read_event(kind, data, self, self.envelope)

    def on_unfinished(self) -> None:
        self.port.arrivals.grew(self.envelope, self.port.now)

    def on_whole(self) -> None:
        self.port.arrivals.ended(self.envelope)

    def deliver(self, message: Any, via: Envelope | None = None) -> None:
        if type(message) is dict:
            self._look_for_answer(message)
        elif type(message) is list:
            for member in message:
                if type(member) is dict:
                    self._look_for_answer(member)
        self._connection.owner.deliver(message, via)

    def _look_for_answer(self, message: dict[str, Any]) -> None:
        if "result" not in message and "error" not in message:
            return
        envelope, id = self.envelope, message.get("id")
        if id is None and "error" in message:
            id = message["id"] = envelope.id  # it can only be about this POST
        if (id == envelope.id and id is not True) or id == str(envelope.id):
            if envelope.method == "initialize" and isinstance(message.get("result"), dict):
                self._connection.adopt_session(message["result"], _session_id(self.head) or self._session)
            self.finish(drain=True)

    def failed(self, id: Any, error: MCPError) -> None:
        if id == self.envelope.id:
            self.finish(drain=True)
            if isinstance(error, RequestTimeoutError) and self.needs_notice:
                self._cancel()
        self._connection.owner.failed(id, error)

    def broke_rule(self, kind: str, text: str, id: Any = None) -> None:
        self._connection.owner.broke_rule(kind, text, self.envelope.id)

    def on_done(self, error: MCPError | None, body: bytearray) -> None:
        connection, envelope = self._connection, self.envelope
        if error is not None and self.ends_session:
            connection.expire(self._session, error)
            error = self.under_strict(error, wrong_expiry_status(error))
        if self._posts.closed:
            self.finish()
        elif self.streaming or self.exchange.method == "GET":
            self._stream_ended(error)
        elif error is not None:
            self.failed(envelope.id, error)
        else:
            self._take_body(body)

    def _cancel(self) -> None:
        """Tell the server of a timeout of HTTP's own, which the owner takes for a failure like any other."""
        if self.envelope.method != "initialize":  # which must never be cancelled
            params = {"requestId": self.envelope.id, "reason": "timed out"}
            self._connection.send(Envelope({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params}))

    def _take_body(self, body: bytearray) -> None:
        assert self.head is not None
        start = body[:QUOTABLE]
        if start[:64].lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"{", b"[")):
            if is_watched(self.port) and not (self.head.get("content-type") or "").lower().startswith(JSON):
                self.broke_rule("envelope", f"The server's answer has a Content-Type other than {JSON}")
            receive(body, self.port, self, self.envelope)
        if not self.envelope.settled:
            said = excerpt(start)
            what = f"{excerpt(self.head.get('content-type') or 'a body')}: {said}" if start else "no body"
            error = ProtocolError(
                f"{self.exchange.url} answered {quote(self.envelope.method)} with HTTP {self.head.status} and {what}; "
                "that is no valid reply to it, so check that the URL is an MCP endpoint"
            )
            error.status = self.head.status
            self.failed(self.envelope.id, error)

    def _stream_ended(self, error: MCPError | None) -> None:
        """The answer may still come on a GET that resumes the stream. The request is never posted again."""
        self._failures = 0 if self.streaming else self._failures + 1
        broken = error is None or isinstance(error, ConnectionClosedError) or not self.streaming
        hopeless = self._modern or self.refused(error) or self._failures >= MAX_FAILED_RESUMES
        if broken and not hopeless and resume_point(self.events):
            if self.envelope.method == "initialize":  # the session's id came in the head, and the GET needs it
                self._session = self._session or _session_id(self.head)
            wait = wait_to_resume(self.events, back_off(self._empty_streams, longest=LONGEST_RESUME_WAIT))
            self._empty_streams += 1
            self._timer = self.port.after(wait, self._resume)
            return
        if not self.streaming:
            why = error or "the answer was not an event stream"
            error = ConnectionClosedError(f"The response stream was lost and could not be resumed: {why}")
        elif error is None:
            error = ConnectionClosedError(
                f"{self.exchange.url} ended its response stream before the answer{self._last_words()}"
            )
            error.status = self.head.status if self.head else None
        self.failed(self.envelope.id, error)

    def _last_words(self) -> str:
        """The stream's last event, which is often the cause: a gateway's `error`, or a malformed answer."""
        text = (
            self.port.secrets.hide(self.last.decode(errors="replace"), cut=True)
            .encode()
            .replace(b"\r\n", b"\n")
            .replace(b"\r", b"\n")
        )
        _, gap, event = text.rstrip().rpartition(b"\n\n")
        is_cut = not gap and len(self.last) == QUOTABLE  # it might begin inside a secret
        if is_cut or (b"{" not in event and b"error" not in event):
            return ""
        flaw = "" if text.endswith(b"\n\n") else ", without the blank line that ends an event"
        return f"; it last sent{flaw}: {excerpt(event)}"

    def _resume(self) -> None:
        connection = self._connection
        exchange: HttpExchange = resume_exchange(connection.endpoint, self._session, self.events)
        exchange.patient, exchange.call = self.envelope.ignores_read_timeout, self.envelope.call
        add_own_headers(exchange)
        self.start(connection.endpoint.http, exchange)


def is_watched(port: FullPort) -> bool:
    """Whether to tell of harmless departures in HTTP itself, which a trace of the messages would not show."""
    return port.config.strict or port.config.trace


def wrong_expiry_status(error: MCPError) -> str | None:
    """The complaint, if the server told of a forgotten session with another status than the specification's."""
    if isinstance(error, SessionNotFoundError) and error.status != 404:
        return f"The server refused a session that it has forgotten with HTTP {error.status}, not 404"
    return None


def _session_id(head: HttpHead | None) -> Headers:
    value = head.get("mcp-session-id") if head else None
    return [("mcp-session-id", value)] if value else []
