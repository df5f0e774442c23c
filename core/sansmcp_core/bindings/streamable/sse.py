"""The HTTP+SSE transport of 2024-11-05: one GET carries all that the server says."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from copy import copy
from typing import Any

from sansmcp_core.bindings.guard import guarded
from sansmcp_core.http.exchanges import Http
from sansmcp_core.machine.account import Account
from sansmcp_core.machine.binding import Binding, Envelope, FullBinding, FullOwner, encode, has_one_user
from sansmcp_core.machine.framing import EDGE, refuse_large
from sansmcp_core.machine.io import HttpHead
from sansmcp_core.machine.port import FullPort
from sansmcp_core.protocol.errors import (
    ConnectError,
    ConnectionClosedError,
    MCPError,
    ProtocolError,
    SessionNotFoundError,
)
from sansmcp_core.protocol.jsonrpc import as_number
from sansmcp_core.protocol.redaction import redact_url
from sansmcp_core.protocol.urls import Url, parse_url

from .endpoint import ADVICE, EVENT_STREAM, Endpoint, ResponseReader
from .eventstream import SKIPPED
from .forgotten import as_expiry, is_check_id
from .posts import URGENT, OneWayPost, Post, PostsInFlight

ENDPOINT_WAIT = 10.0  # seconds from the stream's head
STREAM_LEFT_OPEN = "The server has forgotten the session, but has left its event stream open"
NOT_SSE = "if this is a Streamable HTTP server, connect to it as one; an HTTP+SSE server's path is often /sse"
NOT_SERVED = "the server named this endpoint itself, so check a proxy's path prefix or a balancer's sticky sessions"


class Sse(FullBinding):
    """The binding for HTTP+SSE. `http` performs the exchanges: by default `Http1()`, on TCP channels."""

    reopens = True
    sends_headers = True

    def __init__(self, url: str, http: Http | None = None, *, headers: Mapping[str, str] | None = None) -> None:
        self._endpoint = Endpoint(url, http, headers)
        self.one_user = http is None or has_one_user(http)
        self.identify = getattr(http, "identify", None)
        self._stream: _SseConnection | None = None
        self._replaced: list[_SseConnection] = []  # streams of expired sessions, which may still bring answers

    def speak_as(self, account: Account) -> None:
        self._endpoint = self._endpoint.for_account(account)

    def unopened_twin(self) -> Sse:
        twin = copy(self)
        twin._stream, twin._replaced = None, []
        return twin

    def open(self, port: FullPort, owner: FullOwner) -> None:  # type: ignore[override]
        if (flaw := self._endpoint.flaw) is not None:
            port.soon(lambda: owner.lost(flaw))
        else:
            self._stream = _SseConnection(self._endpoint, port, owner)

    def send(self, envelope: Envelope) -> None:
        envelope.written = envelope.settled = False
        if (stream := self._stream) is None:
            return
        body = encode(envelope)
        if stream.expired and envelope.waiter is not None:  # the stream is the session, so a new one needs another
            self._replaced = [each for each in (*self._replaced, stream) if not each.posts.closed]
            stream = self._stream = _SseConnection(self._endpoint, stream.port, stream.owner, is_replacement=True)
        stream.send(envelope, body)

    def abandon(self, envelope: Envelope) -> bool:
        if self._stream is not None:
            self._stream.abandon(envelope)
        was_replaced = any(each.abandon(envelope) for each in self._replaced)
        return envelope.written and not was_replaced

    def close(self) -> None:
        stream, self._stream = self._stream, None
        replaced, self._replaced = self._replaced, []
        if stream is not None:
            for each in (*replaced, stream):
                each.close()


class _SsePost(OneWayPost):
    """Any message. The answer to a request comes on the event stream."""

    advice = ADVICE | dict.fromkeys((404, 405), NOT_SERVED)
    expiry_advice = "the session has expired, or a balancer in front of the server lacks sticky sessions"

    def __init__(
        self, posts: PostsInFlight, envelope: Envelope, then: Callable[[Post, MCPError | None], None], in_session: bool
    ) -> None:
        super().__init__(posts, envelope, then)
        self._in_session = in_session

    @property
    def in_session(self) -> bool:
        return self._in_session


class _SseConnection(ResponseReader):
    """The event stream, which is the session, and the POSTs to the address that it names.

    It stands between parser and owner, to know which requests are unanswered. Once its session has expired, it lasts
    until none is.
    """

    advice = ADVICE | dict.fromkeys((400, 404, 405, 406), NOT_SSE)

    def __init__(self, endpoint: Endpoint, port: FullPort, owner: FullOwner, *, is_replacement: bool = False) -> None:
        super().__init__(port)
        self._endpoint = endpoint
        self._post_to: Url | None = None
        self._timer = port.timer(lambda: self._lose(self._no_endpoint()))
        self._is_replacement = is_replacement  # the owner takes itself to be connected already
        self._has_accepted = False  # a POST was accepted; until then a refusal means a wrong address
        self._unanswered: dict[Any, Envelope] = {}  # by id
        self.expired = False
        self.owner = owner
        self.posts = PostsInFlight(port, endpoint.http)
        self._unsent: dict[Envelope, bytes] = {}
        exchange = endpoint.exchange("GET", [("accept", EVENT_STREAM)])
        exchange.patient = exchange.urgent = True
        self.start(endpoint.http, exchange)

    def send(self, envelope: Envelope, body: bytes) -> None:
        if envelope.waiter is not None:
            self._unanswered[envelope.id] = envelope
        if self._post_to is None:
            self._unsent[envelope] = body
            return
        exchange = self._endpoint.exchange("POST", [("content-type", "application/json")], body, self._post_to)
        exchange.urgent = envelope.method in URGENT
        # Some servers answer the POST only when the work is done, while their progress comes on the stream.
        exchange.patient = envelope.waiter is not None
        exchange.call = envelope.call
        self.posts.add(_SsePost(self.posts, envelope, self._posted, self._has_accepted), exchange)
        if envelope.method == "notifications/initialized":
            self.posts.hold()

    def _posted(self, post: Post, error: MCPError | None) -> None:
        envelope = post.envelope
        if envelope.method == "notifications/initialized":
            self.posts.release()
        if error is None:
            self._has_accepted = True
            return
        departure = STREAM_LEFT_OPEN if isinstance(error, SessionNotFoundError) else None
        if post.ends_session and not self.expired:
            self.expired = True
            if departure:
                self.port.warn("session", departure, departure=True)
            self.owner.expired(as_expiry(error))
            self.port.soon(self._close_if_spent)
        if envelope.id is not None:
            self.failed(envelope.id, post.under_strict(error, departure))

    def abandon(self, envelope: Envelope) -> bool:
        """True if the request was waiting for its answer on this stream."""
        self._unsent.pop(envelope, None)
        if post := self.posts.get(envelope):
            post.finish(drain=envelope.written)
        return self._forget(envelope.id)

    def _forget(self, id: Any) -> bool:
        if self.expired:
            self.port.soon(self._close_if_spent)
        return isinstance(id, str | int | float) and self._unanswered.pop(id, None) is not None

    def _close_if_spent(self) -> None:
        if not self._unanswered:
            self.close()

    def deliver(self, message: Any, via: Envelope | None = None) -> None:
        if type(message) is dict and "method" not in message and is_check_id(message.get("id")):
            return  # the answer to our own check of the session, of which only the POST's status matters
        self.owner.deliver(message, via)
        for member in message if type(message) is list else (message,):
            if type(member) is dict and not member.get("method") and not self._forget(member.get("id")):
                self._forget(as_number(member.get("id")))

    def failed(self, id: Any, error: MCPError) -> None:
        self._forget(id)
        self.owner.failed(id, error)

    def broke_rule(self, kind: str, text: str, id: Any = None) -> None:
        self.owner.broke_rule(kind, text, id)

    def close(self) -> None:
        if not self.posts.closed:
            self._post_to = None
            self._timer.cancel()
            self.posts.close(self._hang_up)  # the stream is the session: notices must leave before it ends

    def _hang_up(self) -> None:
        self.stop()
        self._endpoint.http.release()

    def _lose(self, error: MCPError) -> None:
        if not self.posts.closed:
            self.close()
            if not self.expired:
                self.owner.lost(error)
                return
            for id in list(self._unanswered):
                if id in self._unanswered:
                    self.failed(id, error)

    def _no_endpoint(self) -> ConnectError:
        return ConnectError(f"{self.exchange.url} sent no `endpoint` event: check that it is an HTTP+SSE server's URL")

    def on_head(self, head: HttpHead) -> None:
        super().on_head(head)
        self._timer.set(self.port.now + ENDPOINT_WAIT)

    def on_unfinished(self) -> None:
        self.port.arrivals.grew(None, self.port.now)

    def on_whole(self) -> None:
        self.port.arrivals.ended(None)

    def on_too_large(self, start: bytearray) -> None:
        if not self.posts.closed:  # the stream goes on, for the other calls
            refuse_large(start, None, self.port, self)

    def on_event(self, kind: bytes, data: bytearray) -> None:
        if self.posts.closed:
            return
        if kind == b"endpoint" and self._post_to is None:
            try:
                self._post_to = self._resolve(data.decode(errors="replace"))
            except MCPError as error:
                self._lose(error)
                return
            self._timer.cancel()
            unsent, self._unsent = self._unsent, {}
            for envelope, body in unsent.items():
                self.send(envelope, body)
            if not self._is_replacement:
                self.owner.connected()
        elif kind is SKIPPED:
            refuse_large(data[:EDGE], data[EDGE:], self.port, self)
        else:
            self.read_event(kind, data, self)

    def _resolve(self, address: str) -> Url:
        base = self.head.url if self.head and self.head.url else self.exchange.url
        try:
            url = parse_url(address, base)
        except ConnectError:
            raise ProtocolError(f"{base} named an endpoint that is no valid URL: {redact_url(address)}") from None
        if url.origin != base.origin:
            raise ProtocolError(
                f"{base} named an endpoint on another origin, {url.scheme}://{url.authority}, which is not contacted; "
                "have the server name a path alone, or use that origin in the URL if you trust it"
            )
        return url

    def on_done(self, error: MCPError | None, body: bytearray) -> None:
        if self._post_to is None:
            self._lose(error or self._no_endpoint())
        else:
            self._lose(error or ConnectionClosedError(f"{self.exchange.url} closed its event stream"))


class Fallback(FullBinding):
    """Speaks through `first` until the machine finds that the server does not, and then through `second`."""

    reopens = True

    def __init__(self, first: Binding, second: Binding) -> None:
        self._pair = guarded(first), guarded(second)
        self.one_user = has_one_user(first) == has_one_user(second) and has_one_user(first)
        self.sends_headers = all(binding.sends_headers for binding in self._pair)
        # If only one has a source of credentials, it asks for them request by request.
        self.identify = self._pair[0].identify if self._pair[0].identify == self._pair[1].identify else None
        self._use(self._pair[0])

    def _use(self, binding: FullBinding) -> None:
        self._binding = binding
        self.answers_all, self.mirrors_headers = binding.answers_all, binding.mirrors_headers

    def speak_as(self, account: Account) -> None:
        for binding in self._pair:
            binding.speak_as(account)

    def unopened_twin(self) -> Fallback:
        twin = Fallback(*(binding.unopened_twin() for binding in self._pair))
        twin._use(twin._pair[self._pair.index(self._binding)])
        return twin

    def open(self, port: FullPort, owner: FullOwner) -> None:  # type: ignore[override]
        self._binding.open(port, owner)

    def send(self, envelope: Envelope) -> None:
        self._binding.send(envelope)

    def abandon(self, envelope: Envelope) -> bool:
        return self._binding.abandon(envelope)

    def fall_back(self) -> bool:
        """Asked a second time it returns to `first`, since neither has worked and the server may yet come up."""
        first, second = self._pair
        self._use(second if self._binding is first else first)
        return self._binding is second

    def close(self) -> None:
        self._binding.close()
