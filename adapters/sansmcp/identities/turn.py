"""What a user's client has in place of an engine, since that of their session comes and goes."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import Context, copy_context
from typing import Any

from sansmcp.runtime.callbacks import SharedInbox
from sansmcp.runtime.engine import Engine
from sansmcp.runtime.reactor import Callback
from sansmcp_core import Call, CallCancelledError, Ready, Request

from .hub import Hub


class EngineForOneCall:
    """Stands for a user's engine during one call. It finds that engine only when the request is submitted, since the
    user may be closed as idle while middleware waits, and since a blocking caller is on another thread until then.
    """

    def __init__(self, hub: Hub[Any], user: Any) -> None:
        self._hub, self.client, self.runtime = hub, user, hub.runtime
        self.middleware = user._callbacks.middleware
        self.network, self.observers = hub.network, hub.observers
        self._visit = user._visit  # its own, since the client may be closed and entered again meanwhile

    @property
    def signs_in(self) -> bool:
        return self._hub.signs_in(self.client)

    @property
    def tokens_name_users(self) -> bool:
        return self._hub.has_token_function(self.client) and not self._hub.config.one_user

    @property
    def closing(self) -> bool:
        return self._engine.closing

    @property
    def server(self) -> Ready | None:
        engine = self._hub.engine_of(self.client)
        return engine.server if engine else None

    def new_inbox(self) -> SharedInbox:
        return SharedInbox(self._hub.config.limits.max_queued_notifications)

    def connect(self, wake: Callback) -> Call[Ready] | _HeldCall:
        return self._start(lambda engine: engine.connect(wake), None, wake, copy_context())

    def submit(
        self, request: Request[Any], wake: Callback, inbox: SharedInbox | None = None, context: Context | None = None
    ) -> Call[Any] | _HeldCall:
        own = copy_context() if context is None else context
        return self._start(lambda engine: engine.submit(request, wake, inbox, own), request, wake, own)

    def _start(
        self, start: Callable[[Engine[Any]], Call[Any]], request: Request[Any] | None, wake: Callback, context: Context
    ) -> Call[Any] | _HeldCall:
        hub, user = self._hub, self.client

        def with_options(options: Any) -> Call[Any]:
            self._visit.check()
            self._engine: Engine[Any] = hub.seat(user, context, options)
            return start(self._engine)

        if hub.lookups is None or hub.closing or self._visit.is_over or hub.has_seat(user):
            return with_options(None)
        held = _HeldCall(with_options, wake, self.is_waiting)
        held.undo = [
            hub.lookups.wait(user.name, context, held.go_on),
            hub.limit_lookup(request, lambda error: held.go_on(None, error)),
        ]
        return held

    def next_event(self, inbox: SharedInbox) -> Any:
        return self._engine.next_event(inbox) if hasattr(self, "_engine") else None

    def is_waiting(self, call: Call[Any] | _HeldCall) -> bool:
        if isinstance(call, _HeldCall):
            return call.failure is None if call.call is None else self.is_waiting(call.call)
        return self._engine.is_waiting(call)

    def cancel(self, call: Call[Any] | _HeldCall) -> None:
        if not isinstance(call, _HeldCall):
            if self._engine.is_waiting(call):
                self._engine.cancel(call)
        elif call.call is not None:
            self.cancel(call.call)
        else:
            error = CallCancelledError("The call was cancelled")
            error.may_have_run = False
            call.go_on(None, error)


class _HeldCall:
    """A call that waits for its user's options before it starts. To its caller it is a `Call`."""

    def __init__(
        self, start: Callable[[Any], Call[Any]], wake: Callback, is_waiting: Callable[[_HeldCall], bool]
    ) -> None:
        self._start, self._wake, self._is_waiting = start, wake, is_waiting
        self.call: Call[Any] | None = None
        self.failure: BaseException | None = None  # why it never started
        self.undo: list[Callback] = []  # each cancels something that it is waiting for

    @property
    def done(self) -> bool:
        return self.failure is not None if self.call is None else self.call.done

    def result(self) -> Any:
        if self.failure is not None:
            raise self.failure
        assert self.call is not None
        return self.call.result()

    def go_on(self, options: Any, error: BaseException | None) -> None:
        """Start with these options, or end with `error`. Only the first to call it counts."""
        if not self.undo:
            return
        while self.undo:
            self.undo.pop()()
        self.failure = error
        if error is None:
            try:
                self.call = self._start(options)
            except Exception as refusal:
                self.failure = refusal
        if not self._is_waiting(self):
            self._wake()
