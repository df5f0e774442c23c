"""Streamable HTTP in both eras. The binding learns the era, version and session from the messages that pass."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from copy import copy
from functools import lru_cache, partial
from typing import Any

from sansmcp_core.http.exchanges import Http
from sansmcp_core.machine.account import Account
from sansmcp_core.machine.binding import Envelope, FullBinding, FullOwner, encode, has_one_user, meta_member
from sansmcp_core.machine.io import Headers, HttpHead
from sansmcp_core.machine.port import FullPort
from sansmcp_core.protocol.errors import MCPError, excerpt
from sansmcp_core.protocol.headers import encode_value, routing_headers
from sansmcp_core.protocol.revisions import PROTOCOL_VERSION_KEY

from .endpoint import EVENT_STREAM, JSON, Endpoint, ResponseReader, has_session
from .forgotten import as_expiry
from .posts import URGENT, OneWayPost, Post, PostsInFlight
from .request_post import RequestPost, is_watched, wrong_expiry_status
from .standing import StandingStream

POSTING = (("accept", f"{JSON}, {EVENT_STREAM}"), ("content-type", JSON))
STANDING_WAIT = 0.25  # seconds that calls wait for the standing stream, whose head some servers keep until an event


@lru_cache(64)
def _modern_headers(version: str, method: str) -> Headers:
    return *POSTING, *routing_headers(version, method)


class Streamable(FullBinding):
    """The binding for Streamable HTTP. `http` performs the exchanges: by default `Http1()`, on TCP channels.

    No call waits for the messages below, so they have limits of their own. Past the number that may be on the wire, up
    to 4,096 of each kind wait their turn. One that is given up leaves a warning.

    | Message | On the wire at once | Given up after |
    |---|--:|--:|
    | A cancellation | 32 | 30 s |
    | Any other notification, or a request whose answer is not needed | 32 | 30 s |
    | A reply to the server | 64 | 300 s |

    After a temporary fault a reply is sent again, six times in all, honouring `Retry-After` up to 60 s.

    After a 400, 404 or 410, the binding finds out whether the server has forgotten the session. It sends `tools/list`
    in that session, or `ping` if a listing was refused, and waits 5 s. If that is refused too, the session is replaced;
    and if there is no clear answer, it is replaced unless the status was 400. The old session is not deleted, since
    calls that it has taken may still be answered. `Sse` does the same once its endpoint has accepted a first POST.

    With `Http1`, the HTTP and its pool of connections are the core's. With `Exchanges()`, each request is an
    `HttpExchange` for your own HTTP client. Either may be wrapped in `Cookies`, `Authorized` or `Bearer`.
    """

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
        self._connection: StreamableConnection | None = None

    def speak_as(self, account: Account) -> None:
        self._endpoint = self._endpoint.for_account(account)

    def unopened_twin(self) -> Streamable:
        twin = copy(self)
        twin._connection = None
        return twin

    def open(self, port: FullPort, owner: FullOwner) -> None:  # type: ignore[override]
        if (flaw := self._endpoint.flaw) is not None:
            port.soon(lambda: owner.lost(flaw))
        else:
            self._connection = StreamableConnection(self._endpoint, port, owner)
            port.soon(owner.connected)

    def send(self, envelope: Envelope) -> None:
        if self._connection is not None:
            self._connection.send(envelope)

    def abandon(self, envelope: Envelope) -> bool:
        post = self._connection.posts.get(envelope) if self._connection else None
        if not isinstance(post, RequestPost):
            return False
        post.finish()
        return post.needs_notice

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close(self._terminate)


class StreamableConnection:
    """One connection to the endpoint: its session, if it has one, and all that is in flight."""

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
            self.posts.add(RequestPost(self, envelope, self._modern_version is not None), exchange)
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
        if session is self.session and not self.posts.closed:  # several POSTs may fail for it; report it once
            if departure := wrong_expiry_status(error):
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

    def __init__(
        self, connection: StreamableConnection, envelope: Envelope, then: Callable[[Post, MCPError | None], None]
    ) -> None:
        super().__init__(connection.posts, envelope, then)
        self._owner = connection.owner

    def on_head(self, head: HttpHead) -> None:
        if is_watched(self.port) and head.status < 300 and head.status != 202 and not self._posts.closed:
            what = excerpt(self.envelope.method or "a reply")
            self._owner.broke_rule("notice", f"The server accepted {what} with HTTP {head.status}, not 202")
        if not self.envelope.settled:
            super().on_head(head)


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
