"""The POSTs that an HTTP transport has in flight, and how they end when it closes."""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial

from sansmcp_core.http.dates import retry_after_seconds
from sansmcp_core.http.exchanges import Http
from sansmcp_core.machine.binding import Envelope
from sansmcp_core.machine.io import HttpExchange, HttpHead
from sansmcp_core.machine.port import FullPort
from sansmcp_core.machine.timers import Timer, back_off
from sansmcp_core.protocol.errors import UNSUPPORTED_PROTOCOL_VERSION, MCPError, excerpt, refused_by_strict

from .endpoint import ResponseReader
from .forgotten import RefusalMeaning, SessionCheck

INITIALIZED_WAIT = 10.0  # seconds that calls wait for `notifications/initialized` to be accepted
INITIALIZED_TRIES = 3  # tries of it that calls wait for: some crude servers answer every notification with 500
REPLY_TRIES = 6  # for a reply to the server that meets a passing fault
LONGEST_RETRY_AFTER = 60.0  # seconds
# These never wait for the pool, since the calls that fill it may be waiting for them. None stands for a reply.
URGENT = (None, "initialize", "notifications/initialized", "notifications/cancelled")
MAX_UNAWAITED = 4096  # of each kind, on the wire and waiting together
# For each kind of message that no call waits for: how many may be on the wire, and for how many seconds.
LANES = {
    None: (64, 300.0),  # a reply may be large, and a call may need it
    "notifications/cancelled": (32, 30.0),
    "other": (32, 30.0),
}


def add_own_headers(exchange: HttpExchange) -> None:
    """Add the headers of the exchange's call, replacing any of the same name."""
    if exchange.call is not None and (own := exchange.call.request.headers):
        exchange.headers = [*(header for header in exchange.headers if header[0] not in own), *own.items()]


class Post(ResponseReader):
    """One message on its way. Subclasses say what its response means."""

    def __init__(self, posts: "PostsInFlight", envelope: Envelope) -> None:
        super().__init__(posts.port)
        self._posts = posts
        self._timer: Timer | None = None  # for the next try
        self._check: SessionCheck | None = None
        self.envelope = envelope
        self.expendable = envelope.waiter is not None  # closing does not wait for it
        self.lane: _Quota | None = None  # set if no call waits for it

    def on_sent(self) -> None:
        self.envelope.written = True

    def on_session_in_doubt(self, head: HttpHead, body: bytearray) -> None:
        if self.envelope.waiter is None or self.exchange.method != "POST":
            super().on_session_in_doubt(head, body)
            return
        refusal = self.status_error(head, body)
        if refusal.code == UNSUPPORTED_PROTOCOL_VERSION:  # a new session would not help: the owner must negotiate
            self.on_done(refusal, body)
            return

        def conclude(verdict: RefusalMeaning) -> None:
            self._check = None
            self.ends_session = (
                head.status != 400 if verdict is RefusalMeaning.UNKNOWN else verdict is not RefusalMeaning.LIVES
            )
            did_not_run = verdict is RefusalMeaning.REFUSES_ALIKE
            self.on_done(self.status_error(head, body, expired=True) if did_not_run else refusal, body)

        self._check = SessionCheck(self, refusal, body, conclude)
        self._check.begin(self._posts.http, self.envelope)

    def under_strict(self, error: MCPError, departure: str | None) -> MCPError:
        """The error for a request that was turned away in a manner that `strict` does not tolerate."""
        if departure is None or not self.port.config.strict:
            return error
        refusal = refused_by_strict(departure)
        refusal.status, refusal.may_have_run = error.status, False
        return refusal

    def finish(self, drain: bool = False) -> None:
        self.stop(drain)
        if self._timer is not None:
            self._timer.cancel()
        if self._check is not None:
            self._check.cancel()
        self._posts.remove(self)


class OneWayPost(Post):
    """A message whose response says only whether it was taken. `then` hears how that went."""

    def __init__(
        self, posts: "PostsInFlight", envelope: Envelope, then: Callable[[Post, MCPError | None], None]
    ) -> None:
        super().__init__(posts, envelope)
        self._then = then
        self._failures = 0

    def on_head(self, head: HttpHead) -> None:
        super().on_head(head)
        if self.streaming:  # which may never end
            self.stop(drain=True)
            self.on_end(None)

    def on_done(self, error: MCPError | None, body: bytearray) -> None:
        posts, method = self._posts, self.envelope.method
        is_initialized = method == "notifications/initialized"
        self._failures += 1
        # Both are safe to repeat. A server may refuse calls until it has `initialized`, and a call may need a reply.
        repeatable = is_initialized or (method is None and self._failures < REPLY_TRIES)
        if error is None or not repeatable or self.refused(error) or posts.closed:
            self.finish()
        else:
            self.expendable = True
            asked = retry_after_seconds(self.head) if self.head else None
            wait = max(back_off(self._failures), min(asked or 0, LONGEST_RETRY_AFTER))
            self._timer = self.port.after(wait, lambda: self.start(posts.http, self.exchange))
            if not is_initialized or self._failures != INITIALIZED_TRIES:
                return
        if not posts.closed:
            if error is not None and self.envelope.id is None:
                self.port.warn("notice", f"The server did not accept {method or 'a reply'}: {error}")
            self._then(self, error)


class _Quota:
    """Bounds one kind of message that no call waits for, and so no call's deadline ends.

    A hung server would otherwise hold a socket for each. Kinds have a lane each, so that none can block another.
    """

    def __init__(self, at_once: int, seconds: float) -> None:
        self.at_once = at_once
        self.seconds = seconds  # until a message is given up, its wait in the lane included
        self.timers: dict[Post, Timer] = {}  # one for each message
        self.waiting: OrderedDict[Post, HttpExchange] = OrderedDict()
        self.started: set[Post] = set()


class PostsInFlight:
    """Every POST of one connection, from when it is asked for until it has ended."""

    def __init__(self, port: FullPort, http: Http) -> None:
        self.port = port
        self.http = http
        self._posts: dict[Envelope, Post] = {}
        self._held: dict[Post, HttpExchange] = {}
        self._holding = False
        self._hold_timer = port.timer(self.release)
        self._when_none: Callable[[], None] | None = None
        self._lanes: dict[str | None, _Quota] = {}
        self._initialized: Post | None = None
        self.closed = False

    def add(self, post: Post, exchange: HttpExchange) -> None:
        envelope = post.envelope
        add_own_headers(exchange)
        if envelope.method == "notifications/initialized":
            if self._initialized is not None:  # an earlier session's, which may still be trying
                self._initialized.finish()
            self._initialized = post
        elif envelope.waiter is None and not self._join_lane(post):
            return
        self._posts[envelope] = post
        if self._holding and not exchange.urgent:
            self._held[post] = exchange
        else:
            self._start(post, exchange)

    def _join_lane(self, post: Post) -> bool:
        """False if it is given up at once."""
        kind = post.envelope.method if post.envelope.method in LANES else "other"
        if (lane := self._lanes.get(kind)) is None:
            lane = self._lanes[kind] = _Quota(*LANES[kind])
        if len(lane.timers) >= MAX_UNAWAITED:
            self._give_up(post, f"it has yet to take {MAX_UNAWAITED} earlier ones")
            return False
        why = f"it did not answer within {lane.seconds:g} s"
        post.lane = lane
        lane.timers[post] = self.port.after(lane.seconds, lambda: self._give_up(post, why))
        return True

    def _start(self, post: Post, exchange: HttpExchange) -> None:
        if post.lane is None:
            post.start(self.http, exchange)
        else:
            post.lane.waiting[post] = exchange
            self._admit(post.lane)

    def _admit(self, lane: _Quota) -> None:
        while lane.waiting and len(lane.started) < lane.at_once:
            post, exchange = lane.waiting.popitem(last=False)
            lane.started.add(post)
            post.start(self.http, exchange)

    def _give_up(self, post: Post, why: str) -> None:
        post.finish()
        if not self.closed:
            self.port.warn("notice", f"The server did not accept {excerpt(post.envelope.method or 'a reply')}: {why}")

    def get(self, envelope: Envelope) -> Post | None:
        return self._posts.get(envelope)

    def remove(self, post: Post) -> None:
        post.envelope.settled = True
        self._posts.pop(post.envelope, None)
        self._held.pop(post, None)
        if (lane := post.lane) is not None and (timer := lane.timers.pop(post, None)) is not None:
            timer.cancel()
            lane.waiting.pop(post, None)
            lane.started.discard(post)
            if lane.waiting:
                self.port.soon(partial(self._admit, lane))  # by then its connection may be idle
        if self._when_none is not None and not self._posts:
            then, self._when_none = self._when_none, None
            then()

    def hold(self, seconds: float = INITIALIZED_WAIT) -> None:
        """POSTs may overtake each other, so what must come after one waits here until `release`, or so long."""
        self._holding = True
        self._hold_timer.set(self.port.now + seconds)

    def release(self) -> None:
        self._hold_timer.cancel()
        held, self._held, self._holding = self._held, {}, False
        for post, exchange in held.items():
            self._start(post, exchange)

    def close(self, then: Callable[[], None]) -> None:
        """Cut the requests, give the notices a bounded time to leave, and call `then`."""

        def cut(everything: bool) -> None:
            for post in list(self._posts.values()):
                if everything or post.expendable:
                    post.finish()

        def done() -> None:
            timer.cancel()
            then()

        self.closed = True
        timer = self.port.after(self.port.config.timeouts.shutdown, lambda: cut(everything=True))
        cut(everything=False)
        self.release()
        if self._posts:
            self._when_none = done
        else:
            done()
