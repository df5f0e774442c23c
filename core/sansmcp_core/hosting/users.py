"""What many users of one server have in common: the connections, the public results, and a limit on their number.

Each user has a whole `Session`, with its own cookies, tokens, ids, cache and questions, so there is nothing to keep
apart inside one. Only two things cross between them: an HTTP exchange, which borrows a connection and is answered to
the session that began it, and a result that the server has marked as public.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import partial
from math import inf
from typing import Any

from sansmcp_core.client.features.cache import Cache
from sansmcp_core.http.exchanges import Http, Listener, Running
from sansmcp_core.http.http1 import Http1, PooledExchange, new_head_cache
from sansmcp_core.machine.events import Closed
from sansmcp_core.machine.io import ChannelInput, Ended, HttpExchange, HttpHead, Received
from sansmcp_core.machine.machine import Machine
from sansmcp_core.machine.port import FullPort
from sansmcp_core.protocol.call import Request
from sansmcp_core.protocol.checks import check_positive
from sansmcp_core.protocol.config import Config
from sansmcp_core.protocol.errors import LimitError, MCPError, RequestTimeoutError, UsageError

from .session_ends import SessionEnds

HEADS_FOR_EACH = 2  # checked heads of requests. In one cache for all, many users would push out each other's


def check_user_limits(max_users: int, idle_seconds: float) -> None:
    if type(max_users) is not int or max_users < 1:
        raise UsageError(f"max_users must be a whole number, 1 or more, not {max_users!r}")
    check_positive("idle_seconds", idle_seconds)


class UserPool(Machine[Callable[[], object] | Closed]):
    """The machine that holds the connections of `http` for many sessions. Its events are functions to call.

    Build each user's binding on what `admit` returns, and give their `Session` this pool. Hand each `Open` of such a
    session to `begin`, and after each of its `Close`s give this machine a `Tick`. Close the sessions first.
    """

    def __init__(
        self, http: Http1, config: Config | None = None, *, max_users: int = 1000, idle_seconds: float = 300.0
    ) -> None:
        super().__init__(config or Config())
        check_user_limits(max_users, idle_seconds)
        self._http = http
        self._max_users = max_users
        self._idle_seconds = idle_seconds
        self._users: OrderedDict[Hashable, _Place] = OrderedDict()  # least recently used first
        self._idle_timer = self._port.timer(self._dismiss_idle)
        self._session_ends = SessionEnds(http, self._port, self._close_if_asked)
        self._asked_to_close = False
        self.public_cache = Cache(self._port)

    def admit(self, key: Hashable, is_busy: Callable[[], bool], close: Callable[[], object], now: float) -> Http:
        """A new user's way to the connections. `close` becomes an event when they are idle or their place is needed.

        Raises `LimitError` if there are `max_users` already, and each is busy.
        """
        if len(self._users) >= self._max_users:
            self._make_room()
        self._users[key] = user = _Place(self, key, is_busy, close, now)
        if self._idle_timer.when == inf:
            self._idle_timer.set(now + self._idle_seconds)
        return user

    def use(self, key: Hashable, now: float) -> bool:
        """Note that a user is active. False if they have to be admitted first."""
        if (user := self._users.get(key)) is None:
            return False
        user.used = now
        self._users.move_to_end(key)
        return True

    def remove(self, key: Hashable) -> None:
        """Free the place of a user whom the application closes itself."""
        self._users.pop(key, None)

    def begin(self, target: Any, report: Callable[[ChannelInput], None], now: float) -> None:
        """Open the target of a session's `Open`. The events that follow give that channel's inputs to `report`."""
        if now > self._port.now:
            self._port.now = now
        target.begin(report)
        self._settle(now)

    def close(self, now: float) -> None:
        """Shut down once the users' sessions are ended, or the server has stopped answering. Drive until `Closed`."""
        self._asked_to_close = True
        self._settle(now)
        self._close_if_asked()

    def _close_if_asked(self) -> None:
        if self._asked_to_close and not self._session_ends.unfinished:
            super().close(self._port.now)

    def _leave_sessions_open(self, now: float) -> None:
        """Drop the requests that end sessions, for a program that will not wait for them."""
        self._session_ends.drop_all()
        self._settle(now)

    def _limit_lookup(
        self, request: Request[Any] | None, on_late: Callable[[MCPError], object], now: float
    ) -> Callable[[], object]:
        """Bound a call's wait for its user's options, as one for the server would be. Returns what lifts the limit."""
        config = self._port.config
        seconds = (request and request.read_timeout_seconds) or config.read_timeout_seconds
        seconds = config.timeouts.call if seconds == inf else seconds
        late = RequestTimeoutError(f"options_for gave no answer within {seconds:g} s (read_timeout_seconds)")
        late.may_have_run = False
        return self._port.timer(lambda: self._port.emit(partial(on_late, late))).set(now + seconds).cancel

    def _make_room(self) -> None:
        for _ in range(len(self._users)):
            if self._dismiss_oldest():
                return
        error = LimitError(f"All {self._max_users} users have a call in progress (max_users)")
        error.may_have_run = False
        raise error

    def _dismiss_idle(self) -> None:
        while self._users:
            if (due := next(iter(self._users.values())).used + self._idle_seconds) > self._port.now:
                self._idle_timer.set(due)
                return
            self._dismiss_oldest()

    def _dismiss_oldest(self) -> bool:
        """One who is busy goes to the back instead, and so does one whose next token may be on its way."""
        key, user = next(iter(self._users.items()))
        if user.is_busy() or user.at_provider:
            self.use(key, max(user.used, self._port.now))
            return False
        del self._users[key]
        self._port.emit(user.close)
        return True

    def _shut_down(self) -> None:
        self._idle_timer.cancel()
        self._users.clear()
        self.public_cache.clear()
        self._http.release()


class _Place:
    """One user's place in the pool, and the `Http` of their session."""

    one_user = True

    def __init__(
        self, pool: UserPool, key: Hashable, is_busy: Callable[[], bool], close: Callable[[], object], now: float
    ) -> None:
        self.pool, self.key, self.is_busy, self.close, self.used = pool, key, is_busy, close, now
        self.at_provider = 0  # how many requests of signing in are running
        self.heads = new_head_cache(HEADS_FOR_EACH)

    def start(self, port: FullPort, exchange: HttpExchange, listener: Listener) -> Running:
        return _Loan(self, port, exchange, listener)

    def release(self) -> None:
        self.heads.cache_clear()  # they hold credentials. The connections are everyone's, and stay


class _Loan:
    """One exchange of a user's session on a connection of the pool. To the session it is a channel.

    The response waits here until the session's driver has told it the time. That the request has left, or is no longer
    wanted, is passed on at once: in between, a call could end as "not sent" and yet be sent.
    """

    def __init__(self, user: _Place, port: FullPort, exchange: HttpExchange, listener: Listener) -> None:
        self._user, self._port, self._exchange = user, port, exchange
        self._listener: Listener | None = listener
        self._running: Running | None = None
        self._news: list[HttpHead | bytes | MCPError | None] = []
        self._ended = False
        self.on_sent = listener.on_sent
        self._channel = port.open(self, self._pass_on)  # type: ignore[arg-type]

    # On the session's side

    def stop(self, drain: bool = False) -> None:
        self._listener = None
        if self._running is not None:
            self._running.stop(drain)
            self._note_end()
        self._port.drop(self._channel)

    def _pass_on(self, input: ChannelInput) -> None:
        news, self._news = self._news, []
        for item in news:
            if (listener := self._listener) is None:
                return
            if isinstance(item, HttpHead):
                listener.on_head(item)
            elif item is None or isinstance(item, MCPError):
                self._listener = None
                listener.on_end(item)
            else:
                listener.on_body(item)

    # On the pool's side

    def begin(self, report: Callable[[ChannelInput], None]) -> None:
        if self._listener is not None:
            pool, self._report = self._user.pool, report
            exchange, heads = self._exchange, self._user.heads
            self._user.at_provider += exchange.bare
            if exchange.method == "DELETE":
                self._running = pool._session_ends.start(exchange, self, heads)
            else:
                self._running = PooledExchange(pool._http, pool._port, exchange, self, heads, self._port.any_question)

    def _note_end(self) -> None:
        self._user.at_provider -= self._exchange.bare
        self._running = None

    def on_body(self, data: HttpHead | bytes | MCPError | None) -> None:
        if not self._news:  # whatever else the same read brings goes with it
            self._user.pool._port.emit(self._wake)
        self._news.append(data)

    on_head = on_body

    def on_end(self, error: MCPError | None) -> None:
        self._ended = True
        self._note_end()
        self.on_body(error)
        if self._exchange.call is not None:
            self._user.pool.use(self._user.key, self._user.pool._port.now)

    def _wake(self) -> None:
        self._report(Ended(self._channel) if self._ended else Received(self._channel, b""))
