"""The users of one server at work on a reactor: the core's `UserPool`, and an `Engine` for each user."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextvars import Context, ContextVar
from functools import partial
from typing import Any, Generic

from sansmcp.clients.base import BaseClient, ClientClosedError
from sansmcp.links.options import HttpOptions, is_token_function
from sansmcp.runtime.engine import RT, Engine
from sansmcp.runtime.reactor import Callback, Cancel, Link, Report
from sansmcp.runtime.reporting import logger
from sansmcp.runtime.route import Route
from sansmcp.runtime.running import RunningMachine
from sansmcp.runtime.runtime import Runtime
from sansmcp.transports.built_in import streamable_or_sse
from sansmcp.transports.http import connections, for_one_user, transport_of
from sansmcp_core import Call, Config, How, MCPError, Request, Tick
from sansmcp_core.hosting.users import UserPool

from .credentials import is_oauth, kept_to_one_user, settings_for
from .late_saves import LateSaves
from .lookups import Lookups

_LOOK = Tick(unread=True)
# The token function of the call in whose context this is, and the seat that it is meant for.
_token_function: ContextVar[tuple[object, Any]] = ContextVar("sansmcp_token_function", default=(None, None))


def _closed() -> ClientClosedError:
    return ClientClosedError("The client is closed")


class _Seat:
    """One user's engine, and the token function that they gave last."""

    engine: Engine[Any]
    auth: Any
    token_function: Any = None

    def token(self) -> Any:
        seat, function = _token_function.get()
        return function() if seat is self else self.token_function()


class Hub(Generic[RT]):
    """One process's share of an `Identities`. Use it on the reactor's thread."""

    def __init__(
        self,
        url: str,
        options: HttpOptions,
        config: Config,
        limits: dict[str, Any],
        options_for: Callable[[str], Any] | None,
        template_with: Callable[[Any], BaseClient[Any]],
        runtime: RT,
    ) -> None:
        self.runtime = runtime
        self.config = config
        self.closing = False
        self.lookups = None if options_for is None else Lookups(options_for, runtime)
        self.network = {"transport": transport_of(options), "url": url}  # these two are those of every engine
        self.observers: dict[Request[Any], Callable[[Call[Any]], None]] = {}
        self._url, self._options, self._template_with = url, options, template_with
        http, self._opener = connections(url, options)
        self._pool = UserPool(http, config, **limits)
        self._running = RunningMachine(self._pool, runtime, self._open_connection, self._take)
        self._exchanges = _PooledLink(self._running)
        self._seats: dict[Hashable, _Seat] = {}
        self._leaving: set[Engine[Any]] = set()
        self._late_saves = LateSaves(runtime)

    def engine_of(self, user: Any) -> Engine[RT] | None:
        """For any thread."""
        seat = self._seats.get(user._key)
        return seat.engine if seat else None

    def signs_in(self, user: Any) -> bool:
        """Whether the user's tokens may come from an `OAuth`. For any thread."""
        return is_oauth(user._auth or self._options.auth)

    def has_token_function(self, user: Any) -> bool:
        return is_token_function(user._auth or self._options.auth)

    def limit_lookup(self, request: Request[Any] | None, on_late: Callable[[MCPError], object]) -> Cancel:
        cancel = self._pool._limit_lookup(request, on_late, self.runtime.now())
        self.runtime.call_soon(self._running.pump)
        return cancel

    def has_seat(self, user: Any) -> bool:
        """Not if they have been told to make room, though their engine may still be here."""
        return self._pool.use(user._key, self.runtime.now())

    def seat(self, user: Any, context: Context, own_options: Any) -> Engine[RT]:
        """The user's engine, for a call that is to run in `context`. A new one gets what `options_for` has given."""
        if self.closing:
            raise _closed()
        seat = self._seats[user._key] if self.has_seat(user) else context.copy().run(self._admit, user, own_options)
        if is_token_function(user._auth) and user._auth != seat.token:
            seat.token_function = user._auth
            context.run(_token_function.set, (seat, user._auth))
        return seat.engine

    def _admit(self, user: Any, own_options: Any) -> _Seat:
        seat, key, url = _Seat(), user._key, self._url
        template = self._template_with(own_options)
        # Callbacks are given this user's client long after a call's own token function has gone stale.
        auth = seat.token if is_token_function(user._auth) else user._auth
        options = settings_for(user.name, dict(user._headers), auth, self._options)
        lent = self._pool.admit(key, lambda: seat.engine.is_busy, partial(self._dismiss, key, seat), self.runtime.now())
        try:
            http, headers, answerer = for_one_user(lent, url, options)
            seat.auth, answerer = options.auth, kept_to_one_user(answerer, user.name, options.auth, url)
            binding = streamable_or_sse(url, http, headers=headers)
            extensions = getattr(options.auth, "extensions", ())
            route = Route(binding, self._open_exchange, answerer, extensions, self._pool, transport_of(options), url)
            config, client = template._config_for(route), user._weak_copy(auth)
            seat.engine = Engine(route, config, template._callbacks, self.runtime, client, logger)
        except BaseException:
            self._pool.remove(key)
            raise
        seat.engine.observers = self.observers
        self._seats[key] = seat
        # The pool may have evicted another user to make room. Close that one later, outside this user's call.
        self.runtime.call_soon(self._running.pump)
        return seat

    def remove(self, name: str, then: Callback) -> None:
        """Close each session of the user with this name."""
        if self.lookups is not None:
            self.lookups.fail(_closed, name)
        theirs = [(key, seat) for key, seat in self._seats.items() if key[0] == name]  # type: ignore[index]
        left = {seat for _, seat in theirs}

        def gone(seat: _Seat) -> None:
            left.remove(seat)
            if not left:
                then()

        for key, seat in theirs:
            self._pool.remove(key)
            self._dismiss(key, seat)
            seat.engine.close(partial(gone, seat))
        if not theirs:
            then()

    def close(self, then: Callback) -> None:
        """Close every user at once, and then the connections, on which their sessions are ended."""
        self.closing = True
        self._late_saves.finish(self.config.timeouts.shutdown, self._go_on_closing)
        if self.lookups is not None:
            self.lookups.fail(_closed)
        self._running.pump()
        for key, seat in list(self._seats.items()):
            self._pool.remove(key)
            self._dismiss(key, seat)
        self._go_on_closing()
        self._running.when_closed(then)

    def kill(self) -> None:
        self.close(lambda: None)
        for engine in list(self._leaving):
            engine.kill()
        self._running.command(self._pool._leave_sessions_open)
        self._running.kill()

    def _dismiss(self, key: Hashable, seat: _Seat) -> None:
        def gone() -> None:
            self._leaving.discard(seat.engine)
            if is_oauth(seat.auth):
                self._late_saves.take_over(seat.auth._access)
            self._go_on_closing()

        if self._seats.get(key) is seat:
            del self._seats[key]
        self._leaving.add(seat.engine)
        seat.engine.close(gone)

    def _go_on_closing(self) -> None:
        if self.closing and not self._leaving and not self._seats and self._late_saves.is_finished:
            self._running.close()

    def _take(self, event: Any) -> None:
        if callable(event):
            event()

    def _open_connection(self, runtime: Runtime, channel: int, target: Any, report: Report) -> Link:
        return runtime.open_link(channel, target, report) or self._opener(runtime, channel, target, report)

    def _open_exchange(self, runtime: Runtime, channel: int, target: Any, report: Report) -> Link:
        self._running.command(self._pool.begin, target, report)
        return self._exchanges


class _PooledLink:
    """The link of every exchange that the pool carries out. The core has stopped one by the time it is closed."""

    def __init__(self, running: RunningMachine) -> None:
        self._running = running

    def write(self, data: Any) -> None:
        raise AssertionError("An exchange is sent whole")

    def close(self, how: How) -> None:
        self._running.feed(_LOOK)
