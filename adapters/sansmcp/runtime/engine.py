"""One `Session` at work on a reactor: the engine that every client and group shares."""

from __future__ import annotations

import logging
import sys
import threading
from collections.abc import Callable
from contextvars import Context, copy_context
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar
from weakref import WeakValueDictionary

from attrs import define

from sansmcp_core import (
    Call,
    Changed,
    Config,
    Finished,
    Notified,
    Progressed,
    Ready,
    Request,
    StateLost,
    Supervised,
    Traced,
    UsageError,
    Warned,
)

from .callbacks import Callbacks, SharedInbox, TracedMessage, Worker
from .reactor import Callback, Link, Report
from .reporting import guarded, log_failure
from .route import Route
from .running import RunningMachine
from .runtime import Runtime

if TYPE_CHECKING:  # with a default, so that a bare `Engine` is a complete annotation; Python has this from 3.13
    import typing_extensions

    RT = typing_extensions.TypeVar("RT", bound=Runtime, covariant=True, default=Runtime)
else:
    RT = TypeVar("RT", covariant=True)
R = TypeVar("R")
Log: TypeAlias = "logging.Logger | logging.LoggerAdapter[logging.Logger]"  # a group's adapter adds the name

_users: WeakValueDictionary[int, Engine] = WeakValueDictionary()  # the latest of each binding, by the binding's id
_users_lock = threading.Lock()


@define(eq=False, repr=False)
class _WaitingCaller:
    """Whoever waits for a call."""

    wake: Callback
    inbox: SharedInbox | None
    context: Context


class Engine(Generic[RT]):
    """Use it on the reactor's thread. `wake` is called when the call has finished or its `inbox` has news."""

    def __init__(
        self, route: Route, config: Config, callbacks: Callbacks, runtime: RT, client: Callable[[], Any], log: Log
    ) -> None:
        self.runtime = runtime
        self.config = config
        self.session = route.new_session(route.binding, config, route.pool)
        self.secrets = self.session._port.secrets
        self.secrets.add(route.secrets)
        self._client = client  # weak, so that a client which is dropped can be noticed
        self._name = client()._name_in_group or client()._user
        self.middleware = callbacks.middleware
        self.signs_in = route.signs_in
        self.tokens_name_users = route.has_token_function and not config.one_user
        self.network = {"transport": route.transport, "url": route.url}  # these two are for telemetry
        self.observers: dict[Request[Any], Callable[[Call[Any]], None]] = {}  # each is given its call, once finished
        self.closing = self.closed = False
        self._log = log
        self._context = copy_context()
        self._opener = route.opener
        self._trace = callbacks.trace
        self._running = RunningMachine(
            self.session,
            runtime,
            route.opener if route.pool else self._open,
            self._take,
            answerer=route.answerer,
            callbacks=callbacks,
            client=client,
            context_of=self._context_of,
            on_unhandled=self._give_up,
        )
        seconds = config.timeouts.shutdown
        self._worker = Worker(runtime, callbacks, config.limits.max_queued_notifications)
        finish = partial(self._worker.finish, seconds, self._finish)
        self._running.when_closed(partial(route.close_opener, seconds, finish))
        self._waiting: dict[Call[Any], _WaitingCaller] = {}
        self._when_closed: list[Callback] = []
        self._woken = 0
        self._holding = False
        # Writes are not gathered over HTTP, where a call's connection could close while its request was held back.
        self._shares_writes = not getattr(route.binding, "sends_headers", False)
        self._session_ended: Callable[[Exception | None], None] | None = None  # set if OpenTelemetry times it
        self._handlers: dict[type, Callable[[Any], None]] = {
            Finished: self._wake_caller,
            Progressed: self._post,
            Changed: self._post,
            Supervised: self._post,
            Notified: self._report,
            Ready: self._report,
            StateLost: self._report,
            Warned: self._report,
            Traced: self._show,
        }
        with _users_lock:  # a binding knows one connection, so a second client would send down the first one's
            if (user := _users.get(id(route.binding))) is not None and not user.closed:
                name = type(route.binding).__name__
                raise UsageError(f"This {name} serves a client that has not closed: give each client one of its own")
            _users[id(route.binding)] = self

    @property
    def client(self) -> Any:
        """None if the application has dropped it."""
        return self._client()

    @property
    def server(self) -> Ready | None:
        return self.session.server

    @property
    def is_busy(self) -> bool:
        """Whether anyone waits for a call."""
        return bool(self._waiting)

    def new_inbox(self) -> SharedInbox:
        return SharedInbox(self.config.limits.max_queued_notifications)

    def connect(self, wake: Callback) -> Call[Ready]:
        call = self.session.connect(self.runtime.now())
        self._waiting[call] = _WaitingCaller(wake, None, self._context)
        self._running.pump()
        return call

    def submit(
        self, request: Request[R], wake: Callback, inbox: SharedInbox | None = None, context: Context | None = None
    ) -> Call[R]:
        """User code that runs for the call sees `context`, by default the present one."""
        self._running.look(now := self.runtime.now())
        call = self.session.submit(request, now)
        self._waiting[call] = _WaitingCaller(wake, inbox, copy_context() if context is None else context)
        # Callers who were woken together are likely to call again together, and can then share one write.
        if self._woken > 1 and not self._holding and self._shares_writes:
            self._holding = True
            self.runtime.call_soon(self._release)
        self._woken = 0
        if not self._holding:
            self._running.pump()
        return call

    def next_event(self, inbox: SharedInbox) -> Any:
        """The next of a call's events or None, for any thread. A slow callback gets no progress that is out of date."""
        while type(event := inbox.get()) is Progressed and (self.closing or self.runtime.now() >= inbox.expires):
            pass
        return event

    def is_waiting(self, call: Call[Any]) -> bool:
        """True until the last of the call's events has been passed on, which may be after it is `done`."""
        return call in self._waiting

    def cancel(self, call: Call[Any]) -> None:
        self._running.command(self.session.cancel, call)

    def close(self, then: Callback | None = None) -> None:
        """Shut down in bounded time, and call `then`."""
        self.closing = True
        if then is not None:
            self._when_closed.append(then)
        if self.closed:
            self._finish()
        else:
            self._running.close()

    def kill(self) -> None:
        self.close()
        self._running.kill()

    def _context_of(self, call: Any) -> Context:
        """Never that of whoever happens to be pumping: a variable there may name another user, or hold their token."""
        caller = self._waiting.get(call)
        return self._context if caller is None else caller.context

    def _open(self, runtime: Runtime, channel: int, target: Any, report: Report) -> Link:
        context = self._context_of(getattr(target, "call", None)).copy()
        link = context.run(runtime.open_link, channel, target, report)
        return context.run(self._opener, runtime, channel, target, report) if link is None else link

    def _release(self) -> None:
        self._holding = False
        self._running.pump()

    def _take(self, event: Any) -> None:
        if (handler := self._handlers.get(type(event))) is not None:
            handler(event)

    def _give_up(self, event: Any) -> None:
        """A bug has lost this event, which its call may be waiting for."""
        if (call := getattr(event, "call", None)) is not None:
            self.cancel(call)

    def _wake_caller(self, event: Finished) -> None:
        self._woken += 1
        caller = self._waiting[event.call]
        if caller.inbox is not None:
            caller.inbox.expires = self.runtime.now() + event.seconds_left
        if self.observers and (observer := self.observers.get(event.call.request)) is not None:
            observer(event.call)
        del self._waiting[event.call]
        caller.wake()

    def _post(self, event: Progressed | Changed | Supervised) -> None:
        caller = self._waiting[event.call]
        if caller.inbox is not None:
            caller.inbox.put(event)
            caller.wake()

    def _report(self, event: Notified | Ready | StateLost | Warned) -> None:
        if isinstance(event, Ready):
            self._log.debug("Connected in revision %s", event.protocol_version)
            if "opentelemetry.metrics" in sys.modules:
                guarded(partial(self._time_session, event))
        elif isinstance(event, StateLost):
            self._log.warning("The server's state was lost: %s", event.error)
            self._end_session(event.error)
        elif isinstance(event, Warned):
            self._log.warning("%s", event.text)
        self._worker.put(event)

    def _time_session(self, server: Ready) -> None:
        from .telemetry import time_session

        self._end_session(None)
        self._session_ended = time_session(server, self.network)

    def _end_session(self, error: Exception | None) -> None:
        ended, self._session_ended = self._session_ended, None
        if ended is not None:
            guarded(partial(ended, error))

    def _show(self, event: Traced) -> None:
        """The one callback that runs in the reader: a queue could drop or reorder what it is meant to witness."""
        assert self._trace is not None
        message = TracedMessage.of(event, self.secrets, self._name)
        guarded(partial(self._trace, event.direction, message), partial(log_failure, "The trace hook"))

    def _finish(self) -> None:
        self.closed = True
        self._end_session(None)
        waiting, self._when_closed = self._when_closed, []
        for then in waiting:
            then()
