"""Streamable HTTP in both eras. The binding learns the era, version and session from the messages that pass."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from copy import copy
from functools import lru_cache, partial
from typing import Any

from sansmcp_core.http.exchanges import Http
from sansmcp_core.machine.account import Account
from sansmcp_core.machine.binding import Envelope, FullBinding, FullOwner, encode, has_one_user, meta_member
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
from sansmcp_core.protocol.headers import encode_value, routing_headers
from sansmcp_core.protocol.jsonrpc import quote
from sansmcp_core.protocol.revisions import PROTOCOL_VERSION_KEY

from .endpoint import EVENT_STREAM, Endpoint, ResponseReader, has_session
from .forgotten import as_expiry
from .posts import URGENT, OneWayPost, Post, PostsInFlight, add_own_headers
from .standing import StandingStream, resume_exchange, resume_point, wait_to_resume

JSON = "application/json"
POSTING = (("accept", f"{JSON}, {EVENT_STREAM}"), ("content-type", JSON))
QUOTABLE = 16 * 1024  # bytes kept of a body, in case it proves to be no answer
MAX_FAILED_RESUMES = 3  # in a row
LONGEST_RESUME_WAIT = 2.0  # seconds of our own back-off: a call is waiting, and has a deadline
STANDING_WAIT = 0.25  # seconds that calls wait for the standing stream, whose head some servers keep until an event


@lru_cache(64)
def _modern_headers(version: str, method: str) -> Headers:
    return *POSTING, *routing_headers(version, method)


class Streamable(FullBinding):
    """The binding for Streamable HTTP. `http` performs the exchanges: by default `Http1()`, on TCP channels."""

    reopens = True
    answers_all = True
    mirrors_headers = True
    sends_headers = True

    def __init__(
        self,
        url: str,
        http: Http | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        terminate_on_close: bool = True,
    ) -> None:
        self._endpoint = Endpoint(url, http, headers)
        self.one_user = http is None or has_one_user(http)
        self.identify = getattr(http, "identify", None)
        self._terminate = terminate_on_close
        self._connection: _StreamableConnection | None = None

    def speak_as(self, account: Account) -> None:
        self._endpoint = self._endpoint.for_account(account)

    def unopened_twin(self) -> Streamable:
        twin = copy(self)
        twin._connection = None
        return twin

    def open(self, port: FullPort, owner: FullOwner) -> None:
        if (flaw := self._endpoint.flaw) is not None:
            port.soon(lambda: owner.lost(flaw))
        else:
            self._connection = _StreamableConnection(self._endpoint, port, owner)
            port.soon(owner.connected)

    def send(self, envelope: Envelope) -> None:
        if self._connection is not None:
            self._connection.send(envelope)

    def abandon(self, envelope: Envelope) -> bool:
        post = self._connection.posts.get(envelope) if self._connection else None
        if not isinstance(post, _RequestPost):
            return False
        post.finish()
        return post.needs_notice

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close(self._terminate)


class _StreamableConnection:
    """One connection to the endpoint: its session, if it has one, and all that is in flight."""

    __slots__ = ("_initialized", "_modern_version", "_standing", "endpoint", "owner", "port", "posts", "session")

    def __init__(self, endpoint: Endpoint, port: FullPort, owner: FullOwner) -> None:
        self.endpoint = endpoint
        self.port = port
        self.owner = owner
        self.posts = PostsInFlight(port, endpoint.http)
        self.session: Headers = ()  # the headers that the handshake settled; each handshake makes a new object
        self._modern_version: str | None = None
        self._standing: StandingStream | None = None
        self._initialized = False

    def send(self, envelope: Envelope) -> None:
        body, method = encode(envelope), envelope.method
        envelope.written = envelope.settled = False
        if method == "initialize":
            self._forget_session()
            self._modern_version = None
        elif not self.session and isinstance(version := meta_member(envelope, PROTOCOL_VERSION_KEY), str):
            self._modern_version = version
        if self._modern_version and method:
            headers = [*_modern_headers(self._modern_version, method)]
            for name, value in envelope.headers.items() if envelope.headers else ():
                headers.append((name, encode_value(value)))
        else:
            headers = [*POSTING, *self.session]
        exchange = self.endpoint.exchange("POST", headers, body)
        exchange.patient = envelope.lasting or envelope.ignores_read_timeout
        exchange.urgent = envelope.lasting or method in URGENT
        exchange.call = envelope.call
        if envelope.id is not None:
            self.posts.add(_RequestPost(self, envelope, self._modern_version is not None), exchange)
            return
        self.posts.add(_NoticePost(self, envelope, partial(self._notice_ended, self.session)), exchange)
        if method == "notifications/initialized":
            self._begin_session()

    def _begin_session(self) -> None:
        session = self.session
        self.posts.hold()
        self._initialized = False
        self._stop_standing()
        self._standing = StandingStream(
            self.port,
            self.owner,
            self.endpoint,
            session,
            self._maybe_release,
            lambda error: self.expire(session, error),
        )

    def _notice_ended(self, session: Headers, post: Post, error: MCPError | None) -> None:
        if error is not None and post.ends_session:
            self.expire(session, error)
        if post.envelope.method == "notifications/initialized" and (session is self.session or not self.session):
            self._initialized = True
            self.posts.hold(STANDING_WAIT)
            self._maybe_release()

    def _maybe_release(self) -> None:
        if self._initialized and (self._standing is None or self._standing.answered):
            self.posts.release()

    def adopt_session(self, result: dict[str, Any], session_id: Headers) -> None:
        session = [*session_id]
        if isinstance(version := result.get("protocolVersion"), str):
            session.append(("mcp-protocol-version", encode_value(version)))
        self.session = session

    def expire(self, session: Headers, error: MCPError) -> None:
        if session is self.session and not self.posts.closed:  # the first to hear of it speaks for all
            if departure := _departure(error):
                self.port.warn("session", departure, departure=True)
            self._forget_session()
            self.owner.expired(as_expiry(error))

    def _forget_session(self) -> None:
        self.session = []
        self._stop_standing()

    def _stop_standing(self) -> None:
        if self._standing is not None:
            self._standing.close()
            self._standing = None

    def close(self, terminate: bool) -> None:
        session = self.session
        self._forget_session()
        if terminate and has_session(session):
            self.posts.close(lambda: _SessionDelete(self.port, self.endpoint, session).begin())
        else:
            self.posts.close(self.endpoint.http.release)


class _NoticePost(OneWayPost):
    """A notification or a reply. Any status of success will do, but `strict` asks for the right one."""

    __slots__ = ("_owner",)

    def __init__(
        self, connection: _StreamableConnection, envelope: Envelope, then: Callable[[Post, MCPError | None], None]
    ) -> None:
        super().__init__(connection.posts, envelope, then)
        self._owner = connection.owner

    def on_head(self, head: HttpHead) -> None:
        if _is_watched(self.port) and head.status < 300 and head.status != 202 and not self._posts.closed:
            what = excerpt(self.envelope.method or "a reply")
            self._owner.broke_rule("notice", f"The server accepted {what} with HTTP {head.status}, not 202")
        if not self.envelope.settled:
            super().on_head(head)


class _RequestPost(Post):
    """A request's POST, and the GETs that resume its stream. It stands between parser and owner, to see its answer."""

    __slots__ = ("_connection", "_empty_streams", "_failures", "_modern", "_session")
    wants_body = True

    def __init__(self, connection: _StreamableConnection, envelope: Envelope, modern: bool) -> None:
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
            if kind == b"message":  # not to 0, or a server that repeats itself makes us spin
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
            error = self.under_strict(error, _departure(error))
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
            if _is_watched(self.port) and not (self.head.get("content-type") or "").lower().startswith(JSON):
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
        """The answer may still come, on a GET. Nothing provides for posting again."""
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
        """They are often the cause: a gateway's `error` event, or an answer that is not a well-formed event."""
        text = (
            self.port.secrets.hide(self.last.decode(errors="replace"), cut=True)
            .encode()
            .replace(b"\r\n", b"\n")
            .replace(b"\r", b"\n")
        )
        event = text.rstrip().rpartition(b"\n\n")[2]
        if b"{" not in event and b"error" not in event:
            return ""
        flaw = "" if text.endswith(b"\n\n") else ", without the blank line that ends an event"
        return f"; it last sent{flaw}: {excerpt(event)}"

    def _resume(self) -> None:
        connection = self._connection
        exchange: HttpExchange = resume_exchange(connection.endpoint, self._session, self.events)
        exchange.patient, exchange.call = self.envelope.ignores_read_timeout, self.envelope.call
        add_own_headers(exchange)
        self.start(connection.endpoint.http, exchange)


def _is_watched(port: FullPort) -> bool:
    """Whether to tell of harmless departures in HTTP itself, which a trace of the messages would not show."""
    return port.config.strict or port.config.trace


def _departure(error: MCPError) -> str | None:
    if isinstance(error, SessionNotFoundError) and error.status != 404:
        return f"The server refused a session that it has forgotten with HTTP {error.status}, not 404"
    return None


def _session_id(head: HttpHead | None) -> Headers:
    value = head.get("mcp-session-id") if head else None
    return [("mcp-session-id", value)] if value else []


class _SessionDelete(ResponseReader):
    """Ends the session on the server. Whatever the answer, there is nothing more to do."""

    def __init__(self, port: FullPort, endpoint: Endpoint, session: Headers) -> None:
        super().__init__(port)
        self._endpoint = endpoint
        self._session = session
        self._timer = port.after(port.config.timeouts.shutdown, lambda: self.on_done(None, bytearray()))

    def begin(self) -> None:
        exchange = self._endpoint.exchange("DELETE", self._session)
        exchange.urgent = True
        self.start(self._endpoint.http, exchange)

    def on_done(self, error: MCPError | None, body: bytearray) -> None:
        self._timer.cancel()
        self.stop()
        self._endpoint.http.release()
