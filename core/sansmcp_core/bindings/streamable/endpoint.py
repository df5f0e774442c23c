"""What the two HTTP transports share: the address, the user's headers, and reading a response."""

import json
from collections.abc import Mapping
from copy import copy
from http import HTTPStatus

from sansmcp_core.http.dates import retry_after_seconds
from sansmcp_core.http.evidence import was_turned_away
from sansmcp_core.http.exchanges import Http, Running
from sansmcp_core.http.redirects.following import Redirects
from sansmcp_core.machine.account import Account
from sansmcp_core.machine.binding import Envelope, Reader
from sansmcp_core.machine.framing import receive, reply_id, too_large
from sansmcp_core.machine.io import Headers, HttpExchange, HttpHead
from sansmcp_core.machine.port import FullPort
from sansmcp_core.machine.timers import Timer
from sansmcp_core.protocol.errors import (
    AuthError,
    ConnectError,
    HttpError,
    MCPError,
    ProtocolError,
    RedirectError,
    ServerError,
    SessionNotFoundError,
    excerpt,
)
from sansmcp_core.protocol.headers import RESERVED, check_header
from sansmcp_core.protocol.jsonrpc import deeper_than
from sansmcp_core.protocol.urls import Url, parse_url
from sansmcp_core.version import __version__

from .eventstream import TOO_LARGE, EventStream

QUOTABLE = 16 * 1024  # bytes kept of a body, in case it proves to be no answer
JSON = "application/json"
EVENT_STREAM = "text/event-stream"
USER_AGENT = f"sansmcp/{__version__}"
MAX_ERROR_BODY = 64 * 1024
ERROR_BODY_WAIT = 2.0  # seconds to wait for an error's body; short, as the status says most
ADVICE = {
    401: "sign in or supply credentials",
    403: "the credentials do not allow this",
    404: "check the path in the URL, which is often /mcp or /sse",
    405: "check the path in the URL, which is often /mcp or /sse",
    407: "supply the proxy's credentials",
}
HIDDEN_SESSION = "the browser may have hidden the session's id: the server's CORS settings must expose Mcp-Session-Id"
SESSION_REFUSALS = frozenset({400, 404, 410})  # what servers answer in a session that they have forgotten
TEMPORARY_REFUSALS = frozenset({408, 409, 429})  # 409 is "your last stream still seems open"
# With these the status and Retry-After are what a caller acts on, whatever the body holds.
ABOUT_THE_ROUTE = frozenset({401, 403, 405, 407, 408, 413, 429, 502, 503, 504})


class Endpoint:
    """The server's URL, the headers that go with every request, and the `Http` that reaches it."""

    def __init__(self, url: str, http: Http | None, headers: Mapping[str, str] | None) -> None:
        if http is None:
            from sansmcp_core.http.http1 import Http1

            http = Http1()
        self.http = Redirects(http)
        given = dict(check_header(name, value) for name, value in (headers or {}).items())
        # A wrong URL is a failure to connect like any other, so it is kept for `open` to report.
        self.flaw: ConnectError | None = None
        try:
            self.url = parse_url(url)
        except ConnectError as error:
            self.flaw = error
        else:
            if self.url.user:
                given.setdefault("authorization", self.url.basic_credentials)
        given.setdefault("user-agent", USER_AGENT)
        self._given = {name: value for name, value in given.items() if name not in RESERVED}
        self._headers = list(self._given.items())
        self._account: Account | None = None

    def for_account(self, account: Account) -> "Endpoint":
        """The same, for requests made as `account`. With credentials of its own, it gets no cookie of the client's."""
        endpoint = copy(self)
        kept = {name: value for name, value in self._given.items() if name != "cookie" or not account.headers}
        endpoint._account, endpoint._headers = account, list({**kept, **account.headers}.items())
        return endpoint

    def exchange(self, method: str, headers: Headers, body: bytes = b"", url: Url | None = None) -> HttpExchange:
        return HttpExchange(method, url or self.url, [*self._headers, *headers], body, account=self._account)


class ResponseReader:
    """Reads one response: events as they come if it is a stream, otherwise the whole body at its end."""

    advice: Mapping[int, str] = ADVICE
    expiry_advice = "the session has expired"
    wants_body = False  # whether to keep the body of a success that is not a stream

    def __init__(self, port: FullPort) -> None:
        self.port = port
        self._running: Running | None = None
        self._error_timer: Timer | None = None  # bounds the wait for an error's body
        self._growing = False  # `on_unfinished` was called after the last `on_whole`
        self.events: EventStream | None = None
        self.head: HttpHead | None = None
        self.last = b""  # the end of a stream so far, of up to QUOTABLE bytes
        self.streaming = False
        self.ends_session = False  # the latest response calls for a new session

    @property
    def in_session(self) -> bool:
        """Whether the request names a session, which the server could have forgotten."""
        return has_session(self.exchange.headers)

    def refused(self, error: MCPError | None) -> bool:
        """Whether the response that has just ended was no stream, and would be the same another time."""
        if self.head is None:
            return isinstance(error, RedirectError | AuthError)
        status = self.head.status
        return not self.streaming and (status < 500 or status == 501) and status not in TEMPORARY_REFUSALS

    def on_event(self, kind: bytes, data: bytearray) -> None:
        pass

    def read_event(self, kind: bytes, data: bytearray, reader: Reader, via: Envelope | None = None) -> None:
        """Events of other types than `message` are not ours, unless one holds a reply that a call is waiting for."""
        if kind != b"message":
            if (id := reply_id(data, data)) is None:
                return
            reader.broke_rule("envelope", f"The server sent a reply as an event of type {excerpt(kind, 40)}", id)
        if data:
            receive(data, self.port, reader, via)

    def on_unfinished(self) -> None:
        """More has come of a message that may not be whole yet."""

    def on_whole(self) -> None:
        """The message that was unfinished is whole, or has been given up."""

    def on_too_large(self, start: bytearray) -> None:
        self.cut(too_large(self.port))

    def on_done(self, error: MCPError | None, body: bytearray) -> None:
        """The end, unless `stop` came first. A status of 300 or more is an `error` too."""
        raise NotImplementedError

    def start(self, http: Http, exchange: HttpExchange) -> None:
        """May be called again after the end, to resume a stream."""
        self.exchange = exchange
        self.head = None
        self.streaming = False
        self.ends_session = False
        self._length: float | None = None  # of the body, if it is announced
        self._body = bytearray()
        self._running = http.start(self.port, exchange, self)

    def stop(self, drain: bool = False) -> None:
        running, self._running = self._running, None
        if running is not None:
            running.stop(drain)
        if self._growing:
            self._stop_growing()
        if self._error_timer is not None:
            self._error_timer.cancel()

    def cut(self, error: MCPError | None = None) -> None:
        """Stop reading, and act as if the response had ended."""
        self.stop()
        self.on_end(error)

    def _grow(self) -> None:
        self._growing = True
        self.on_unfinished()

    def _stop_growing(self) -> None:
        self._growing = False
        self.on_whole()

    def _note_secrets(self) -> None:
        """Before each thing that is read, since only the latest requests are remembered."""
        sent = (self.head and self.head.request) or self.exchange
        self.port.secrets.note_request(sent.url.target, sent.headers)

    def on_sent(self) -> None:
        pass

    def on_head(self, head: HttpHead) -> None:
        self.head = head
        limit = self.port.limits.max_message_bytes
        self._limit = limit if head.status < 300 else MAX_ERROR_BODY
        if head.status >= 300:
            self._error_timer = self.port.after(ERROR_BODY_WAIT, self.cut)
        elif (head.get("content-type") or "").lower().startswith(EVENT_STREAM):
            self.streaming = True
            if self.events is None:
                self.events = EventStream(limit)
            else:
                self.events.restart()
        elif self.wants_body and (length := head.get("content-length") or "").isdecimal():
            self._length = float(length)
            if self._length > limit:
                self.cut(too_large(self.port))

    def on_body(self, data: bytes) -> None:
        if not self.streaming:
            if self.wants_body or (self.head is not None and self.head.status >= 300):
                self._body += data
                if len(self._body) > self._limit:
                    self.cut(too_large(self.port))
                elif len(self._body) != self._length and not data.isspace():  # spaces may be a keep-alive
                    self._grow()
            return
        assert self.events is not None
        self._note_secrets()
        running, self.last = self._running, (self.last + data[-QUOTABLE:])[-QUOTABLE:]
        before = self.events.unfinished if self._growing else 0
        for kind, event in self.events.feed(data):
            if self._growing:
                before = 0
                self._stop_growing()
            if kind is TOO_LARGE:
                self.on_too_large(event)
            else:
                self.on_event(kind, event)
            if self._running is not running:
                return
        if self.events.unfinished not in (0, before):
            self._grow()

    def on_end(self, error: MCPError | None) -> None:
        self._running = None
        self._note_secrets()
        if self._growing:
            self._stop_growing()
        body, self._body = self._body, bytearray()
        if self.head is None:
            error = error or ProtocolError(f"{self.exchange.url} sent no response")
        elif self.head.status >= 300:  # report the status, even if the body broke off
            self.stop()
            if self.head.status in SESSION_REFUSALS and self.in_session:
                self.on_session_in_doubt(self.head, body)
                return
            error = self.status_error(self.head, body)
        self.on_done(error, body)

    def on_session_in_doubt(self, head: HttpHead, body: bytearray) -> None:
        """Leads to `on_done`. A 400 is also the proper refusal of a notification or of an event id."""
        self.ends_session = head.status != 400
        self.on_done(self.status_error(head, body, expired=self.ends_session), body)

    def status_error(self, head: HttpHead, received: bytearray, *, expired: bool = False) -> MCPError:
        """The server's JSON-RPC error if the body holds one, and otherwise an `HttpError`."""
        exchange, status, retry_after = self.exchange, head.status, head.get("retry-after")
        body = bytes(received[:MAX_ERROR_BODY])
        text = body.decode(errors="replace")
        about_a_message = exchange.method == "POST" and status not in ABOUT_THE_ROUTE
        error = _server_error(body, self.port.limits.max_depth) if about_a_message else None
        hidden = head.filtered and status == 400 and not self.in_session and "session" in text[:1000].lower()
        if error is None or expired or hidden:
            start = self.port.secrets.hide(text, cut=True)[:1000]
            # In a session the path has worked before, so do not advise checking it.
            advice = None if status == 404 and self.in_session else self.advice.get(status)
            remedy = self.expiry_advice if expired else HIDDEN_SESSION if hidden else advice
            phrase = next((known.phrase for known in HTTPStatus if known == status), "")
            words = (
                f"{exchange.url} answered HTTP {status} {phrase}".rstrip(),
                f": {remedy}" if remedy else "",
                f"; Retry-After is {excerpt(retry_after, 40)}" if retry_after else "",
                f"; it said: {excerpt(' '.join(start.split()))}" if start.strip() else "",
            )
            error = (SessionNotFoundError if expired else HttpError)("".join(words), status, retry_after, start)
            error.retry_after_seconds = retry_after_seconds(head)
        if expired or was_turned_away(head):
            error.may_have_run = False
        error.status = status
        return error


def has_session(headers: Headers) -> bool:
    return any(name == "mcp-session-id" for name, _ in headers)


def _server_error(body: bytes, max_depth: int) -> MCPError | None:
    """The JSON-RPC error in a body."""
    try:
        message = json.loads(body)
    except (ValueError, RecursionError):
        return None
    error = message.get("error") if isinstance(message, dict) and "jsonrpc" in message else None
    if not isinstance(error, dict) or type(error.get("code")) is not int or deeper_than(message, max_depth):
        return None
    return ServerError(error["code"], str(error.get("message")), error.get("data"))
